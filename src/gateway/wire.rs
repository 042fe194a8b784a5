//! The bodies of requests and replies. Their comments are the text of the OpenAPI file.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long the server holds a request with `keepPlace`. A waiter on a dead node is gone before a lease ends.
pub fn longest_round(lease: Duration) -> Duration {
    (lease / 3).min(Duration::from_secs(2))
}

/// Asks for a lock.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Acquire {
    /// A new random ID for each acquisition, the same for its retries: 8 to 64 letters, digits, `-` or `_`.
    /// Without one the server makes one, and the request is not safe to repeat.
    pub owner: Option<String>,
    /// One of the fine-grained locks under this resource: up to 256 bytes.
    pub item: Option<String>,
    /// Wait in the queue for up to this long: at most 600000.
    pub wait_ms: u64,
    /// Answer within a third of the lease or 2 s, and keep the place for the next request of this owner.
    pub keep_place: bool,
    /// The grant ends this long after it began. Send it with each renewal too.
    pub max_hold_ms: Option<u64>,
    /// Deny the lock with `AlreadyDone` if a release has recorded this ID: up to 256 bytes.
    pub once: Option<String>,
    /// Lets the end of the caller's container free the lock at once.
    pub process: Option<Process>,
}

/// Where and since when the caller runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Process {
    /// The caller's own container. Without it, all of the pod's containers must have ended.
    #[serde(default)]
    pub container: Option<String>,
    /// Any time at which the calling process was running, in Unix milliseconds by the pod's clock.
    pub started_at_ms: u64,
}

/// Extends a grant.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Renew {
    /// As in the grant.
    pub owner: String,
    /// As in the grant.
    pub fencing_token: u64,
    /// As in the grant. It lets the holder take the lease back from a Redis that forgot it, so send it only while
    /// the grant is valid.
    pub receipt: Option<String>,
    /// As in the acquire.
    pub item: Option<String>,
    /// As in the acquire.
    pub max_hold_ms: Option<u64>,
    /// As in the acquire.
    pub process: Option<Process>,
    /// The hold count to record, for a client that re-enters.
    pub holds: Option<u32>,
}

/// Gives up a grant, or a wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Release {
    /// As in the grant.
    pub owner: String,
    /// As in the grant. Leave it out to undo an acquire that was never answered.
    pub fencing_token: Option<u64>,
    /// As in a renewal.
    pub receipt: Option<String>,
    /// As in the acquire.
    pub item: Option<String>,
    /// Record a success under this ID.
    pub once: Option<String>,
    /// Leave the lock taken for this long: at most 604800000, a week.
    #[serde(default)]
    pub keep_for_ms: u64,
}

/// The lock is the caller's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Granted {
    /// This acquisition.
    pub owner: String,
    /// Greater than that of every earlier grant.
    pub fencing_token: u64,
    /// The grant is good for this long, counted on the caller's monotonic clock from before it sent the request.
    /// Time spent waiting is included. A renewal counts only if its reply comes before the previous grant ends.
    pub valid_for_ms: u64,
    /// The lock's lease. Renew every third of it.
    pub lease_ms: u64,
    /// The longest hold is reached: no renewal will extend the grant.
    pub last: bool,
    /// Opaque. Send it back with each renewal and with the release.
    pub receipt: String,
}

/// The grant is given up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Freed {}

/// The state of a lock, for information.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct State {
    /// One for each permit that is taken.
    pub holders: Vec<Holder>,
    /// How many wait.
    pub waiting: u32,
}

/// Who holds a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// For people.
    pub identity: String,
    /// Absent where another client holds the lock.
    pub fencing_token: Option<u64>,
    /// What is left of the lease.
    pub remaining_ms: Option<u64>,
}

impl From<crate::Holder> for Holder {
    fn from(holder: crate::Holder) -> Self {
        let (fencing_token, remaining_ms) =
            (holder.token.map(|token| token.0), holder.remaining.map(crate::grant::millis));
        Self { identity: holder.identity, fencing_token, remaining_ms }
    }
}

