//! The longest lease that any replica may have granted on each private key, and so its wait after a loss of data.
//!
//! A lock's resource cannot tell that: a replica may lag behind a change, or start after a deletion. So the replicas
//! share a ledger in the API server. Each enters a lease before it grants one, and reads the ledger after each loss.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::grant::{Lease, Moment, millis};
use crate::lease::RecoveryWait;

/// How long a replica that cannot reach the API server goes on granting by its copy.
const TRUSTED_FOR: Duration = Duration::from_secs(6 * 3600);
/// An entry outlasts a period, and so the last grant under it, with room for drift.
const PERIOD: Duration = TRUSTED_FOR.saturating_add(Lease::LONGEST.saturating_mul(2));
/// Beyond this, the shortest leases share one entry.
const MOST_ENTRIES: usize = 1000;

/// Leases in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Page {
    /// By namespace and name.
    locks: BTreeMap<String, BTreeMap<String, u64>>,
    /// Of every lock that has no entry.
    others: u64,
}

impl Page {
    fn get(&self, namespace: &str, lock: &str) -> Duration {
        let entry = self.locks.get(namespace).and_then(|locks| locks.get(lock));
        Duration::from_millis(entry.map_or(self.others, |lease| self.others.max(*lease))).min(Lease::LONGEST)
    }

    fn fold(&mut self) {
        let mut leases: Vec<u64> = self.locks.values().flat_map(BTreeMap::values).copied().collect();
        leases.sort_unstable_by(|a, b| b.cmp(a));
        let Some(&others) = leases.get(MOST_ENTRIES) else { return };
        self.others = self.others.max(others);
        self.locks.retain(|_, locks| {
            locks.retain(|_, lease| *lease > others);
            !locks.is_empty()
        });
    }
}

/// What the API server stores. A lease that no replica enters any more drops out after two periods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    period: u64,
    current: Page,
    previous: Page,
}

/// A lease that is to be granted on the private key of a lock.
pub struct Entry<'a> {
    pub namespace: &'a str,
    pub lock: &'a str,
    pub lease: Duration,
}

/// How a try to enter a replica's leases went.
pub struct Reading {
    pub began: Moment,
    /// What the API server had at some moment since, if that is known.
    pub stored: Option<Ledger>,
    pub failure: Option<String>,
}

/// One replica's copy of the ledger.
#[derive(Debug, Default)]
pub struct LedgerCopy {
    ledger: Ledger,
    /// When the reading began and ended.
    read: (Moment, Moment),
    /// When this replica first saw the present period.
    period_seen: Option<Moment>,
    /// Why the last try to bring it up to date failed.
    pub failure: Option<String>,
}

impl LedgerCopy {
    /// The longest lease that may be granted now.
    pub fn allows(&self, namespace: &str, lock: &str, now: Moment) -> Duration {
        if now < self.read.0 + TRUSTED_FOR { self.ledger.current.get(namespace, lock) } else { Duration::ZERO }
    }

    pub fn lacks(&self, entry: &Entry<'_>, now: Moment) -> bool {
        millis(self.allows(entry.namespace, entry.lock, now)) < millis(entry.lease)
    }

    pub fn recovery_wait(&self, namespace: &str, lock: &str) -> RecoveryWait {
        let span = self.ledger.current.get(namespace, lock).max(self.ledger.previous.get(namespace, lock));
        RecoveryWait { span, looked_up: Some(self.read) }
    }

    /// What is to replace `stored`, unless it is the same.
    pub fn amend<'a>(&self, stored: &Ledger, entries: impl Iterator<Item = Entry<'a>>, now: Moment) -> Ledger {
        let mut ledger = stored.clone();
        if stored.period == self.ledger.period && self.period_seen.is_some_and(|seen| now >= seen + PERIOD) {
            (ledger.period, ledger.previous) = (stored.period.wrapping_add(1), std::mem::take(&mut ledger.current));
        }
        for Entry { namespace, lock, lease } in entries {
            if millis(ledger.current.get(namespace, lock)) < millis(lease) {
                ledger.current.locks.entry(namespace.into()).or_default().insert(lock.into(), millis(lease));
            }
        }
        ledger.current.fold();
        ledger
    }

    /// Takes what the API server had at some moment between `began` and `now`.
    pub fn adopt(&mut self, ledger: Ledger, began: Moment, now: Moment) {
        let period_seen = self.period_seen.filter(|_| ledger.period == self.ledger.period).or(Some(now));
        *self = Self { ledger, read: (began, now), period_seen, failure: None };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn sync<'a>(copy: &mut LedgerCopy, stored: &mut Ledger, entries: impl Iterator<Item = Entry<'a>>, now: Moment) {
        *stored = copy.amend(stored, entries, now);
        copy.adopt(stored.clone(), now, now);
    }

    fn job(lease: Duration) -> impl Iterator<Item = Entry<'static>> {
        [Entry { namespace: "shop", lock: "job", lease }].into_iter()
    }

    #[test]
    fn a_lease_that_is_no_longer_entered_drops_out_after_two_periods() {
        let (mut copy, mut stored) = (LedgerCopy::default(), Ledger::default());
        sync(&mut copy, &mut stored, job(Lease::LONGEST), Moment::BOOT);
        for (periods, wait) in [(0, Lease::LONGEST), (1, Lease::LONGEST), (2, MINUTE)] {
            sync(&mut copy, &mut stored, job(MINUTE), Moment::BOOT + PERIOD * periods);
            assert_eq!(copy.recovery_wait("shop", "job").span, wait);
        }
    }

    #[test]
    fn many_locks_share_an_entry_that_covers_them_all() {
        let names: Vec<_> = (0..3 * MOST_ENTRIES).map(|index| index.to_string()).collect();
        let lease = |name: &str| if name == "7" { Lease::LONGEST } else { MINUTE * name.len() as u32 };
        let entries = || names.iter().map(|lock| Entry { namespace: "shop", lock, lease: lease(lock) });
        let (mut copy, mut stored) = (LedgerCopy::default(), Ledger::default());
        sync(&mut copy, &mut stored, entries(), Moment::BOOT);
        assert!(entries().all(|entry| !copy.lacks(&entry, Moment::BOOT)));
        assert_eq!((stored.current.locks["shop"].len(), copy.recovery_wait("bank", "a").span), (1, MINUTE * 4));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_stored_ledger_covers_every_grant_in_force(
            steps in prop::collection::vec((0..3usize, 0..3u8, 1..=60u32, prop_oneof![0..60u32, 300..500u32]), 1..60),
        ) {
            let (mut copies, mut stored) = (<[LedgerCopy; 3]>::default(), Ledger::default());
            let (mut now, mut grants) = (Moment::BOOT, Vec::new());
            for (replica, action, lease, pause) in steps {
                match action {
                    0 if pause % 8 == 0 => copies[replica] = LedgerCopy::default(),
                    0 => {}
                    _ => sync(&mut copies[replica], &mut stored, job(MINUTE * lease), now),
                }
                let mut reader = LedgerCopy::default();
                reader.adopt(stored.clone(), now, now);
                let wait = reader.recovery_wait("shop", "job").span;
                prop_assert!(grants.iter().all(|end| *end <= now + wait));
                now = now + MINUTE * pause;
                grants.extend(copies.iter().map(|copy| now + copy.allows("shop", "job", now)));
            }
        }
    }
}
