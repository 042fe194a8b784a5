//! What is asked of Redis, and what its replies mean. No I/O.

use std::sync::Arc;
use std::time::Duration;

use crate::grant::{Denial, Error, Grant, Holder, Moment, Owner, Renewal, Result, Token, millis};

/// The times that govern a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The key's time to live.
    pub lease: Duration,
    /// The grant ends this long after it began.
    pub max_hold: Option<Duration>,
    /// How long a Redis that may have forgotten grants nothing new.
    pub recovery_wait: RecoveryWait,
}

/// The wait after a loss of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecoveryWait {
    /// No shorter than any grant that may be in force.
    pub span: Duration,
    /// Unless it never changes: when looking it up began and ended. It holds only for losses that were known before.
    pub looked_up: Option<(Moment, Moment)>,
}

impl RecoveryWait {
    /// One that all users of a key agree on for good.
    pub const fn fixed(span: Duration) -> Self {
        Self { span, looked_up: None }
    }
}

/// A place in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Whose it is.
    pub id: Owner,
    /// It is lost unless asked for again within this time. Zero gives it up.
    pub patience: Duration,
    /// From -100 to 100; higher goes first.
    pub priority: i8,
}

/// A try for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    /// Who asks.
    pub owner: Owner,
    /// Stored with the lease, to say who holds it.
    pub details: Arc<str>,
    /// The times.
    pub terms: Terms,
    /// Where to wait if it is taken.
    pub place: Place,
    /// Deny it if a success is recorded under this ID.
    pub once: Option<String>,
    /// Tell observers of a new holder or waiter.
    pub announce: bool,
}

/// One script call about one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `Ask` and `Terms`")]
pub enum Request {
    /// Take the lock, or a place in its queue.
    Acquire(Ask),
    /// Extend a lease that is in Redis. A hold count of `None` stays as it is.
    Renew { owner: Owner, token: Token, terms: Terms, holds: Option<u32> },
    /// Put back a lease that Redis forgot. The reply counts only if it comes before the previous grant ends.
    TakeBack { owner: Owner, token: Token, terms: Terms, holds: Option<u32>, details: String },
    /// Free a lease. Without a token: whatever the owner has, a lease or a place.
    Release { owner: Owner, token: Option<Token>, once: Option<String>, keep_for: Duration },
    /// Look, and change nothing but the marker.
    Inspect { recovery_wait: RecoveryWait },
}

impl Request {
    /// An inspection that only asks who is there.
    pub const LOOK: Self = Self::Inspect { recovery_wait: RecoveryWait::fixed(Duration::ZERO) };

    /// The plain release of one grant.
    pub fn release(owner: Owner, token: Token) -> Self {
        Self::Release { owner, token: Some(token), once: None, keep_for: Duration::ZERO }
    }

    /// Undoes an acquire whose outcome the owner never learned.
    pub fn abandon(owner: Owner) -> Self {
        Self::Release { owner, token: None, once: None, keep_for: Duration::ZERO }
    }

    /// Gives up a place in the queue, and never a lease: no grant has this token.
    pub fn leave_queue(place: Owner) -> Self {
        Self::release(place, Token(1))
    }

    /// The terms of a request that may grant or extend a lease.
    pub fn terms(&self) -> Option<&Terms> {
        match self {
            Self::Acquire(Ask { terms, .. }) | Self::Renew { terms, .. } | Self::TakeBack { terms, .. } => Some(terms),
            Self::Release { .. } | Self::Inspect { .. } => None,
        }
    }

    /// The wait of a request that looks at the marker.
    pub fn recovery_wait(&self) -> Option<RecoveryWait> {
        match self {
            Self::Acquire(Ask { terms, .. }) | Self::TakeBack { terms, .. } => Some(terms.recovery_wait),
            Self::Inspect { recovery_wait } => Some(*recovery_wait),
            Self::Renew { .. } | Self::Release { .. } => None,
        }
    }
}

/// A script's reply: outcome, token, milliseconds, the holder's field, waiters, the marker's start.
pub type Reply = (String, u64, i64, String, u32, u64);

/// A lease that Redis has confirmed. Only a reply makes one, and publishing a grant takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirmed {
    token: Token,
    sent: Moment,
    received: Moment,
    ttl: Duration,
}

impl Confirmed {
    /// Its fencing token.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The lease lasts in Redis until at least this moment.
    pub fn valid_until(&self) -> Moment {
        self.sent + less_drift(self.ttl)
    }

    /// And, unless an earlier call made it longer, is gone by this one.
    pub fn gone_by(&self) -> Moment {
        self.received + self.ttl + Duration::from_millis(1)
    }

    /// Whether the longest hold cut it short of the `lease` that was asked for.
    pub fn is_short_of(&self, lease: Duration) -> bool {
        millis(self.ttl) < millis(lease)
    }

    /// The grant to tell a holder of. It never outlasts the wait after a loss of data.
    pub fn grant(&self, terms: &Terms, receipt: String) -> Grant {
        let lease = terms.lease.min(terms.recovery_wait.span);
        let valid_until = self.sent + less_drift(self.ttl.min(lease));
        Grant { token: self.token, valid_until, lease, last: self.is_short_of(lease), receipt }
    }
}

/// Allows for clocks whose rates differ by 0.1%, and for Redis's whole milliseconds.
pub(crate) fn less_drift(ttl: Duration) -> Duration {
    ttl.saturating_sub(ttl / 1000 + Duration::from_millis(2))
}

/// A Holdfast holder's field in the lock's hash: `holdfast <token> <owner> <details>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its fencing token.
    pub token: Token,
    /// `None` while the lock rests after its holder has finished.
    pub owner: Option<Owner>,
    /// What the holder said of itself.
    pub details: String,
}

