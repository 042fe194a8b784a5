use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::{Guard, Options};
use crate::grant::{Attempt, Claim, Denial, Error, GrantSource, Holder, Moment, Owner, Parting, Result};

/// The end of a try for a lock.
#[derive(Debug)]
#[must_use]
pub enum Acquisition<T = Guard> {
    /// It is yours.
    Held(T),
    /// It is not, and why.
    Denied(Denial),
}

impl<T> Acquisition<T> {
    /// The guard, where the reason for a denial does not matter.
    pub fn held(self) -> Option<T> {
        match self {
            Self::Held(guard) => Some(guard),
            Self::Denied(_) => None,
        }
    }
}

/// Takes locks. Clones share their connections, and every call is its own owner: two tasks exclude each other.
///
/// Dropping the future of any call is safe: whatever it had taken, a lock or a place in the queue, is given back.
#[derive(Clone)]
pub struct Locks(Arc<Shared>);

struct Shared {
    source: Box<dyn GrantSource>,
    /// Every owner is its sibling, so that one subscription serves all waits for a lock.
    group: Owner,
    runtime: Handle,
    clean_ups: TaskTracker,
}

impl Locks {
    /// Locks from any source of grants. Must be called in a Tokio runtime.
    pub fn from_source(source: impl GrantSource) -> Self {
        let clean_ups = TaskTracker::new();
        clean_ups.close();
        Self(Arc::new(Shared {
            source: Box::new(source),
            group: Owner::random(),
            runtime: Handle::current(),
            clean_ups,
        }))
    }

    /// Waits for the lock without limit, also through an outage.
    pub async fn lock(&self, name: &str) -> Result<Guard> {
        match self.acquire(name, &Options::new()).await? {
            Acquisition::Held(guard) => Ok(guard),
            Acquisition::Denied(denial) => Err(Error::Refused(denial.to_string())),
        }
    }

    /// Waits for the lock for at most `wait`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use holdfast::{Acquisition, Denial};
    /// # #[tokio::main] async fn main() -> holdfast::Result<()> {
    /// # let locks = holdfast::doctest_locks().await?;
    /// let first = locks.lock("stock/sku-42").await?;
    /// let second = locks.try_lock("stock/sku-42", Duration::from_millis(50)).await?;
    /// assert!(matches!(second, Acquisition::Denied(Denial::Held(_))));
    /// # first.release().await; Ok(()) }
    /// ```
    pub async fn try_lock(&self, name: &str, wait: Duration) -> Result<Acquisition> {
        self.acquire(name, &Options::new().wait(wait)).await
    }

    /// Takes the lock as `options` say.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use holdfast::{Acquisition, Denial, Options};
    /// # #[tokio::main] async fn main() -> holdfast::Result<()> {
    /// # let locks = holdfast::doctest_locks().await?;
    /// # let day = holdfast::grant::Owner::random();
    /// # let day = day.as_str();
    /// let options = Options::new().wait(Duration::from_secs(1)).max_hold(Duration::from_secs(5)).once(day);
    /// if let Acquisition::Held(guard) = locks.acquire("report", &options).await? {
    ///     // Send the report, then:
    ///     guard.finish(Duration::ZERO).await;
    /// }
    /// assert!(matches!(locks.acquire("report", &options).await?, Acquisition::Denied(Denial::AlreadyDone)));
    /// # Ok(()) }
    /// ```
    pub async fn acquire(&self, name: &str, options: &Options) -> Result<Acquisition> {
        self.acquire_by(name, options, deadline(options)).await
    }

    /// Takes all of the locks or none. They are taken in the order of their names, so two such calls cannot deadlock.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> holdfast::Result<()> {
    /// # let locks = holdfast::doctest_locks().await?;
    /// let guards = locks.acquire_all(["account/7", "account/3"], &holdfast::Options::new()).await?.held().unwrap();
    /// assert_eq!(guards[0].name(), "account/3");
    /// # drop(guards); locks.settle().await; Ok(()) }
    /// ```
    pub async fn acquire_all<N: Into<String>>(
        &self,
        names: impl IntoIterator<Item = N>,
        options: &Options,
    ) -> Result<Acquisition<Vec<Guard>>> {
        let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        let deadline = deadline(options);
        loop {
            let mut guards = Vec::with_capacity(names.len());
            for name in &names {
                match self.acquire_by(name, options, deadline).await? {
                    Acquisition::Held(guard) => guards.push(guard),
                    Acquisition::Denied(denial) => {
                        futures::future::join_all(guards.into_iter().map(Guard::release)).await;
                        return Ok(Acquisition::Denied(denial));
                    }
                }
            }
            // An early lock may have ended during the wait for a later one.
            if guards.iter().all(Guard::is_held) {
                return Ok(Acquisition::Held(guards));
            }
            futures::future::join_all(guards.into_iter().map(Guard::release)).await;
            if Moment::now() >= deadline {
                return Err(Error::Unavailable("one lock ended before the last was taken".into()));
            }
        }
    }

    /// Who holds the lock now. For information: it may have changed by the time you read it.
    pub async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        self.source().holder(name).await
    }

    /// Waits for the releases that dropped guards and dropped calls have started.
    pub async fn settle(&self) {
        self.0.clean_ups.wait().await;
    }

    async fn acquire_by(&self, name: &str, options: &Options, deadline: Moment) -> Result<Acquisition> {
        let claim = Claim {
            name: name.into(),
            owner: self.0.group.sibling(),
            max_hold: options.max_hold,
            once: options.once.clone(),
        };
        Claim::check_terms(claim.once.as_deref(), claim.max_hold)?;
        let report = |why: Result<&Denial, &Error>| options.reporter.iter().for_each(|reporter| reporter(why));
        let interrupted = self.unless_done(|| {
            let (locks, claim) = (self.clone(), claim.clone());
            async move { _ = locks.source().release(&claim, None, &Parting::default()).await }
        });
        loop {
            match self.source().acquire(&claim, deadline, &report).await? {
                Attempt::Granted(grant) if Moment::now() < grant.valid_until => {
                    interrupted.done();
                    return Ok(Acquisition::Held(Guard::new(self.clone(), claim, grant, options.cadence)));
                }
                Attempt::Granted(_) if Moment::now() < deadline => {}
                Attempt::Granted(_) => return Err(Error::Unavailable("the grant ended before it arrived".into())),
                Attempt::Denied(denial) => {
                    interrupted.done();
                    return Ok(Acquisition::Denied(denial));
                }
            }
        }
    }

    pub(crate) fn source(&self) -> &dyn GrantSource {
        &*self.0.source
    }

    pub(super) fn in_background(&self, clean_up: impl Future<Output = ()> + Send + 'static) {
        self.0.clean_ups.spawn_on(clean_up, &self.0.runtime);
    }

    /// Runs `clean_up` in the background if the result is dropped before its `done` is called.
    pub(super) fn unless_done<C, F>(&self, clean_up: C) -> Interrupted<impl FnOnce()>
    where
        C: FnOnce() -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        Interrupted(Some(move || self.in_background(clean_up())))
    }
}

fn deadline(options: &Options) -> Moment {
    options.wait.map_or(Moment::NEVER, |wait| Moment::now() + wait)
}

pub(super) struct Interrupted<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Interrupted<F> {
    pub(super) fn done(mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for Interrupted<F> {
    fn drop(&mut self) {
        if let Some(clean_up) = self.0.take() {
            clean_up();
        }
    }
}
