//! All decisions about one lock. No I/O and no clock: the operator and the simulation drive the same code.
//!
//! Redis comes first, then the pods, then the status: a grant is extended before its holder is told.

mod alarm;
mod leases;
mod marks;
mod picture;
mod report;
mod scene;
mod seat;
mod strays;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use alarm::Alarm;
use leases::{CHANGE_SPACING, Leases};
use marks::{Backoff, Marks};
pub use marks::{Mark, Note};
use picture::{Painter, Picture};
use report::Reports;
pub use report::{Event, Report};
use scene::{Claimant, Scene, certainly_past};
pub use seat::Call;
use seat::{End, Seat};
use strays::Strays;

use super::world::{Id, Lock, Namespace, Now, Plan, Pod, Pulse, World};
use crate::grant::{Error, Lease, Moment, Result, Token};
use crate::lease::{Key, Outcome, Request};
use crate::resource::{Mode, Reason};

const SLOWEST_REDIS_RETRY: Duration = Duration::from_secs(1);
/// One failed call is no outage.
const FAILURES_TO_REPORT: u32 = 2;
const PASSED_OVER_FOR: Duration = Duration::from_secs(600);
/// How long a lock that is free waits for the pod that it was handed to.
const HEIR_PATIENCE: Duration = Duration::from_secs(10);

/// What to do next. The machine is told how it went, and asked again.
#[derive(Clone, Debug)]
pub enum Step {
    Redis(Box<Call>),
    Mark(Mark),
    Report(Box<Report>),
    /// Remove the hand-over annotation from this version of the lock.
    CloseHandover(Arc<Lock>),
    /// Nothing, until then or until something changes.
    Wait(Moment),
    /// The lock is gone and has left nothing behind.
    Done,
}

/// For logs, metrics and Events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Granted { holder: Arc<str>, token: Token },
    Renewed,
    Lapsed { holder: Arc<str>, token: Token },
    Event(Event),
}

#[derive(Debug, Default)]
pub struct Machine {
    /// The resource as last seen, its last valid plan, and since when it has been served so.
    served: Option<(Arc<Lock>, Plan, Moment)>,
    leases: Leases,
    strays: Strays,
    marks: Marks,
    reports: Reports,
    fault: Option<(Error, Backoff)>,
    /// The grant that is being handed over, and when it was found to have ended.
    handover: Option<(Token, Moment)>,
    closing: Backoff,
    pub notices: Vec<Notice>,
}

impl Machine {
    pub fn next(&mut self, world: &World, id: &Id, now: Now) -> Step {
        let Some(namespace) = world.namespace(&id.namespace) else { return Step::Done };
        let (name, lock, alarm) = (&*id.name, namespace.lock(&id.name), &mut Alarm::new(now.moment));
        let plan = lock.map(|lock| world.plan(namespace, name, lock, now.moment));
        let is_same = |(old, old_plan, _): &(Arc<Lock>, Plan, Moment)| {
            lock.is_some_and(|lock| lock.uid == old.uid) && !matches!(&plan, Some(Ok(plan)) if plan.key != old_plan.key)
        };
        if self.served.as_ref().is_some_and(|served| !is_same(served)) {
            if let Some(call) = self.farewell(namespace, now.moment) {
                return Step::Redis(call.into());
            }
            *self = Self { notices: std::mem::take(&mut self.notices), ..Self::default() };
        }
        self.leases.expire(alarm, now.moment);
        self.collect_ended(now.moment);

        let step = match (lock, plan) {
            (Some(lock), Some(Ok(plan))) => {
                let since = self.served.as_ref().map_or(now.moment, |(.., since)| *since);
                self.served = Some((lock.clone(), plan.clone(), since));
                self.leases.seats.resize_with(lock.permits() as usize, Seat::default);
                self.leases.seats.shrink_to_fit();
                self.serve(Scene { world, namespace, name, lock, plan: &plan, now }, since, alarm)
            }
            // That takes a moment, and is not worth a word in the status.
            (_, Some(Err(verdict))) if verdict.reason == Reason::LeaseNotRecorded && world.keeps_ledger() => None,
            (lock, plan) => {
                self.leases.doubt();
                let mark = self.marks.next((namespace, name), &[], |pod| grant_over(pod, name, world, now), alarm);
                mark.map(Step::Mark).or_else(|| {
                    let picture = Picture::of_fault(plan?.err()?);
                    self.reports.next(lock?, &picture, now, alarm).map(|report| Step::Report(report.into()))
                })
            }
        };
        step.unwrap_or(if lock.is_none() && alarm.next == Moment::NEVER { Step::Done } else { Step::Wait(alarm.next) })
    }