impl Record {
    /// `None` for another client's field.
    pub fn parse(field: &str) -> Option<Self> {
        let (token, rest) = field.strip_prefix("holdfast ")?.split_once(' ')?;
        let (owner, details) = rest.split_once(' ')?;
        let owner = (owner != "-").then(|| Owner::recorded(owner));
        Some(Self { token: Token(token.parse().ok()?), owner, details: details.into() })
    }
}

/// Whoever is in the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    /// `None` for another client.
    pub record: Option<Record>,
    /// When its lease will have ended unless it is renewed.
    pub gone_by: Moment,
}

impl Occupant {
    /// As users see it.
    pub fn holder(&self, now: Moment) -> Holder {
        let identity = match &self.record {
            None => "another client".into(),
            Some(Record { owner: None, details, .. }) => {
                format!("a finished run's minimum hold ({})", for_people(details))
            }
            Some(Record { details, .. }) => for_people(details),
        };
        let remaining = (self.gone_by != Moment::NEVER).then(|| self.gone_by.since(now));
        Holder { identity, token: self.record.as_ref().map(|record| record.token), remaining }
    }
}

/// Details are words for people, then optionally ` | ` and words for the operator.
fn for_people(details: &str) -> String {
    details.split(" | ").next().unwrap_or_default().escape_debug().to_string()
}

/// What a reply means. `waiters` counts those ahead after an acquire, and all of them after an inspection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Outcome {
    /// The lease is the caller's.
    Granted(Confirmed),
    /// Another has it.
    Held { occupant: Occupant, waiters: u32 },
    /// It is free, and the first waiter has until `turn_ends` to take it.
    Queued { turn_ends: Moment, waiters: u32 },
    /// Redis may have forgotten, and grants nothing before `opens`. This very call `noticed` it, or an earlier one.
    Recovering { opens: Moment, record: Option<Record>, waiters: u32, noticed: bool },
    /// The once ID is recorded.
    Done,
    /// The lease is the caller's, and has reached its longest hold.
    Withheld,
    /// The lease is released.
    Freed,
    /// The caller has no such lease; after an inspection, nobody has one.
    Absent { waiters: u32 },
}

impl Outcome {
    /// Reads the reply to a request that had not left before `sent`.
    pub fn read(reply: &Reply, sent: Moment, received: Moment) -> Result<Self> {
        let &(ref kind, token, millis, ref field, waiters, _) = reply;
        let span = u64::try_from(millis).ok().map(Duration::from_millis);
        // A key lives through its last millisecond.
        let end = span.map_or(Moment::NEVER, |span| received + span + Duration::from_millis(1));
        Ok(match kind.as_str() {
            "granted" => {
                Self::Granted(Confirmed { token: Token(token), sent, received, ttl: span.unwrap_or_default() })
            }
            "held" => Self::Held { occupant: Occupant { record: Record::parse(field), gone_by: end }, waiters },
            "queued" => Self::Queued { turn_ends: end, waiters },
            "recovering" | "forgot" => {
                Self::Recovering { opens: end, record: Record::parse(field), waiters, noticed: kind == "forgot" }
            }
            "done" => Self::Done,
            "withheld" => Self::Withheld,
            "freed" => Self::Freed,
            "absent" => Self::Absent { waiters },
            _ => return Err(Error::Unavailable(format!("Redis gave the unknown reply {kind:?}"))),
        })
    }

    /// Why an acquire that ended so got nothing.
    pub fn denial(&self, now: Moment) -> Denial {
        match self {
            Self::Held { occupant, .. } => Denial::Held(occupant.holder(now)),
            Self::Recovering { opens, .. } => Denial::Recovering(opens.since(now)),
            Self::Done => Denial::AlreadyDone,
            _ => Denial::Queued,
        }
    }

    /// What a renewal that ended so means to its holder.
    pub fn renewal(&self, terms: &Terms, receipt: String) -> Renewal {
        match self {
            Self::Granted(confirmed) => Renewal::Extended(confirmed.grant(terms, receipt)),
            Self::Withheld => Renewal::Withheld,
            _ => Renewal::Lost,
        }
    }

    /// How many wait.
    pub fn waiters(&self) -> u32 {
        match *self {
            Self::Held { waiters, .. }
            | Self::Queued { waiters, .. }
            | Self::Recovering { waiters, .. }
            | Self::Absent { waiters } => waiters,
            _ => 0,
        }
    }

    /// Who holds the lock, after an inspection.
    pub fn holder(&self, now: Moment) -> Option<Holder> {
        match self {
            Self::Held { occupant, .. } => Some(occupant.holder(now)),
            Self::Recovering { record: record @ Some(_), .. } => {
                Some(Occupant { record: record.clone(), gone_by: Moment::NEVER }.holder(now))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_replies_grant_only_what_they_say_and_print_no_control_character(
            kind in crate::mangled(&["granted", "held", "queued", "recovering", "forgot", "absent"]),
            field in crate::mangled(&["holdfast 1799087186657277 an-owner@uid pod a | more", "holdfast 7 - done\n", "uuid:1"]),
            numbers: (u64, i64, u32, u64),
        ) {
            let (sent, (token, millis, waiters, since)) = (Moment::BOOT + Duration::from_secs(9), numbers);
            if let Ok(outcome) = Outcome::read(&(kind.clone(), token, millis, field, waiters, since), sent, sent) {
                assert_eq!(matches!(outcome, Outcome::Granted(_)), kind == "granted");
                assert!(!outcome.denial(sent).to_string().contains(char::is_control));
                if let Outcome::Granted(confirmed) = outcome {
                    assert!(confirmed.valid_until() <= sent + Duration::from_millis(millis.max(0).unsigned_abs()));
                }
            }
        }
    }
}
