//! What one client has seen of Redis's markers: the one of its database, or that of each Cluster slot. No I/O.

use std::collections::HashMap;

use super::{Reply, Request};
use crate::grant::Moment;

/// Later than any marker, and exact in Lua.
const FAR_FUTURE: u64 = 1 << 53;

/// What a call tells the script about the marker. Markers go by the time at which they were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Belief {
    /// A marker that replaced none, made no later than this, needs no wait.
    pub trusted_until: u64,
    /// The request's wait holds for this marker alone, or if zero for any. Another gets the longest wait there is.
    pub marker: u64,
}

struct Seen {
    first: u64,
    latest: u64,
    latest_since: Moment,
}

/// The markers that replies have shown.
pub struct Markers {
    trust_new_redis: bool,
    by_slot: HashMap<u16, Seen>,
}

impl Markers {
    /// Knows of none.
    pub fn new(trust_new_redis: bool) -> Self {
        Self { trust_new_redis, by_slot: HashMap::new() }
    }

    /// What to send with `request`.
    pub fn belief(&self, slot: u16, request: &Request) -> Belief {
        let Some(wait) = request.recovery_wait() else { return Belief::default() };
        let seen = self.by_slot.get(&slot);
        let known_before = |(began, _)| seen.filter(|it| it.latest_since < began).map_or(FAR_FUTURE, |it| it.latest);
        Belief {
            trusted_until: if self.trust_new_redis { seen.map_or(FAR_FUTURE, |it| it.first) } else { 0 },
            marker: wait.looked_up.map_or(0, known_before),
        }
    }

    /// Says whether `reply` shows another marker than the one before.
    pub fn learn(&mut self, slot: u16, reply: &Reply, now: Moment) -> bool {
        let marker @ 1.. = reply.5 else { return false };
        let seen = self.by_slot.entry(slot).or_insert(Seen { first: marker, latest: 0, latest_since: now });
        let is_new = seen.latest != marker;
        if is_new {
            (seen.latest, seen.latest_since) = (marker, now);
        }
        is_new
    }
}
