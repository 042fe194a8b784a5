use std::time::Duration;

use super::Moment;

/// A rate limit: one event for each `spacing`, and `burst` at once after a quiet time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    paid_until: Moment,
}

impl Bucket {
    /// When the next event is allowed.
    pub fn free_at(self, spacing: Duration, burst: u32) -> Moment {
        self.paid_until - spacing * (burst - 1)
    }

    /// Counts an event.
    pub fn take(&mut self, spacing: Duration, now: Moment) {
        self.paid_until = self.paid_until.max(now) + spacing;
    }
}
