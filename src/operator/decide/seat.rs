//! What is known of one Redis key: a lock, or one of its permits.

use std::time::Duration;

use super::scene::{Claimant, Offer};
use crate::grant::{Moment, Token};
use crate::lease::{Confirmed, Key, Occupant, Outcome, Pace, Request};
use crate::operator::world::{Beat, Lock, Now};

/// A lease that the operator keeps for a claimant.
#[derive(Clone, Debug)]
pub struct Tenure {
    pub claimant: Claimant,
    pub token: Token,
    /// Until then, nobody else can be granted the lock, even if Redis forgets.
    pub safe_until: Moment,
    pub gone_by: Moment,
    /// What may be published, by the claimant's clock. Only a confirmed lease sets it; an adopted one has none.
    expiry: Option<i64>,
    /// The heartbeat and the moment of the last renewal.
    pub renewed: Option<(Option<Beat>, Moment)>,
    /// Redis has lost the lease, and it must be taken back.
    pub forgotten: bool,
    /// It has reached the longest hold.
    pub capped: bool,
    /// Why it gets no more renewals, in words that follow the claimant's name.
    pub unrenewed: Option<&'static str>,
}

impl Tenure {
    fn new(claimant: Claimant, token: Token) -> Self {
        let (safe_until, gone_by) = (Moment::BOOT, Moment::BOOT);
        let (expiry, renewed, unrenewed) = (None, None, None);
        Self { claimant, token, safe_until, gone_by, expiry, renewed, forgotten: false, capped: false, unrenewed }
    }

    pub fn expiry(&self) -> Option<i64> {
        self.expiry
    }

    fn confirm(&mut self, confirmed: Confirmed, offer: &Offer, call: &Call, now: Now) {
        let valid_until = confirmed.valid_until();
        let expiry = offer.beat.map_or_else(|| now.wall_at(valid_until).as_second(), |beat| beat.expiry(valid_until));
        // Redis may have forgotten an earlier and longer lease, so only this one is vouched for.
        self.expiry = Some(expiry);
        self.safe_until = self.safe_until.max(valid_until);
        self.gone_by = self.gone_by.max(confirmed.gone_by());
        self.renewed = Some((offer.beat, call.decided));
        self.forgotten = false;
        self.capped = confirmed.is_short_of(offer.ttl);
    }
}

/// A request to Redis, with what it was made for.
#[derive(Clone, Debug)]
pub struct Call {
    pub key: Key,
    pub request: Request,
    pub(super) seat: usize,
    pub(super) offer: Option<Offer>,
    pub(super) decided: Moment,
}

#[derive(Debug, Default)]
pub struct Seat {
    /// A reply has told who is here, and nothing has cast doubt on it since.
    pub known: bool,
    pub tenure: Option<Tenure>,
    /// A holder that the operator does not renew.
    pub occupant: Option<Occupant>,
    /// While Redis recovers: when that ends.
    pub opens: Option<Moment>,
    pub waiters: u32,
    pub looked: Moment,
    /// A message has told of a change since then.
    pub rung: bool,
    pub ask_at: Moment,
    pub in_queue: bool,
    /// Tenures that have ended, for the machine to collect.
    pub ended: Vec<(Tenure, End)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Released,
    RanOut,
    /// Redis no longer has it, though what the claimant was told may still be in force.
    Vanished,
}

impl Seat {
    pub fn end_tenure(&mut self, now: Moment) {
        if let Some(tenure) = self.tenure.take() {
            let end = if now >= tenure.safe_until { End::RanOut } else { End::Vanished };
            self.ended.push((tenure, end));
        }
    }

    /// The tenure of this grant, which ends any other.
    fn tenure_of(&mut self, claimant: &Claimant, token: Token, now: Moment) -> &mut Tenure {
        if self.tenure.as_ref().is_some_and(|tenure| tenure.token != token) {
            self.end_tenure(now);
        }
        self.occupant = None;
        self.tenure.get_or_insert_with(|| Tenure::new(claimant.clone(), token))
    }