    fn serve(&mut self, scene: Scene<'_>, since: Moment, alarm: &mut Alarm) -> Option<Step> {
        if self.strays.search(&self.leases, scene, alarm) {
            self.leases.doubt();
        }
        if self.fault.as_ref().is_none_or(|(_, backoff)| alarm.is_due(backoff.retry_at))
            && let Some(call) = self.leases.next(scene, self.strays.last().is_some(), alarm)
        {
            return Some(Step::Redis(call.into()));
        }

        let (leases, certain) = (&self.leases, self.leases.are_certain());
        let keep_until = |pod: &Pod| match pod.note(scene.name) {
            Some(note) if self.strays.over.contains(&note.token) => Moment::BOOT,
            Some(note) if certain && !strays::is_backed(&Claimant::pod(pod), note.token, leases, scene) => Moment::BOOT,
            // The pod may be working on a lease that this reconciler has not been able to see.
            None if scene.is_request() && !certain => since + scene.plan.terms.recovery_wait.span,
            _ => grant_over(pod, scene.name, scene.world, scene.now),
        };
        let bearers = picture::bearers(leases, scene);
        if let Some(mark) = self.marks.next((scene.namespace, scene.name), &bearers, keep_until, alarm) {
            return Some(Step::Mark(mark));
        }

        let fault = match &self.fault {
            Some((_, backoff)) if backoff.failures < FAILURES_TO_REPORT => return None,
            fault => fault.as_ref().map(|(error, _)| error.to_string()),
        };
        let picture =
            Painter { scene, leases, strays: &self.strays, marks: &self.marks, fault: fault.as_deref() }.paint();
        let closes = self.is_handover_done(scene, &picture, alarm) && alarm.is_due(self.closing.retry_at);
        let report = self.reports.next(scene.lock, &picture, scene.now, alarm).map(|it| Step::Report(it.into()));
        report.or_else(|| self.served.as_ref().filter(|_| closes).map(|(lock, ..)| Step::CloseHandover(lock.clone())))
    }

    /// Deleting a `spec.holder` lock is its holder's release, unless that holder runs on by its own clock.
    fn farewell(&mut self, namespace: &Namespace, now: Moment) -> Option<Call> {
        let (lock, plan, _) = self.served.as_ref()?;
        let deleted = namespace.former_lock(&lock.uid).filter(|_| lock.spec.holder.is_some())?;
        let tenure = self.leases.tenures().next().filter(|_| self.fault.is_none())?;
        let request = Request::release(tenure.claimant.owner(lock), tenure.token);
        let is_gone = namespace.locks().all(|(_, present)| present.uid != lock.uid);
        (is_gone && matches!(deleted.pulse, Pulse::Existence | Pulse::Finished)).then(|| Call {
            key: plan.key.clone(),
            request,
            seat: 0,
            offer: None,
            decided: now,
        })
    }

    fn collect_ended(&mut self, now: Moment) {
        let Leases { seats, passed_over, spent, .. } = &mut self.leases;
        passed_over.retain(|(_, when)| now < *when + PASSED_OVER_FOR);
        for (tenure, end) in seats.iter_mut().flat_map(|seat| seat.ended.drain(..)) {
            if end != End::Vanished {
                self.strays.over.push(tenure.token);
            }
            if end == End::Released {
                self.reports.released.push(tenure.token);
                continue;
            }
            if tenure.capped || tenure.unrenewed.is_some() {
                passed_over.retain(|(uid, _)| *uid != tenure.claimant.uid);
                passed_over.push((tenure.claimant.uid.clone(), now));
            }
            if tenure.capped {
                *spent = self.served.as_ref().map(|(lock, ..)| lock.generation);
            } else if self.handover.is_none_or(|(token, _)| token != tenure.token) {
                self.notices.push(Notice::Lapsed { holder: tenure.claimant.name, token: tenure.token });
            }
        }
    }

