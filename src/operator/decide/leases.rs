//! The next thing to ask of Redis for one lock: look, release, renew or acquire, in that order.

use std::cmp::Reverse;
use std::time::Duration;

use super::alarm::Alarm;
use super::scene::{Offer, Scene, time_until};
use super::seat::{Call, Seat, Tenure};
use crate::grant::{Bucket, Moment, Owner, Token};
use crate::lease::{Ask, Pace, Place, Request, Terms};
use crate::operator::world::{Lock, Pod};
use crate::resource::Reason;

/// In case a message is lost.
const IDLE_LOOK: Duration = Duration::from_secs(60);
/// So that a release and the next grant are seen as one change.
const SETTLE: Duration = Duration::from_millis(20);
const LOOK_SPACING: Duration = Duration::from_millis(200);
/// A busy Request lock shows a new holder this often, after a burst.
pub const CHANGE_SPACING: Duration = Duration::from_secs(5);
const CHANGE_BURST: u32 = 6;
/// A Request lock's `expiresAt` is refreshed this long before it would pass.
pub const EXPIRY_LEAD: Duration = Duration::from_secs(2);
/// Below this, `expiresAt` of a Request lock would need too many writes to stay true.
pub const SHORTEST_SHOWN_LEASE: Duration = Duration::from_secs(30);
const LONGEST_RENEWAL_GAP: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Leases {
    pub seats: Vec<Seat>,
    /// Pods whose grants were left to run out, and when: they go last.
    pub passed_over: Vec<(Box<str>, Moment)>,
    /// The generation in which `spec.holder` used up its longest hold.
    pub spent: Option<i64>,
    pub rung_at: Moment,
    pub changes: Bucket,
}

pub fn place(lock: &Lock) -> Owner {
    Owner::joined("queue", &lock.uid)
}

impl Leases {
    pub fn tenures(&self) -> impl Iterator<Item = &Tenure> {
        self.seats.iter().filter_map(|seat| seat.tenure.as_ref())
    }

    pub fn doubt(&mut self) {
        self.seats.iter_mut().for_each(|seat| seat.known = false);
    }

    /// Redis has told who holds each permit, and may be believed.
    pub fn are_certain(&self) -> bool {
        self.seats.iter().all(|seat| seat.known && seat.opens.is_none())
    }

    /// Needs no word from Redis.
    pub fn expire(&mut self, alarm: &mut Alarm, now: Moment) {
        for seat in &mut self.seats {
            if seat.tenure.as_ref().is_some_and(|tenure| alarm.is_due(tenure.gone_by)) {
                seat.end_tenure(now);
                seat.known = false;
            }
            if seat.occupant.take_if(|occupant| alarm.is_due(occupant.gone_by)).is_some() {
                seat.known = false;
            }
        }
    }

    /// `held_off`: a grant that Redis does not know of may be in force.
    pub fn next(&mut self, scene: Scene<'_>, held_off: bool, alarm: &mut Alarm) -> Option<Call> {
        let call = |seat: usize, (request, offer)| Call {
            key: scene.plan.key.permit(seat as u32),
            request,
            seat,
            offer,
            decided: scene.now.moment,
        };
        let seats = 0..self.seats.len();
        if let Some(index) = seats.clone().find(|index| self.needs_look(&self.seats[*index], scene, alarm)) {
            return Some(call(index, (Request::Inspect { recovery_wait: scene.plan.terms.recovery_wait }, None)));
        }
        for index in seats.clone() {
            if let Some(request) = release(&self.seats[index], scene) {
                return Some(call(index, (request, None)));
            }
            if let Some(step) = self.renew(index, scene, alarm) {
                return Some(call(index, step));
            }
        }
        let vacant = |seat: &Seat| seat.tenure.is_none() && seat.opens.is_none();
        let open = self.seats.iter().any(vacant) && !held_off && !scene.lock.is_suspended();
        let offer = open.then(|| self.best_offer(scene)).flatten();
        for (index, seat) in self.seats.iter().enumerate() {
            let offer = offer.as_ref().filter(|_| vacant(seat));
            if let Some(offer) = offer.filter(|_| alarm.is_due(seat.ask_at)) {
                let patience = Pace::new(scene.plan.terms.lease).patience();
                return Some(call(index, (acquire(offer, patience, scene), Some(offer.clone()))));
            }
            if offer.is_none() && seat.in_queue {
                return Some(call(index, (Request::leave_queue(place(scene.lock)), None)));
            }
        }
        None
    }

