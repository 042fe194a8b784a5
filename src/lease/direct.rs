use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{Ask, Key, Outcome, Pace, Place, RecoveryWait, RedisConfig, Request, Store, Tenancy, Terms, Waiter};
use crate::grant::{
    Attempt, Claim, Denial, Error, Grant, GrantSource, Holder, Moment, Parting, Released, Renewal, Report, Result,
};
use crate::lock::Locks;

/// Grants straight from Redis.
pub struct Direct {
    store: Store,
    details: Arc<str>,
}

impl Locks {
    /// Connects to Redis with the default settings; see [`RedisUrl`](crate::RedisUrl) for the forms of `url`.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(RedisConfig::new(url)?).await
    }

    /// Connects to Redis. It fails if Redis cannot be reached now; later outages are ridden out.
    pub async fn connect_with(config: RedisConfig) -> Result<Self> {
        let store = Store::new(config)?;
        store.probe().await?;
        Ok(Self::from_source(Direct::new(store)))
    }
}

impl Direct {
    /// Holders are named by this host and process.
    pub fn new(store: Store) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { store, details: format!("process {} on {host}", std::process::id()).into() }
    }

    fn key(&self, name: &str) -> Result<Key> {
        let key = Key::new(name)?;
        Ok(if self.store.config().shared_counter { key.with_shared_counter() } else { key })
    }

    fn terms(&self, claim: &Claim) -> Terms {
        let config = self.store.config();
        let recovery_wait = RecoveryWait::fixed(config.recovery_wait.get());
        Terms { lease: config.lease.get(), max_hold: claim.max_hold, recovery_wait }
    }

    fn tenancy<'a>(&'a self, key: &'a Key, claim: &'a Claim, grant: &Grant) -> Tenancy<'a> {
        let (terms, in_force) = (self.terms(claim), Moment::now() < grant.valid_until);
        // A nested `run` records its hold with a copy of the grant, whose lease may be shorter than this client's.
        let terms = if in_force { terms } else { Terms { lease: terms.lease.min(grant.lease), ..terms } };
        let take_back_as = in_force.then_some(&*self.details);
        Tenancy { key, owner: &claim.owner, token: grant.token, terms, take_back_as }
    }

    async fn wait(&self, claim: &Claim, deadline: Moment, report: Report<'_>) -> Result<Attempt> {
        let (key, terms) = (self.key(&claim.name)?, self.terms(claim));
        let place = Place { id: claim.owner.clone(), patience: Duration::ZERO, priority: 0 };
        let (owner, details, once) = (claim.owner.clone(), self.details.clone(), claim.once.clone());
        let mut waiter = Waiter::new(&self.store, &key, 1, Ask { owner, details, terms, place, once, announce: false });
        loop {
            let last_try = Moment::now() >= deadline;
            match waiter.try_once(if last_try { Duration::ZERO } else { Pace::new(terms.lease).patience() }).await {
                Ok(Ok((_, confirmed))) => return Ok(Attempt::Granted(confirmed.grant(&terms, String::new()))),
                Ok(Err(outcomes)) => match outcomes[0].denial(Moment::now()) {
                    denial if last_try || denial == Denial::AlreadyDone => return Ok(Attempt::Denied(denial)),
                    denial => report(Ok(&denial)),
                },
                Err(error @ Error::Unavailable(_)) if Moment::now() < deadline => report(Err(&error)),
                Err(error) => return Err(error),
            }
            waiter.pause(deadline).await;
        }
    }
}

impl GrantSource for Direct {
    fn acquire<'a>(&'a self, claim: &'a Claim, deadline: Moment, report: Report<'a>) -> BoxFuture<'a, Result<Attempt>> {
        Box::pin(self.wait(claim, deadline, report))
    }

    fn renew<'a>(&'a self, claim: &'a Claim, grant: &'a Grant, holds: Option<u32>) -> BoxFuture<'a, Result<Renewal>> {
        Box::pin(async move {
            let key = self.key(&claim.name)?;
            let tenancy = self.tenancy(&key, claim, grant);
            Ok(self.store.renew(&tenancy, holds).await?.renewal(&tenancy.terms, String::new()))
        })
    }

    fn release<'a>(
        &'a self,
        claim: &'a Claim,
        grant: Option<&'a Grant>,
        parting: &'a Parting,
    ) -> BoxFuture<'a, Result<Released>> {
        Box::pin(async move {
            let key = self.key(&claim.name)?;
            let freed = match grant {
                Some(grant) => {
                    let once = claim.once.as_deref().filter(|_| parting.succeeded);
                    self.store.release(&self.tenancy(&key, claim, grant), once, parting.keep_for).await?
                }
                None => self.store.call(&key, &Request::abandon(claim.owner.clone())).await? == Outcome::Freed,
            };
            Ok(if freed { Released::Yes } else { Released::Lost })
        })
    }

    fn holder<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Holder>>> {
        Box::pin(async move { Ok(self.store.call(&self.key(name)?, &Request::LOOK).await?.holder(Moment::now())) })
    }
}
