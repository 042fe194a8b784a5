use std::time::Duration;

use futures::future::BoxFuture;

use super::{Denial, Error, Holder, Moment, Owner, Result, Token};

/// One party's wish for one lock.
#[derive(Clone, Debug)]
pub struct Claim {
    /// A Redis key, or `lock` or `lock/item` in Request mode.
    pub name: String,
    /// This acquisition.
    pub owner: Owner,
    /// The grant ends this long after it began.
    pub max_hold: Option<Duration>,
    /// Deny it if a success is recorded under this ID.
    pub once: Option<String>,
}

impl Claim {
    /// The longest that a release may leave a lock taken.
    pub const LONGEST_REST: Duration = Duration::from_secs(7 * 24 * 3600);

    /// Refuses what no source takes.
    pub fn check_terms(once: Option<&str>, max_hold: Option<Duration>) -> Result<()> {
        if once.is_some_and(|id| id.is_empty() || id.len() > 256) {
            return Err(Error::Invalid("a once ID is 1 to 256 bytes".into()));
        }
        if max_hold.is_some_and(|span| span < Duration::from_millis(100)) {
            return Err(Error::Invalid("the longest hold must be at least 100ms".into()));
        }
        Ok(())
    }
}

/// A promise that nobody else holds the lock before `valid_until`.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Its fencing token.
    pub token: Token,
    /// Counted from before the request was sent.
    pub valid_until: Moment,
    /// What a renewal adds, at most.
    pub lease: Duration,
    /// No renewal will extend it.
    pub last: bool,
    /// What the source wants back with each later call.
    pub receipt: String,
}

/// The end of a wait for a lock.
#[derive(Clone, Debug)]
pub enum Attempt {
    /// The lock is the claim's.
    Granted(Grant),
    /// It is not, and the claim has no place in the queue.
    Denied(Denial),
}

/// The answer to a renewal.
#[derive(Clone, Debug)]
pub enum Renewal {
    /// The same grant, good for longer.
    Extended(Grant),
    /// Not extended this time, as in a hand-over. What was promised still stands.
    Withheld,
    /// The lock is no longer the claim's.
    Lost,
}

/// What a release leaves behind.
#[derive(Clone, Debug, Default)]
pub struct Parting {
    /// Record a success under the claim's once ID.
    pub succeeded: bool,
    /// Leave the lock taken for this long.
    pub keep_for: Duration,
}

/// How a release went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Released {
    /// The hold is given up.
    Yes,
    /// The lock had been lost before. Whoever has it now was left alone.
    Lost,
    /// No answer came. The lock is free when its lease ends, at the latest.
    Unknown,
}

/// Told why a wait goes on, after each try.
pub type Report<'a> = &'a (dyn Fn(Result<&Denial, &Error>) + Send + Sync);

/// Where grants come from: Redis itself, or an operator in front of it. Every call is safe to repeat.
pub trait GrantSource: Send + Sync + 'static {
    /// Waits in the queue until `deadline`, trying at least once.
    fn acquire<'a>(&'a self, claim: &'a Claim, deadline: Moment, report: Report<'a>) -> BoxFuture<'a, Result<Attempt>>;

    /// Extends a grant, and records its hold count where one is given.
    fn renew<'a>(&'a self, claim: &'a Claim, grant: &'a Grant, holds: Option<u32>) -> BoxFuture<'a, Result<Renewal>>;

    /// Frees a grant. Without one, undoes whatever an interrupted acquire did.
    fn release<'a>(
        &'a self,
        claim: &'a Claim,
        grant: Option<&'a Grant>,
        parting: &'a Parting,
    ) -> BoxFuture<'a, Result<Released>>;

    /// Who holds the lock now.
    fn holder<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Holder>>>;
}