    fn needs_look(&self, seat: &Seat, scene: Scene<'_>, alarm: &mut Alarm) -> bool {
        let mut at = seat.opens.unwrap_or(Moment::NEVER);
        if scene.is_request() || seat.occupant.is_some() {
            at = at.min(seat.looked + IDLE_LOOK);
        }
        if let Some(occupant) = seat.occupant.as_ref().filter(|_| scene.is_request()) {
            let early = occupant.gone_by - EXPIRY_LEAD;
            if scene.plan.terms.lease >= SHORTEST_SHOWN_LEASE && seat.looked < early {
                at = at.min(early);
            }
        }
        if seat.rung && scene.is_request() {
            let quiet = self.changes.free_at(CHANGE_SPACING, CHANGE_BURST);
            at = at.min(quiet.max(self.rung_at + SETTLE).max(seat.looked + LOOK_SPACING));
        } else if seat.rung {
            at = at.min(seat.looked + SETTLE);
        }
        !seat.known || alarm.is_due(at)
    }

    fn renew(&mut self, index: usize, scene: Scene<'_>, alarm: &mut Alarm) -> Option<(Request, Option<Offer>)> {
        let standing = self.standing(self.seats[index].tenure.as_ref()?, scene);
        let tenure = self.seats[index].tenure.as_mut()?;
        tenure.unrenewed = standing.as_ref().err().copied();
        let offer = standing.ok()??;
        let unbroken =
            scene.now.moment < tenure.safe_until && (tenure.expiry().is_some() || is_in_force(tenure, scene));
        let due = match tenure.renewed {
            None => true,
            Some((None, at)) => alarm.is_due(at + (offer.ttl / 3).min(LONGEST_RENEWAL_GAP)),
            Some((beat, _)) => beat.map(|it| it.stamp) != offer.beat.map(|it| it.stamp),
        };
        let (owner, token) = (offer.claimant.owner(scene.lock), tenure.token);
        let terms = Terms { lease: offer.ttl, ..scene.plan.terms };
        let request = match unbroken {
            true if tenure.forgotten => {
                Request::TakeBack { owner, token, terms, holds: None, details: scene.details(&offer.claimant) }
            }
            true if due => Request::Renew { owner, token, terms, holds: None },
            // A lease that is older than a loss of data gets a new token this way. So would one that has just ended,
            // which must not start the longest hold anew.
            false if due && !tenure.capped && !scene.lock.is_suspended() => acquire(&offer, Duration::ZERO, scene),
            _ => return None,
        };
        Some((request, Some(offer)))
    }

