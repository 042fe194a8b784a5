use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::bells::Bells;
use super::flight::Flight;
use super::key::SLOTS;
use super::link::TIMEOUT;
use super::router::Router;
use super::{Key, Listener, Markers, Outcome, RecoveryWait, RedisConfig, Request, Terms};
use crate::grant::{Error, Moment, Owner, Result, Token};

/// Carries requests to Redis. Calls that are made together travel together on one connection for each server.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    config: RedisConfig,
    router: Router,
    bells: Arc<Bells>,
    markers: Mutex<Markers>,
    discoveries: watch::Sender<()>,
    surveying: Flight<()>,
}

/// A grant that a holder wants extended or released.
pub struct Tenancy<'a> {
    /// The lock.
    pub key: &'a Key,
    /// The holder.
    pub owner: &'a Owner,
    /// The grant's token.
    pub token: Token,
    /// The times.
    pub terms: Terms,
    /// The holder's details, where it may take the lease back from a Redis that forgot it.
    pub take_back_as: Option<&'a str>,
}

impl Tenancy<'_> {
    /// The request that extends it.
    pub fn renewal(&self, holds: Option<u32>) -> Request {
        Request::Renew { owner: self.owner.clone(), token: self.token, terms: self.terms, holds }
    }

    /// What to send if that finds no lease.
    pub fn take_back(&self, holds: Option<u32>) -> Option<Request> {
        let Self { owner, token, terms, take_back_as, .. } = *self;
        Some(Request::TakeBack { owner: owner.clone(), token, terms, holds, details: take_back_as?.into() })
    }
}

impl Store {
    /// Checks the settings. Connects on first use.
    pub fn new(config: RedisConfig) -> Result<Self> {
        if !config.url.tls && (config.ca.is_some() || config.client_certificate.is_some()) {
            return Err(Error::Invalid(
                "certificates are given but the Redis URL has no TLS; begin it with rediss".into(),
            ));
        }
        Ok(Self(Arc::new(Shared {
            router: Router::new(&config),
            bells: Arc::default(),
            markers: Mutex::new(Markers::new(config.trust_new_redis)),
            discoveries: watch::Sender::new(()),
            surveying: Flight::default(),
            config,
        })))
    }

    /// The settings.
    pub fn config(&self) -> &RedisConfig {
        &self.0.config
    }

    /// Makes one request.
    pub async fn call(&self, key: &Key, request: &Request) -> Result<Outcome> {
        let outcome = self.call_once(key, request).await?;
        if self.0.router.is_cluster() && matches!(outcome, Outcome::Recovering { noticed: true, .. }) {
            // Waited for, since the program may be about to exit.
            Box::pin(self.survey()).await;
        }
        Ok(outcome)
    }

    async fn call_once(&self, key: &Key, request: &Request) -> Result<Outcome> {
        let slot = if self.0.router.is_cluster() { key.slot() } else { 0 };
        let belief = self.0.markers.lock().belief(slot, request);
        let sent = Moment::now();
        let routed = self.0.router.call(key, request, belief).await?;
        let received = Moment::now();
        if self.0.markers.lock().learn(slot, &routed.reply, received) {
            self.0.discoveries.send_replace(());
        }
        Ok(match (Outcome::read(&routed.reply, sent, received)?, request) {
            (Outcome::Absent { .. }, Request::Release { once: None, .. }) if routed.resent => Outcome::Freed,
            (outcome, _) => outcome,
        })
    }

    /// Looks at every marker. On a Cluster that starts the wait in all slots at once, or the first lock in each would
    /// have to sit it out anew.
    pub async fn survey(&self) {
        let store = self.clone();
        let looks = async move {
            let slots = if store.0.router.is_cluster() { SLOTS } else { 1 };
            let look = async |slot| _ = store.call_once(&Key::probe(slot), &Request::LOOK).await;
            futures::stream::iter(0..slots).for_each_concurrent(256, look).await;
            Ok(())
        };
        _ = tokio::time::timeout(TIMEOUT * 3, self.0.surveying.join(looks)).await;
    }

    /// Extends a lease, taking it back if Redis has forgotten it.
    pub async fn renew(&self, tenancy: &Tenancy<'_>, holds: Option<u32>) -> Result<Outcome> {
        match self.call(tenancy.key, &tenancy.renewal(holds)).await? {
            Outcome::Absent { .. } if let Some(request) = tenancy.take_back(holds) => {
                Box::pin(self.call(tenancy.key, &request)).await
            }
            outcome => Ok(outcome),
        }
    }

    /// Frees a lease, and says whether it was there. One that Redis forgot is taken back first, so that what the
    /// release leaves behind is not lost with it.
    pub async fn release(&self, tenancy: &Tenancy<'_>, once: Option<&str>, keep_for: Duration) -> Result<bool> {
        let Tenancy { key, owner, token, .. } = *tenancy;
        let request =
            Request::Release { owner: owner.clone(), token: Some(token), once: once.map(Into::into), keep_for };
        self.0.bells.ring_sibling(key, owner);
        if self.call(key, &request).await? == Outcome::Freed {
            return Ok(true);
        }
        let taken_back =
            tenancy.take_back_as.is_some() && matches!(Box::pin(self.renew(tenancy, None)).await?, Outcome::Granted(_));
        Ok(taken_back && Box::pin(self.call(key, &request)).await? == Outcome::Freed)
    }

    /// Checks that Redis runs Holdfast's scripts, and starts the wait on one that may have forgotten.
    pub async fn probe(&self) -> Result<Outcome> {
        let key =
            if self.0.router.is_cluster() { Key::probe(fastrand::u16(..SLOTS)) } else { Key::private("", "", "") };
        let recovery_wait = RecoveryWait::fixed(self.0.config.recovery_wait.get());
        self.call(&key, &Request::Inspect { recovery_wait }).await
    }

    /// Signals each reply that shows a marker for the first time: Redis may have forgotten.
    pub fn discoveries(&self) -> watch::Receiver<()> {
        self.0.discoveries.subscribe()
    }

    /// A section of `INFO`, from one server.
    pub async fn info(&self, section: &str) -> Result<redis::InfoDict> {
        self.0.router.locate(&Key::private("", "", "")).await?.query(redis::cmd("INFO").arg(section)).await
    }

    /// Rings `bell` when it is the turn of `place`, or without one on any change. Call [`Store::tune`] before each wait.
    pub fn listen(&self, key: &Key, place: Option<&Owner>, bell: Arc<Notify>) -> Listener {
        Listener::new(&self.0.bells, key, place, bell)
    }

    /// Makes sure that the listener is subscribed on the server that now has `key`.
    pub async fn tune(&self, key: &Key, listener: &Listener, next_after_another_client: bool) {
        if let Ok(node) = self.0.router.locate(key).await {
            listener.tune(key, &node, self.0.router.is_cluster(), next_after_another_client);
        }
    }
}
