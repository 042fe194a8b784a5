use std::fmt;
use std::time::Duration;

use super::{Token, show_duration};

/// Who holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// For people: the pod and its cluster, or the host and process.
    pub identity: String,
    /// Absent where another client, such as Redisson, holds the lock.
    pub token: Option<Token>,
    /// What is left of the lease. Absent where another client set none.
    pub remaining: Option<Duration>,
}

/// Why a lock was not granted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// Another holds it.
    Held(Holder),
    /// It is free, and an earlier waiter has the first turn.
    Queued,
    /// Redis may have forgotten a lease, and grants nothing for this much longer.
    Recovering(Duration),
    /// The lock's resource is suspended.
    Suspended,
    /// It is being handed over to another pod.
    Reserved,
    /// A success is already recorded under the ID given to [`Options::once`](crate::Options::once).
    AlreadyDone,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(holder) => write!(f, "it is held by {}", holder.identity),
            Self::Queued => f.write_str("an earlier waiter has the first turn"),
            Self::Recovering(left) => write!(
                f,
                "Redis is new or may have lost its data, so nothing is granted for another {}",
                show_duration(Duration::from_secs(left.as_secs() + 1))
            ),
            Self::Suspended => f.write_str("it is suspended"),
            Self::Reserved => f.write_str("it is being handed over to another pod"),
            Self::AlreadyDone => f.write_str("that work is already done"),
        }
    }
}