    pub fn absorb(&mut self, call: &Call, outcome: Outcome, lock: &Lock, now: Now) {
        let late = self.tenure.as_ref().is_none_or(|tenure| now.moment >= tenure.safe_until);
        match (&call.request, outcome, &call.offer) {
            (request @ Request::Release { owner, .. }, ..) if *request == Request::leave_queue(owner.clone()) => {
                self.in_queue = false;
            }
            (Request::Release { .. }, ..) => {
                self.ended.extend(self.tenure.take().map(|tenure| (tenure, End::Released)));
                (self.occupant, self.known) = (None, false);
            }
            // Another may have been granted the lock in between, and Redis have forgotten that too.
            (Request::Renew { .. } | Request::TakeBack { .. }, ..) if late => self.lose(now.moment),
            (request, Outcome::Granted(confirmed), Some(offer)) => {
                self.tenure_of(&offer.claimant, confirmed.token(), now.moment).confirm(confirmed, offer, call, now);
                self.in_queue &= !matches!(request, Request::Acquire(_));
            }
            (Request::Renew { .. }, outcome, Some(offer)) => {
                let Some(tenure) = &mut self.tenure else { return };
                if outcome == Outcome::Withheld {
                    (tenure.capped, tenure.renewed) = (true, Some((offer.beat, call.decided)));
                } else {
                    tenure.forgotten = true;
                }
            }
            (Request::TakeBack { .. }, ..) => self.lose(now.moment),
            (Request::Acquire(ask), outcome, offer) => {
                self.in_queue = !ask.place.patience.is_zero();
                let ask_at = Pace::new(ask.terms.lease).next_try(&outcome, now.moment);
                self.see(outcome, call, ask.terms.recovery_wait.span, lock, now.moment);
                self.ask_at = ask_at;
                if let (Some(tenure), Some(offer)) = (&mut self.tenure, offer) {
                    tenure.renewed = (tenure.claimant == offer.claimant).then_some((offer.beat, call.decided));
                }
            }
            (Request::Inspect { recovery_wait }, outcome, _) => {
                self.see(outcome, call, recovery_wait.span, lock, now.moment);
                if self.occupant.is_none() {
                    self.ask_at = Moment::BOOT;
                }
            }
            (Request::Renew { .. }, ..) => self.known = false,
        }
    }

    fn lose(&mut self, now: Moment) {
        self.end_tenure(now);
        self.known = false;
    }

    fn see(&mut self, outcome: Outcome, call: &Call, recovery_wait: Duration, lock: &Lock, now: Moment) {
        (self.known, self.rung, self.looked, self.waiters, self.opens) = (true, false, now, outcome.waiters(), None);
        match outcome {
            // What a Redis shows while it recovers may be out of date, so none of it is adopted.
            Outcome::Recovering { opens, record, .. } => {
                self.opens = Some(opens);
                if let Some(tenure) = &mut self.tenure {
                    tenure.forgotten = record.is_none_or(|record| record.token != tenure.token);
                } else if record.is_some() {
                    self.occupant = Some(Occupant { record, gone_by: now + lock.lease() });
                }
            }
            Outcome::Held { occupant, .. } => {
                let own = occupant.record.as_ref().and_then(|it| Some((Claimant::of(it, lock)?, it.token)));
                if let Some((claimant, token)) = own {
                    let left = occupant.gone_by.since(now).min(recovery_wait);
                    let tenure = self.tenure_of(&claimant, token, now);
                    tenure.safe_until = tenure.safe_until.max(call.decided + crate::lease::less_drift(left));
                    (tenure.gone_by, tenure.forgotten) = (occupant.gone_by, false);
                } else {
                    self.end_tenure(now);
                    self.occupant = Some(occupant);
                }
            }
            _ => {
                self.end_tenure(now);
                self.occupant = None;
            }
        }
    }
}
