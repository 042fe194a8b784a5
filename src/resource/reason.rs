use std::fmt;

/// The reason of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Serving,
    Granted,
    Idle,
    NoMatchingPods,
    NoReadyCandidates,
    NodeHeartbeatStale,
    HeldElsewhere,
    WaitingForExpiry,
    Suspended,
    MaxHoldReached,
    GrantNotDelivered,
    InvalidSpec,
    KeyNotAllowed,
    LockRefNotFound,
    LeaseNotRecorded,
    RedisUnreachable,
    RedisRecovering,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Verdict {
        Verdict { reason: self, message: message.into() }
    }

    /// Whether somebody should look into it.
    pub fn is_warning(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NodeHeartbeatStale
                | GrantNotDelivered
                | InvalidSpec
                | KeyNotAllowed
                | LockRefNotFound
                | LeaseNotRecorded
                | RedisUnreachable
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason, with the cause and the fix in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub reason: Reason,
    pub message: String,
}
