use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Cadence, Locks, Watchdog};
use crate::grant::{Claim, Error, Grant, Moment, Parting, Released, Token};

/// A held lock. A watchdog renews it for as long as the guard lives.
///
/// Dropping the guard releases the lock in the background. Before the program exits, call [`Guard::release`] or
/// [`Locks::settle`], or the lock stays taken until its lease ends.
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    tenure: Arc<Tenure>,
    watchdog: AbortHandle,
    released: bool,
}

/// One grant, shared by its re-entered guards.
struct Tenure {
    locks: Locks,
    claim: Claim,
    acquired: Moment,
    // The clock is read under this channel's lock, so that nobody sees "over" and then "held".
    state: watch::Sender<Watchdog>,
    holds: AtomicU32,
}

impl Guard {
    pub(super) fn new(locks: Locks, claim: Claim, grant: Grant, cadence: Cadence) -> Self {
        let acquired = Moment::now();
        let state = watch::Sender::new(Watchdog::new(grant, cadence, acquired));
        let tenure = Arc::new(Tenure { locks, claim, acquired, state, holds: AtomicU32::new(1) });
        let watchdog = tokio::spawn(tenure.clone().keep()).abort_handle();
        Self { tenure, watchdog, released: false }
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.tenure.claim.name
    }

    /// The fencing token. Send it with each write, and have the store refuse a token below the highest it has seen.
    pub fn token(&self) -> Token {
        self.tenure.state.borrow().grant().token
    }

    /// Whether the grant still stands. It asks nobody; once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.tenure.is_held()
    }

    /// How long the grant is good for without another renewal.
    pub fn remaining(&self) -> Duration {
        self.tenure.state.borrow().valid_until().remaining()
    }

    /// How many guards share this grant.
    pub fn hold_count(&self) -> u32 {
        self.tenure.holds.load(Ordering::Acquire)
    }

    /// Resolves when the grant is over: it ran out, or the lock turned out to be another's.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> holdfast::Result<()> {
    /// # let locks = holdfast::doctest_locks().await?;
    /// # async fn work() {}
    /// let guard = locks.lock("import").await?;
    /// tokio::select! {
    ///     () = work() => {}
    ///     () = guard.lost() => eprintln!("lost the lock; the work is dropped"),
    /// }
    /// assert_eq!(guard.release().await, holdfast::Released::Yes);
    /// # Ok(()) }
    /// ```
    pub async fn lost(&self) {
        let mut state = self.validity();
        loop {
            let end = state.borrow_and_update().valid_until();
            tokio::select! {
                () = end.reached() => if !self.is_held() { return },
                _ = state.changed() => {}
            }
        }
    }

    /// Takes the lock once more under the same token. It is free when every guard is released.
    /// Gives `None` if the lock is lost.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> holdfast::Result<()> {
    /// # let locks = holdfast::doctest_locks().await?;
    /// let outer = locks.lock("ledger").await?;
    /// let inner = outer.reenter().await.expect("still held");
    /// assert_eq!(outer.hold_count(), 2);
    /// inner.release().await;
    /// assert!(outer.is_held());
    /// # outer.release().await; Ok(()) }
    /// ```
    pub async fn reenter(&self) -> Option<Guard> {
        self.tenure.holds.fetch_add(1, Ordering::AcqRel);
        let guard = Self { tenure: self.tenure.clone(), watchdog: self.watchdog.clone(), released: false };
        self.tenure.renew(true).await;
        self.is_held().then_some(guard)
    }

    /// Gives up this hold. It never touches a lock that has since gone to another.
    pub async fn release(self) -> Released {
        self.part(Parting::default()).await
    }

    /// Releases after a success: records the [`once`](crate::Options::once) ID, if one was given, and leaves the
    /// lock taken until `min_hold` (a week at most) after it was acquired. Only the last of re-entered guards does either.
    pub async fn finish(self, min_hold: Duration) -> Released {
        let keep_for = (self.tenure.acquired + min_hold.min(Claim::LONGEST_REST)).remaining();
        self.part(Parting { succeeded: true, keep_for }).await
    }

    /// The grant and each change to it, for code that must act ahead of its end.
    pub(crate) fn validity(&self) -> watch::Receiver<Watchdog> {
        self.tenure.state.subscribe()
    }

    #[cfg(feature = "operator")]
    pub(crate) fn owner(&self) -> &crate::grant::Owner {
        &self.tenure.claim.owner
    }

    async fn part(mut self, parting: Parting) -> Released {
        let (last, tenure) = (self.let_go(), self.tenure.clone());
        // If this future is dropped half-way, the release is made again in the background.
        let interrupted = tenure.locks.unless_done({
            let (tenure, parting) = (tenure.clone(), parting.clone());
            move || async move { _ = tenure.leave(last, &parting).await }
        });
        let released = tenure.leave(last, &parting).await;
        interrupted.done();
        released
    }

    /// Counts this guard out. For the last one, says whether the lock was held to the end.
    fn let_go(&mut self) -> Option<bool> {
        self.released = true;
        (self.tenure.holds.fetch_sub(1, Ordering::AcqRel) == 1).then(|| {
            self.watchdog.abort();
            let held = self.is_held();
            self.tenure.state.send_modify(Watchdog::end);
            held
        })
    }
}

impl Tenure {
    fn is_held(&self) -> bool {
        self.state.borrow().is_held(Moment::now())
    }

    async fn keep(self: Arc<Self>) {
        while self.is_held() {
            let due = self.state.borrow().next_renewal();
            due.reached().await;
            // Boxed, so that the many watchdogs that sleep stay small.
            Box::pin(self.renew(false)).await;
        }
    }

    async fn renew(&self, with_count: bool) {
        if !self.is_held() {
            return;
        }
        let grant = self.state.borrow().grant().clone();
        let holds = self.holds.load(Ordering::Acquire);
        let call = self.locks.source().renew(&self.claim, &grant, (with_count || holds > 1).then_some(holds));
        let answer = tokio::time::timeout(grant.valid_until.remaining(), call).await;
        let answer = answer.unwrap_or_else(|_| Err(Error::Unavailable("no answer before the grant ended".into())));
        if let Err(error) = &answer {
            tracing::debug!(lock = self.claim.name, %error, "renewal failed");
        }
        self.state.send_modify(|watchdog| watchdog.answered(answer, Moment::now()));
    }

    async fn leave(&self, last: Option<bool>, parting: &Parting) -> Released {
        let Some(held) = last else {
            self.renew(true).await;
            return if self.is_held() { Released::Yes } else { Released::Lost };
        };
        let grant = self.state.borrow().grant().clone();
        if !held {
            // A renewal that was answered too late may have left the lock taken.
            _ = self.locks.source().release(&self.claim, Some(&grant), &Parting::default()).await;
            return Released::Lost;
        }
        // A lost record of success would have the work done twice, so that is tried for as long as the grant lasts.
        let persists = parting.succeeded && (self.claim.once.is_some() || !parting.keep_for.is_zero());
        loop {
            match self.locks.source().release(&self.claim, Some(&grant), parting).await {
                Ok(released) => return released,
                Err(Error::Unavailable(_)) if persists && Moment::now() < grant.valid_until => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) => {
                    tracing::debug!(lock = self.claim.name, %error, "release failed");
                    return Released::Unknown;
                }
            }
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.released {
            let (last, tenure) = (self.let_go(), self.tenure.clone());
            self.tenure.locks.in_background(async move { _ = tenure.leave(last, &Parting::default()).await });
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).field("token", &self.token()).finish_non_exhaustive()
    }
}