impl From<Holder> for crate::Holder {
    fn from(holder: Holder) -> Self {
        let (token, remaining) =
            (holder.fencing_token.map(crate::Token), holder.remaining_ms.map(Duration::from_millis));
        Self { identity: holder.identity, token, remaining }
    }
}

/// Every reply but 200.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// For programs.
    pub reason: Reason,
    /// For people: the cause, and what to do.
    pub message: String,
    /// With `Held`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Box<Holder>>,
    /// With `Recovering`: the time until grants start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// With a denied acquire: the lock's lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u64>,
}

/// Why a request got nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    /// 409: another holds the lock.
    Held,
    /// 409: the lock is free, and an earlier waiter has the first turn.
    Queued,
    /// 409: Redis may have forgotten a lease, and grants nothing yet.
    Recovering,
    /// 409: the resource is suspended.
    Suspended,
    /// 409: the lock is being handed over to another pod.
    Reserved,
    /// 409: the once ID is recorded.
    AlreadyDone,
    /// 409: the grant is not extended. It stands until its present end.
    Withheld,
    /// 409: the caller has no such grant. Stop at once.
    Lost,
    /// 400: the request is malformed.
    BadRequest,
    /// 401: the token is missing or not valid, or its pod is gone.
    Unauthenticated,
    /// 403: the pod is outside the selector, or the lock is not a Request lock that is served.
    Forbidden,
    /// 404: the caller's namespace has no such lock, or the API no such path.
    NotFound,
    /// 413: the body is over 4096 bytes.
    TooLarge,
    /// 429: the pod is over a limit. Try again later.
    TooMany,
    /// 503: the outcome is unknown. Send the same request again.
    Unavailable,
}

impl Reason {
    /// The HTTP status that goes with it.
    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::TooLarge => 413,
            Self::TooMany => 429,
            Self::Unavailable => 503,
            _ => 409,
        }
    }

    /// A refusal for this reason.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into(), holder: None, retry_after_ms: None, lease_ms: None }
    }
}

impl From<crate::Error> for Refusal {
    fn from(error: crate::Error) -> Self {
        let reason = if matches!(error, crate::Error::Invalid(_)) { Reason::BadRequest } else { Reason::Unavailable };
        reason.because(error.to_string())
    }
}

impl Refusal {
    /// A denied acquire.
    pub fn denied(denial: crate::Denial, lease: Duration) -> Self {
        use crate::Denial;
        let message = format!("not granted: {denial}");
        let base = |reason: Reason| Self { lease_ms: Some(crate::grant::millis(lease)), ..reason.because(message) };
        match denial {
            Denial::Held(holder) => Self { holder: Some(Box::new(holder.into())), ..base(Reason::Held) },
            Denial::Recovering(left) => {
                Self { retry_after_ms: Some(crate::grant::millis(left)), ..base(Reason::Recovering) }
            }
            Denial::Queued => base(Reason::Queued),
            Denial::Suspended => base(Reason::Suspended),
            Denial::Reserved => base(Reason::Reserved),
            Denial::AlreadyDone => base(Reason::AlreadyDone),
        }
    }

    /// The denial that this is, or else the error.
    pub fn into_denial(self) -> crate::Result<crate::Denial> {
        use crate::Denial;
        Ok(match (self.reason, &self.holder) {
            (Reason::Held, Some(holder)) => Denial::Held((**holder).clone().into()),
            (Reason::Recovering, _) => {
                Denial::Recovering(Duration::from_millis(self.retry_after_ms.unwrap_or_default()))
            }
            (Reason::Queued, _) => Denial::Queued,
            (Reason::Suspended, _) => Denial::Suspended,
            (Reason::Reserved, _) => Denial::Reserved,
            (Reason::AlreadyDone, _) => Denial::AlreadyDone,
            _ => return Err(self.into_error()),
        })
    }

    /// As the library reports it.
    pub fn into_error(self) -> crate::Error {
        match self.reason {
            Reason::BadRequest | Reason::TooLarge => crate::Error::Invalid(self.message),
            Reason::TooMany | Reason::Unavailable => crate::Error::Unavailable(self.message),
            _ => crate::Error::Refused(self.message),
        }
    }
}
