//! A machine's clocks, as functions of the true time.

use std::time::Duration;

use holdfast::grant::Moment;
use holdfast::operator::world::Now;
use jiff::{SignedDuration, Timestamp};

/// Unix seconds at the start of a history.
pub const EPOCH: i64 = 1_800_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    uptime: Duration,
    offset: SignedDuration,
    rate: f64,
}

impl Clock {
    /// Up to an hour wrong. Any two differ in rate by less than the 0.1% that Holdfast allows for.
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let offset = [0, 0, rng.i64(-20_000..20_000), 3_600_000, -3_600_000][rng.usize(..5)];
        Self {
            uptime: Duration::from_secs(rng.u64(100..100_000)),
            offset: SignedDuration::from_millis(offset),
            rate: 1.0 + (rng.f64() - 0.5) * 0.0009,
        }
    }

    pub fn read(self, time: Duration) -> Now {
        let elapsed = time.mul_f64(self.rate);
        let start = Timestamp::from_second(EPOCH).unwrap() + self.offset;
        Now { moment: Moment::BOOT + self.uptime + elapsed, wall: start + elapsed }
    }

    /// The true time that passes from `time` until this clock shows `moment`.
    pub fn until(self, moment: Moment, time: Duration) -> Duration {
        let span = moment.since(self.read(time).moment).min(Duration::from_secs(1 << 20));
        span.div_f64(self.rate) + Duration::from_micros(1)
    }
}
