use std::sync::Arc;

use tokio::sync::watch;

use super::wire::{Process, Refusal};
use crate::grant::Token;
use crate::lease::{Key, Record, Terms};

/// The pod that a token was issued to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub pod: String,
    /// Its UID.
    pub uid: String,
}

/// A wish that one grant end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    /// The grant that gets no more renewals.
    pub from: Token,
    /// The UID of the pod that is to have the next.
    pub to: Option<String>,
}

/// What a lock's resource says, for one caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The key in Redis.
    pub key: Key,
    /// How many may hold it.
    pub permits: u32,
    /// The times.
    pub terms: Terms,
    /// No new grants.
    pub suspended: bool,
    /// The caller's rank in the queue.
    pub priority: i8,
    /// A hand-over that is under way.
    pub handover: Option<Handover>,
}

/// What the server needs to know of the cluster. No method may wait for the API server to answer for a known caller.
pub trait Directory: Send + Sync + 'static {
    /// The pod behind a bearer token.
    fn authenticate(&self, token: &str) -> impl Future<Output = Result<Arc<Caller>, Refusal>> + Send;

    /// The lock's policy, if the caller still exists and may use it.
    fn policy(&self, caller: &Caller, lock: &str) -> Result<Policy, Refusal>;

    /// What to store with the caller's lease.
    fn details(&self, caller: &Caller, lock: &str, process: Option<&Process>) -> String;

    /// Whether the holder's death is proven.
    fn is_dead(&self, holder: &Record) -> bool;

    /// Signals that a policy in the namespace may have changed, or a holder died.
    fn changes(&self, namespace: &str) -> watch::Receiver<()>;

    /// A secret that all replicas share.
    fn receipt_key(&self) -> ring::hmac::Key;

    /// Counts a request that is answered.
    fn answered(&self, verb: &'static str, status: u16);

    /// Counts an acquire that starts (1) or ends (-1).
    fn waiting(&self, change: i64);
}