    fn is_handover_done(&mut self, scene: Scene<'_>, picture: &Picture, alarm: &mut Alarm) -> bool {
        let Some((wish, _)) = &scene.lock.handover else {
            (self.handover, self.closing) = (None, Backoff::default());
            return false;
        };
        if self.handover.is_none_or(|(token, _)| token != wish.from) {
            let heir = wish.to.as_ref().map_or("another pod", |(name, _)| name);
            let note = format!("The grant with token {} is no longer renewed, in favour of {heir}", wish.from);
            self.notices.push(Notice::Event(Event::normal("HandoverRequested", note)));
            self.handover = Some((wish.from, Moment::NEVER));
        }
        let goes_on = self.leases.tenures().any(|tenure| tenure.token == wish.from)
            || picture.holdings.iter().any(|holding| holding.token() == Some(wish.from));
        let Some((_, ended)) = self.handover.as_mut().filter(|_| !goes_on && self.leases.are_certain()) else {
            return false;
        };
        *ended = scene.now.moment.min(*ended);
        let Some(heir) = scene.heir() else { return true };
        picture.holdings.iter().any(|holding| holding.holder_uid.as_deref() == Some(heir))
            || !scene.selected().any(|pod| *pod.uid == *heir && !pod.terminating)
            || alarm.is_due(*ended + HEIR_PATIENCE)
    }

    pub fn redis_replied(&mut self, call: &Call, reply: Result<Outcome>, now: Now) {
        let (Some((lock, ..)), Some(seat)) = (&self.served, self.leases.seats.get_mut(call.seat)) else { return };
        let outcome = match reply {
            Ok(outcome) => outcome,
            Err(error) => {
                // The call may have taken effect.
                seat.known = false;
                let (first, backoff) = self.fault.get_or_insert_with(|| (error.clone(), Backoff::default()));
                // One outage keeps one wording, or each try would rewrite the status.
                if std::mem::discriminant(first) != std::mem::discriminant(&error) {
                    *first = error;
                }
                return backoff.fail(SLOWEST_REDIS_RETRY, now.moment);
            }
        };
        self.fault = None;
        let occupant = |seat: &Seat| seat.occupant.as_ref().and_then(|it| it.record.as_ref()).map(|it| it.token);
        let (before, granted) = (occupant(seat), matches!(outcome, Outcome::Granted(_)));
        let (tenure_before, was_rung) = (seat.tenure.as_ref().map(|tenure| tenure.token), seat.rung);
        seat.absorb(call, outcome, lock, now);
        if let Some(tenure) = seat.tenure.as_ref().filter(|_| granted) {
            let (holder, token) = (tenure.claimant.name.clone(), tenure.token);
            self.notices.push(if tenure_before == Some(token) {
                Notice::Renewed
            } else {
                Notice::Granted { holder, token }
            });
        }
        if was_rung && occupant(seat) != before {
            self.leases.changes.take(CHANGE_SPACING / lock.permits(), now.moment);
        }
    }

    pub fn mark_failed(&mut self, mark: &Mark, why: String, now: Moment) {
        self.marks.failed(&mark.pod, why, now);
    }

    pub fn reported(&mut self, report: &Report, now: Moment) {
        self.reports.written(report, now);
        self.notices.extend(report.events.iter().cloned().map(Notice::Event));
    }

    pub fn report_failed(&mut self, now: Moment) {
        self.reports.failed(now);
    }

    pub fn closing_tried(&mut self, now: Moment) {
        self.closing.fail(HEIR_PATIENCE, now);
    }

    pub fn reaches_redis(&self) -> bool {
        self.fault.is_none()
    }

    /// Redis went away, came back, or may have forgotten.
    pub fn doubt(&mut self) {
        self.leases.doubt();
    }

    /// A message from Redis told of a new holder or waiter.
    pub fn ring(&mut self, now: Moment) {
        if !self.leases.seats.iter().any(|seat| seat.rung) {
            self.leases.rung_at = now;
        }
        self.leases.seats.iter_mut().for_each(|seat| seat.rung |= seat.tenure.is_none());
    }

    /// The keys whose messages matter.
    pub fn keys_to_hear(&self) -> Vec<Key> {
        let Some((lock, plan, _)) = &self.served else { return Vec::new() };
        let is_request = lock.spec.mode == Mode::Request;
        let matters = |(seat, _): &(&Seat, u32)| is_request || seat.occupant.is_some() || seat.in_queue;
        self.leases.seats.iter().zip(0..).filter(matters).map(|(_, index)| plan.key.permit(index)).collect()
    }
}

/// When a pod's marks may come off without shortening a grant.
fn grant_over(pod: &Pod, lock: &str, world: &World, now: Now) -> Moment {
    let end = pod.note(lock).filter(|_| !pod.is_dead()).map(|note| certainly_past(note.expiry, world, pod, now));
    // No grant is that long, so this one is made up.
    end.filter(|end| *end < now.moment + Lease::LONGEST * 2).unwrap_or(Moment::BOOT)
}
