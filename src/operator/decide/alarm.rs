use crate::grant::Moment;

/// Collects the earliest deadline that a decision looked at and found still to come.
#[derive(Debug)]
pub struct Alarm {
    pub now: Moment,
    pub next: Moment,
}

impl Alarm {
    pub fn new(now: Moment) -> Self {
        Self { now, next: Moment::NEVER }
    }

    pub fn is_due(&mut self, deadline: Moment) -> bool {
        if self.now < deadline {
            self.next = self.next.min(deadline);
        }
        self.now >= deadline
    }
}
