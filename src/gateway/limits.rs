//! What one pod may use of one replica, so that it cannot starve the others.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::wire::{Reason, Refusal};
use crate::grant::{Bucket, Lease, Moment};
use crate::lease::Key;

const ASKS_PER_SECOND: u32 = 5_000;
/// Counted apart, so that a flood of acquires does not cost the pod the locks that it holds.
const UPKEEP_PER_SECOND: u32 = 20_000;
const WAITERS: u32 = 1_000;
pub const ITEMS: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Kind {
    Ask,
    Upkeep,
}

#[derive(Default)]
pub struct Limits {
    pods: HashMap<String, Usage>,
    swept: Moment,
}

#[derive(Default)]
pub struct Usage {
    asks: Bucket,
    upkeep: Bucket,
    waiters: u32,
    /// Granted here and not released here. Some may have ended elsewhere.
    pub items: HashSet<Key>,
    next_check: Moment,
    last_seen: Moment,
}

impl Limits {
    pub fn of(&mut self, pod_uid: &str, now: Moment) -> &mut Usage {
        if now.since(self.swept) > Duration::from_secs(60) {
            self.swept = now;
            let kept_for =
                |usage: &Usage| if usage.items.is_empty() { Duration::from_secs(60) } else { Lease::LONGEST };
            self.pods.retain(|_, usage| usage.waiters > 0 || now.since(usage.last_seen) < kept_for(usage));
        }
        let usage = self.pods.entry(pod_uid.into()).or_default();
        usage.last_seen = now;
        usage
    }
}

impl Usage {
    pub fn admit(&mut self, kind: Kind, now: Moment) -> Result<(), Refusal> {
        let (bucket, rate, what) = match kind {
            Kind::Ask => (&mut self.asks, ASKS_PER_SECOND, "acquires and reads"),
            Kind::Upkeep => (&mut self.upkeep, UPKEEP_PER_SECOND, "renewals and releases"),
        };
        let spacing = Duration::from_secs(1) / rate;
        if bucket.free_at(spacing, rate) > now {
            return Err(Reason::TooMany.because(format!("this pod is over {rate} {what} a second; slow down")));
        }
        bucket.take(spacing, now);
        Ok(())
    }

    pub fn start_waiting(&mut self) -> Result<(), Refusal> {
        if self.waiters >= WAITERS {
            return Err(Reason::TooMany.because(format!("this pod has {WAITERS} acquires waiting; let some finish")));
        }
        self.waiters += 1;
        Ok(())
    }

    pub fn stop_waiting(&mut self) {
        self.waiters = self.waiters.saturating_sub(1);
    }

    /// At the limit: some items to look up in Redis, in case they have ended. None are given while looking finds
    /// nothing, or each refused request would cost Redis more than a granted one.
    pub fn items_to_check(&mut self, now: Moment) -> Option<Vec<Key>> {
        const SAMPLE: usize = 16;
        (self.items.len() >= ITEMS).then(|| {
            if now < self.next_check {
                return Vec::new();
            }
            self.next_check = now + Duration::from_millis(50);
            self.items.iter().skip(fastrand::usize(..=self.items.len() - SAMPLE)).take(SAMPLE).cloned().collect()
        })
    }

    pub fn found_room(&mut self) {
        self.next_check = Moment::BOOT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_acquires_costs_neither_its_own_renewals_nor_another_pod() {
        let (mut limits, now) = (Limits::default(), Moment::BOOT + Duration::from_secs(100));
        let admitted = (0..ASKS_PER_SECOND * 10).filter(|_| limits.of("a", now).admit(Kind::Ask, now).is_ok()).count();
        assert_eq!(admitted, ASKS_PER_SECOND as usize);
        assert!(limits.of("a", now).admit(Kind::Upkeep, now).is_ok());
        assert!(limits.of("b", now).admit(Kind::Ask, now).is_ok());
        let later = now + Duration::from_millis(1);
        assert!(limits.of("a", later).admit(Kind::Ask, later).is_ok());
    }

    #[test]
    fn a_flood_at_the_limit_of_items_does_not_reach_redis() {
        let (mut usage, now) = (Usage::default(), Moment::BOOT + Duration::from_secs(100));
        assert_eq!(usage.items_to_check(now), None);
        usage.items.extend((0..ITEMS).map(|item| Key::private("c", "ns", &item.to_string())));
        assert_eq!((0..1000).map(|_| usage.items_to_check(now).unwrap().len()).sum::<usize>(), 16);
        usage.found_room();
        assert_eq!(usage.items_to_check(now).unwrap().len(), 16);
    }

    #[test]
    fn a_pod_that_went_quiet_is_forgotten() {
        let (mut limits, now) = (Limits::default(), Moment::BOOT + Duration::from_secs(100));
        limits.of("a", now);
        limits.of("b", now + Duration::from_secs(120));
        assert_eq!(limits.pods.keys().collect::<Vec<_>>(), ["b"]);
    }
}