    /// What the holder may be offered, if its clock has been heard from; or why it may not keep the lock.
    fn standing(&self, tenure: &Tenure, scene: Scene<'_>) -> Result<Option<Offer>, &'static str> {
        if scene.is_named() {
            return Ok(scene.offer_by_name());
        }
        let pod = scene.pod(&tenure.claimant).ok_or("was deleted with no proof that it has stopped")?;
        let has_relief = || self.standbys(scene).any(|other| !scene.is_crash_looping(other));
        let reasons = [
            (!scene.lock.selects(pod), "no longer matches the selector"),
            (scene.is_handed_over(tenure.token), "is handing the lock over"),
            (self.tenures().any(|it| it.claimant == tenure.claimant && it.token > tenure.token), "has another permit"),
            (!pod.is_eligible(scene.lock.spec.eligibility) && !pod.is_draining(scene.now.moment), "is not eligible"),
            (scene.is_crash_looping(pod) && has_relief(), "keeps crashing"),
            (!is_delivered(tenure, pod, scene.name), "has not received its grant"),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map_or(Ok(scene.offer_to(pod)), |(_, why)| Err(why))
    }

    /// The candidates that hold no permit.
    pub fn standbys<'a>(&'a self, scene: Scene<'a>) -> impl Iterator<Item = &'a Pod> {
        scene.candidates().map(|pod| &**pod).filter(|pod| self.tenures().all(|it| it.claimant.uid != pod.uid))
    }

    fn best_offer(&self, scene: Scene<'_>) -> Option<Offer> {
        if scene.is_named() {
            return scene.offer_by_name().filter(|_| !self.is_spent(scene));
        }
        let best = self.standbys(scene).max_by_key(|pod| {
            let passed_over = self.passed_over.iter().rfind(|(uid, _)| *uid == pod.uid).map(|(_, when)| *when);
            let (is_heir, is_steady) = (scene.heir() == Some(&*pod.uid), !scene.is_crash_looping(pod));
            (is_heir, is_steady, Reverse(passed_over), pod.rank())
        });
        scene.offer_to(best?)
    }

    /// Whether `spec.holder` has had its longest hold. The status remembers that for other reconcilers.
    pub fn is_spent(&self, scene: Scene<'_>) -> bool {
        let Scene { lock, now, .. } = scene;
        let Some(limit) = scene.plan.terms.max_hold.filter(|_| scene.is_named()) else { return false };
        let held_for =
            |token: Token| Duration::try_from(now.wall.duration_since(token.issued_at())).unwrap_or_default();
        let recorded = lock.status.state() == Reason::MaxHoldReached.to_string()
            || lock.status.holder.token().is_some_and(|token| limit <= held_for(token));
        self.spent == Some(lock.generation) || (recorded && lock.status.observed_generation == lock.generation)
    }
}

fn acquire(offer: &Offer, patience: Duration, scene: Scene<'_>) -> Request {
    Request::Acquire(Ask {
        owner: offer.claimant.owner(scene.lock),
        details: scene.details(&offer.claimant).into(),
        terms: Terms { lease: offer.ttl, ..scene.plan.terms },
        place: Place { id: place(scene.lock), patience, priority: 0 },
        once: None,
        announce: true,
    })
}

/// A lease ends early only on proof that its holder has stopped.
fn release(seat: &Seat, scene: Scene<'_>) -> Option<Request> {
    if let Some(tenure) = seat.tenure.as_ref().filter(|tenure| scene.is_finished(&tenure.claimant)) {
        return Some(Request::release(tenure.claimant.owner(scene.lock), tenure.token));
    }
    let record =
        seat.occupant.as_ref()?.record.as_ref().filter(|it| seat.opens.is_none() && scene.world.is_dead(it))?;
    Some(Request::release(record.owner.clone()?, record.token))
}

/// An adopted lease counts as delivered, unless the pod has been told of a later one and so will never hear of it.
pub fn is_delivered(tenure: &Tenure, pod: &Pod, lock: &str) -> bool {
    match (tenure.expiry(), pod.note(lock)) {
        (Some(expiry), note) => note.is_some_and(|it| it.token == tenure.token && it.expiry >= expiry),
        (None, note) => note.is_none_or(|it| it.token <= tenure.token),
    }
}

/// Whether the claimant has been told of this grant, and that has not ended.
fn is_in_force(tenure: &Tenure, scene: Scene<'_>) -> bool {
    if scene.is_named() {
        return scene.lock.status.holder.token() == Some(tenure.token);
    }
    scene.pod(&tenure.claimant).is_some_and(|pod| {
        let note = pod.note(scene.name).filter(|note| note.token == tenure.token);
        note.is_some_and(|note| !time_until(note.expiry, scene.world, pod, scene.now).is_zero())
    })
}
