//! When to renew a grant, and when it is over. No I/O: the caller brings the time.

use std::time::Duration;

use crate::grant::{Grant, Moment, Renewal, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Reasons to renew more often than every third of the lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cadence {
    /// At least this often.
    pub renew_every: Option<Duration>,
    /// Well before only this much of the grant is left.
    pub margin: Duration,
}

/// Follows one grant from its start to its end.
#[derive(Clone, Debug)]
pub struct Watchdog {
    grant: Grant,
    cadence: Cadence,
    next_renewal: Moment,
    lost: bool,
}

impl Watchdog {
    /// Starts on a grant that has just arrived.
    pub fn new(grant: Grant, cadence: Cadence, now: Moment) -> Self {
        let mut watchdog = Self { grant, cadence, next_renewal: now, lost: false };
        watchdog.schedule(now);
        watchdog
    }

    /// The grant as last confirmed.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// When the grant ends, unless it is extended first.
    pub fn valid_until(&self) -> Moment {
        if self.lost { Moment::BOOT } else { self.grant.valid_until }
    }

    /// Once false, false for good.
    pub fn is_held(&self, now: Moment) -> bool {
        now < self.valid_until()
    }

    /// When to send the next renewal.
    pub fn next_renewal(&self) -> Moment {
        self.next_renewal
    }

    /// Takes the answer to a renewal.
    pub fn answered(&mut self, answer: Result<Renewal>, now: Moment) {
        // Another may have held the lock since the grant ran out, so a late answer revives nothing.
        if !self.is_held(now) {
            return self.end();
        }
        match answer {
            Ok(Renewal::Extended(grant)) => {
                self.grant = Grant { valid_until: grant.valid_until.max(self.grant.valid_until), ..grant };
                self.schedule(now);
            }
            Ok(Renewal::Lost) => self.end(),
            Ok(Renewal::Withheld) => self.next_renewal = now + self.interval() / 2,
            Err(_) => self.next_renewal = now + (self.interval() / 10).min(Duration::from_millis(250)),
        }
    }

    /// Ends the grant now.
    pub fn end(&mut self) {
        self.lost = true;
    }

    fn interval(&self) -> Duration {
        let lease = self.grant.lease;
        let before_margin = (lease.saturating_sub(self.cadence.margin) / 2).max(lease / 10);
        (lease / 3).min(before_margin).min(self.cadence.renew_every.unwrap_or(lease)).max(SHORTEST_INTERVAL)
    }

    fn schedule(&mut self, now: Moment) {
        // A slow reply has used up part of the lease. A last grant is still renewed, to be taken back after a loss.
        let began = if self.grant.last { now } else { now.min(self.grant.valid_until - self.grant.lease) };
        self.next_renewal = (began + self.interval()).max(now + SHORTEST_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grant::{Error, Token};

    fn at(seconds: u64) -> Moment {
        Moment::BOOT + Duration::from_secs(100 + seconds)
    }

    fn grant_until(seconds: u64) -> Grant {
        let lease = Duration::from_secs(30);
        Grant { token: Token(7), valid_until: at(seconds), lease, last: false, receipt: String::new() }
    }

    #[test]
    fn it_renews_a_third_of_the_lease_after_the_request_was_sent() {
        assert_eq!(Watchdog::new(grant_until(30), Cadence::default(), at(2)).next_renewal(), at(10));
    }

    #[test]
    fn an_error_is_retried_soon_and_costs_nothing() {
        let mut watchdog = Watchdog::new(grant_until(30), Cadence::default(), at(0));
        watchdog.answered(Err(Error::Unavailable("down".into())), at(10));
        assert!(watchdog.next_renewal() < at(11));
        assert_eq!(watchdog.valid_until(), at(30));
    }

    #[test]
    fn a_renewal_that_arrives_after_the_end_revives_nothing() {
        let mut watchdog = Watchdog::new(grant_until(30), Cadence::default(), at(0));
        watchdog.answered(Ok(Renewal::Extended(grant_until(59))), at(30));
        assert!(!watchdog.is_held(at(31)));
    }

    #[test]
    fn a_shorter_renewal_does_not_shorten_the_grant() {
        let mut watchdog = Watchdog::new(grant_until(30), Cadence::default(), at(0));
        watchdog.answered(Ok(Renewal::Extended(grant_until(15))), at(10));
        assert_eq!(watchdog.valid_until(), at(30));
    }
}
