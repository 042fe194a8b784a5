//! When the command must be asked to stop, and when it must be killed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::grant::Moment;

/// The time that it takes to find and kill every process.
const KILL_AHEAD: Duration = Duration::from_millis(25);
/// Where the grant is void, another holder may be at work already.
const GRACE_AFTER_LOSS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadlines {
    pub terminate: Moment,
    pub kill: Moment,
}

impl Deadlines {
    pub const NONE: Self = Self { terminate: Moment::NEVER, kill: Moment::NEVER };

    /// The deadlines once the grant is known to last until `valid_until`. They come earlier only on a loss.
    pub fn following(self, valid_until: Moment, grace: Duration, now: Moment) -> Self {
        let kill =
            if valid_until > now { valid_until - KILL_AHEAD } else { self.kill.min(now + grace.min(GRACE_AFTER_LOSS)) };
        Self { terminate: kill - grace, kill }
    }
}

/// The grace for a grant that is never good for more than `span`: a fifth of it, or as wished up to four fifths.
pub fn grace_within(span: Duration, wished: Option<Duration>) -> Duration {
    wished.map_or(span / 5, |grace| grace.min(span * 4 / 5))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_kill_is_never_later_than_the_last_promise(valid_ms in 1..5000u64, grace_ms in 0..5000u64, lost_ms in 0..9000u64) {
            let at = |ms| Moment::BOOT + Duration::from_millis(10_000 + ms);
            let grace = Duration::from_millis(grace_ms);
            let held = Deadlines::NONE.following(at(valid_ms), grace, at(0));
            assert!(held.kill < at(valid_ms) && held.terminate + grace == held.kill);
            let lost = held.following(Moment::BOOT, grace, at(lost_ms));
            assert!(lost.kill <= held.kill && lost.terminate <= at(lost_ms));
        }
    }
}
