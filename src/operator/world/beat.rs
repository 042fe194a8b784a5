//! A heartbeat ties another machine's clock to this one's, without their having to agree.

use std::time::Duration;

use jiff::Timestamp;

use crate::grant::Moment;

/// Kubelets report every 10 s or a little more.
pub const FRESH: Duration = Duration::from_secs(13);
/// Lets a worker that has just read the clock finish that step before a successor starts.
const MARGIN: Duration = Duration::from_millis(200);

/// This machine's two clocks, read together. The wall clock is for hints and for people, never for exclusion.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub moment: Moment,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { moment: Moment::now(), wall: Timestamp::now() }
    }

    /// What the wall clock will show at a later moment.
    pub fn wall_at(self, moment: Moment) -> Timestamp {
        later(self.wall, moment.since(self.moment))
    }
}

fn later(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// At `observed`, the other clock showed `stamp` or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beat {
    pub stamp: Timestamp,
    observed: Moment,
    fresh_until: Moment,
    /// It was seen to change, so the other clock is not far past the stamp.
    witnessed: bool,
}

impl Beat {
    /// The beat after seeing `stamp`. The age of a first stamp can only be guessed from the wall clock.
    pub fn after(previous: Option<Self>, stamp: Timestamp, now: Now) -> Self {
        let age = match previous {
            Some(same) if same.stamp == stamp => return same,
            Some(_) => Duration::ZERO,
            None => now.wall.duration_since(stamp).unsigned_abs(),
        };
        Self { stamp, observed: now.moment, fresh_until: now.moment + FRESH - age, witnessed: previous.is_some() }
    }

    pub fn fresh_until(self) -> Moment {
        self.fresh_until
    }

    pub fn observed(self) -> Moment {
        self.observed
    }

    /// The moment by which the other clock has certainly reached `second`.
    pub fn passes(self, second: i64) -> Moment {
        let ahead = Timestamp::from_second(second).unwrap_or(Timestamp::MAX).duration_since(self.stamp);
        self.observed + ahead.try_into().unwrap_or_default()
    }

    /// The best guess at the other clock.
    pub fn guess(self, now: Now) -> Timestamp {
        let at_least = later(self.stamp, now.moment.since(self.observed));
        if self.witnessed { at_least } else { at_least.max(now.wall) }
    }

    /// The last whole second on the other clock that is safely over when a lease ends here.
    pub fn expiry(self, valid_until: Moment) -> i64 {
        let span = valid_until.since(self.observed);
        later(self.stamp, span.saturating_sub(MARGIN + span / 1000)).as_second()
    }

    /// How long Redis must keep a lease so that the grant lasts to the last whole second within `lease` of the stamp.
    /// Any longer would only delay a successor.
    pub fn time_to_live(self, lease: Duration, now: Moment) -> Duration {
        let allowance = MARGIN + lease / 500 + Duration::from_millis(10);
        let expiry = later(self.stamp, lease.saturating_sub(allowance)).as_second();
        (self.passes(expiry) + allowance).since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_expiry_passes_on_the_node_just_before_the_lease_ends(stamp in 0..1i64 << 51, lease in 15..3600u64, age in 0..13_000u64) {
            let (stamp, lease) = (Timestamp::from_microsecond(stamp).unwrap(), Duration::from_secs(lease));
            let seen = Now { moment: Moment::BOOT + Duration::from_secs(100), wall: Timestamp::UNIX_EPOCH };
            let (beat, sent) = (Beat::after(None, stamp, seen), seen.moment + Duration::from_millis(age));
            let ttl = beat.time_to_live(lease, sent);
            let reply = ("granted".into(), 2, crate::grant::millis(ttl) as i64, String::new(), 0, 0);
            let Ok(crate::lease::Outcome::Granted(confirmed)) = crate::lease::Outcome::read(&reply, sent, sent) else { panic!() };
            let gap = confirmed.valid_until().since(beat.passes(beat.expiry(confirmed.valid_until())));
            assert!(MARGIN <= gap && gap <= MARGIN + lease / 1000 + Duration::from_millis(50), "{gap:?}");
            assert!(sent + ttl <= seen.moment + lease);
        }
    }
}
