//! A `run` inside a `run` of the same lock. The outer one renews, and stops all of its descendants in time.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::run::{Args, status};
use crate::grant::{Claim, Error, Grant, Moment, Owner, Renewal, Token};
use crate::lock::{Guard, Locks};
use crate::supervise::{Supervisor, tree};

const VARIABLE: &str = "HOLDFAST_HELD";

/// What an outer `run` tells those inside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    lock: String,
    /// The Redis URL without its credentials, or nothing for the operator.
    source: String,
    lease: Duration,
    owner: String,
    token: Token,
    pid: i32,
    holds: u32,
    once: Option<String>,
    max_hold: Option<Duration>,
    min_hold: Option<Duration>,
}

fn inherited() -> Vec<Held> {
    std::env::var(VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

impl Held {
    pub fn of(args: &Args, guard: &Guard) -> Self {
        Self {
            lock: guard.name().into(),
            source: args.source(),
            lease: guard.validity().borrow().grant().lease,
            owner: guard.owner().as_str().into(),
            token: guard.token(),
            pid: rustix::process::getpid().as_raw_pid(),
            holds: 1,
            once: args.once.clone(),
            max_hold: args.max_hold,
            min_hold: args.min_hold,
        }
    }

    pub fn to_env(&self) -> Vec<(String, String)> {
        let mut all = inherited();
        all.retain(|held| held.owner != self.owner);
        all.push(self.clone());
        vec![(VARIABLE.into(), serde_json::to_string(&all).unwrap_or_default())]
    }
}

fn agrees<T: PartialEq>(inner: &Option<T>, outer: &Option<T>) -> bool {
    inner.is_none() || inner == outer
}

/// Runs the command under an outer `run`'s grant, if there is one. A process that only copied the environment is
/// not under its supervision, and waits like any other.
pub async fn reenter(args: &Args, name: &str, locks: &Locks, supervisor: &mut Supervisor) -> Result<Option<u8>> {
    for outer in inherited().into_iter().filter(|held| held.lock == name && tree::descends_from(held.pid)) {
        let claim =
            Claim { name: name.into(), owner: Owner::recorded(&outer.owner), max_hold: outer.max_hold, once: None };
        // An ended grant, so that only the outer `run` ever takes the lease back.
        let lease = outer.lease;
        let grant = Grant { token: outer.token, valid_until: Moment::BOOT, lease, last: false, receipt: String::new() };
        let count = |holds| locks.source().renew(&claim, &grant, Some(holds));
        // The same name on another Redis is another lock. The same Redis may have forgotten this one for a moment.
        if outer.source != args.source() && matches!(count(outer.holds).await?, Renewal::Lost) {
            continue;
        }
        ensure!(
            agrees(&args.once, &outer.once)
                && agrees(&args.max_hold, &outer.max_hold)
                && agrees(&args.min_hold, &outer.min_hold),
            Error::Invalid(format!("an outer run holds {name}; give --once, --max-hold and --min-hold to that one"))
        );
        let inner = Held { holds: outer.holds.saturating_add(1), ..outer };
        _ = count(inner.holds).await;
        let ended =
            supervisor.run(inner.token, inner.to_env(), lease / 5, futures::stream::iter([Moment::NEVER])).await;
        _ = count(outer.holds).await;
        return Ok(Some(status(ended, name)));
    }
    Ok(None)
}
