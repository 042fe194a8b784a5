use std::ops::{Add, Sub};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A point on this machine's `CLOCK_BOOTTIME`, which, unlike `Instant`, runs on while the machine is suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Moment(u64);

/// Half the size of a `Duration`, and enough for five centuries.
fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Moment {
    /// Before every other moment.
    pub const BOOT: Self = Self(0);
    /// After every other moment.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the clock.
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Boottime);
        Self(nanos(Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)))
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time until this moment, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self.since(Self::now())
    }

    /// Resolves once this moment has passed.
    pub async fn reached(self) {
        // Tokio's timers stand still in a suspend, so a long sleep looks at the clock now and then.
        const LONGEST_NAP: Duration = Duration::from_secs(5);
        while Self::now() < self {
            tokio::time::sleep(self.remaining().min(LONGEST_NAP)).await;
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}
