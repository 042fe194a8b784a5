//! The state of a lock in words: who holds it, or why nobody does and what to do about it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::leases::{EXPIRY_LEAD, Leases, SHORTEST_SHOWN_LEASE, is_delivered};
use super::marks::{Bearer, Marks};
use super::scene::{Claimant, Scene};
use super::seat::Tenure;
use super::strays::Strays;
use crate::grant::{Moment, Token};
use crate::lease::Occupant;
use crate::operator::world::Pulse;
use crate::resource::{Holding, Reason, SHORTEST_ELECT_LEASE, Verdict};

#[derive(Clone, Debug)]
pub struct Picture {
    pub holdings: Vec<Holding>,
    pub held: Verdict,
    pub ready: Verdict,
    pub waiting: usize,
    pub next_grant: Option<Moment>,
}

impl Picture {
    /// Of a lock that cannot be served.
    pub fn of_fault(verdict: Verdict) -> Self {
        Self { holdings: Vec::new(), held: verdict.clone(), ready: verdict, waiting: 0, next_grant: None }
    }
}

pub fn whole_second(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or_default())
}

fn holding(claimant: &Claimant, token: Token, expiry: Option<i64>) -> Holding {
    Holding {
        holder_identity: Some(claimant.name.to_string()),
        holder_uid: Some(claimant.uid.to_string()),
        fencing_token: token.0.try_into().ok(),
        acquired_at: Some(whole_second(token.issued_at())),
        expires_at: expiry.and_then(|second| Timestamp::from_second(second).ok()).map(Time),
    }
}

#[derive(Clone, Copy)]
pub struct Painter<'a> {
    pub scene: Scene<'a>,
    pub leases: &'a Leases,
    pub strays: &'a Strays,
    pub marks: &'a Marks,
    /// Why calls to Redis fail.
    pub fault: Option<&'a str>,
}

/// The holders of a Request lock.
fn requesters<'a>(leases: &'a Leases, scene: Scene<'a>) -> impl Iterator<Item = (Claimant, Token, Moment)> + 'a {
    let occupants = leases.seats.iter().filter_map(move |seat| seat.occupant.as_ref().filter(|_| scene.is_request()));
    occupants.filter_map(move |Occupant { record, gone_by }| {
        record.as_ref().and_then(|record| Some((scene.tenant(record)?, record.token, *gone_by)))
    })
}

/// The pods that are to have the label, and in Elect mode a grant.
pub fn bearers(leases: &Leases, scene: Scene<'_>) -> Vec<Bearer> {
    let elected = leases.tenures().filter_map(|tenure| {
        let superseded = leases.tenures().any(|other| other.claimant == tenure.claimant && other.token > tenure.token);
        let pod = scene.pod(&tenure.claimant).filter(|_| !superseded)?;
        let grant = tenure.expiry().map(|expiry| (tenure.token, expiry));
        (grant.is_some() || pod.note(scene.name).is_some()).then(|| Bearer { claimant: tenure.claimant.clone(), grant })
    });
    let mut bearers: Vec<_> = elected.collect();
    for (claimant, ..) in requesters(leases, scene) {
        if bearers.iter().all(|bearer| bearer.claimant != claimant) {
            bearers.push(Bearer { claimant, grant: None });
        }
    }
    bearers
}

impl Painter<'_> {
    pub fn paint(self) -> Picture {
        let Self { scene, leases, .. } = self;
        let elected = leases.tenures().filter_map(|tenure| self.elected(tenure));
        let requested = requesters(leases, scene).map(|(claimant, token, end)| self.requested(&claimant, token, end));
        let holdings: Vec<_> = elected.chain(requested).collect();
        let trouble = self.trouble();
        let (held, next_grant) =
            if holdings.is_empty() { self.vacancy(trouble.clone()) } else { self.tenancy(&holdings) };
        let waiting = match scene.is_request() {
            true => leases.seats.iter().map(|seat| seat.waiters as usize).max().unwrap_or_default(),
            false => leases.standbys(scene).count(),
        };
        let ready = trouble.or_else(|| (held.reason == Reason::RedisRecovering).then(|| held.clone()));
        let ready = ready.unwrap_or_else(|| Reason::Serving.because("The operator serves this lock."));
        Picture { holdings, held, ready, waiting, next_grant }
    }

    /// The expiry that the status shows for this grant.
    fn shown_expiry(self, token: Token) -> Option<i64> {
        let shown = self.scene.lock.status.holdings().find(|holding| holding.token() == Some(token))?;
        shown.expires_at.as_ref().map(|time| time.0.as_second())
    }

    fn elected(self, tenure: &Tenure) -> Option<Holding> {
        let Scene { lock, plan, name, .. } = self.scene;
        let expiry = if self.scene.is_named() {
            let shown = self.shown_expiry(tenure.token);
            if tenure.expiry().is_none() && lock.status.holder.token() != Some(tenure.token) {
                return None;
            }
            let stays_true = lock.pulse != Pulse::Existence || plan.terms.lease >= SHORTEST_ELECT_LEASE;
            tenure.expiry().max(shown).filter(|_| stays_true)
        } else {
            Some(self.scene.pod(&tenure.claimant)?.note(name).filter(|note| note.token == tenure.token)?.expiry)
        };
        Some(holding(&tenure.claimant, tenure.token, expiry))
    }

    fn requested(self, claimant: &Claimant, token: Token, gone_by: Moment) -> Holding {
        let Scene { now, plan, .. } = self.scene;
        let soon = now.wall_at(now.moment + EXPIRY_LEAD + Duration::from_secs(1)).as_second();
        let expiry = self.shown_expiry(token).filter(|shown| *shown > soon).unwrap_or(now.wall_at(gone_by).as_second());
        holding(claimant, token, (plan.terms.lease >= SHORTEST_SHOWN_LEASE).then_some(expiry))
    }

    /// What keeps the operator from serving the lock.
    fn trouble(self) -> Option<Verdict> {
        if let Some(fault) = self.fault {
            let message = format!("Nothing is granted or renewed: {fault}. Run `holdfast doctor`.");
            return Some(Reason::RedisUnreachable.because(message));
        }
        self.leases.tenures().find_map(|tenure| {
            let pod = self.scene.pod(&tenure.claimant).filter(|pod| !is_delivered(tenure, pod, self.scene.name))?;
            let refusal = self.marks.refusal(&tenure.claimant)?;
            Some(Reason::GrantNotDelivered.because(format!(
                "The grant could not be written to pod {}: {refusal}. Allow the operator to patch pods.",
                pod.name
            )))
        })
    }

    fn tenancy(self, holdings: &[Holding]) -> (Verdict, Option<Moment>) {
        let names: Vec<_> = holdings.iter().map(Holding::name).collect();
        let mut message = format!("Held by {}.", names.join(", "));
        let mut next_grant: Option<Moment> = None;
        for tenure in self.leases.tenures() {
            if let Some(why) = tenure.unrenewed.or(tenure.capped.then_some("has reached maxHoldDuration")) {
                message += &format!(" {} {why}, so its grant is not renewed.", tenure.claimant.name);
                next_grant = Some(tenure.gone_by.min(next_grant.unwrap_or(Moment::NEVER)));
            }
        }
        (Reason::Granted.because(message), next_grant)
    }

    fn vacancy(self, trouble: Option<Verdict>) -> (Verdict, Option<Moment>) {
        let Self { scene, leases, .. } = self;
        if let Some(verdict) = trouble {
            return (verdict, None);
        }
        if let Some(opens) = leases.seats.iter().filter_map(|seat| seat.opens).min() {
            let message = "Redis is new or may have lost its data, so nothing is granted until every earlier grant has \
                           ended. This passes by itself.";
            return (Reason::RedisRecovering.because(message), Some(opens));
        }
        let occupant = leases.seats.iter().find_map(|seat| seat.occupant.as_ref());
        let predecessor = (leases.tenures().next().map(|tenure| (tenure.claimant.clone(), tenure.gone_by)))
            .or_else(|| self.strays.last().map(|stray| (stray.claimant.clone(), stray.until)))
            .or_else(|| occupant.and_then(|it| Some((scene.tenant(it.record.as_ref()?)?, it.gone_by))));
        if let Some((Claimant { name, .. }, until)) = predecessor {
            let message =
                format!("{name} may still be working, so its grant must run out first. This passes by itself.");
            return (Reason::WaitingForExpiry.because(message), Some(until));
        }
        let verdict = if leases.is_spent(scene) {
            Reason::MaxHoldReached
                .because("maxHoldDuration has passed. Delete the lock, or change its spec to hold again.")
        } else if let Some(occupant) = occupant {
            let identity = occupant.holder(scene.now.moment).identity;
            Reason::HeldElsewhere.because(format!("Held by {identity}. It is granted here once that holder lets go."))
        } else if scene.lock.is_suspended() {
            Reason::Suspended.because("Nothing is granted while spec.suspend is true. Remove it to resume.")
        } else if leases.seats.iter().any(|seat| seat.in_queue) {
            Reason::HeldElsewhere.because("An earlier waiter has the next turn. It is granted here after that.")
        } else {
            idleness(scene)
        };
        (verdict, None)
    }
}

/// Why a lock that is free has no taker.
fn idleness(scene: Scene<'_>) -> Verdict {
    if scene.is_named() {
        Reason::Idle.because("The holder has finished, or its heartbeat has stopped. Delete the lock.")
    } else if scene.selected().next().is_none() {
        Reason::NoMatchingPods
            .because("No pod of this namespace matches the selector. Compare it with the pods' labels.")
    } else if scene.is_request() {
        Reason::Idle.because("No pod has asked for the lock. A pod asks with `holdfast run`.")
    } else if let Some(pod) = scene.eligible().next() {
        Reason::NodeHeartbeatStale.because(format!(
            "No eligible pod is on a node with a recent heartbeat. Check the kubelet of {}.",
            pod.node
        ))
    } else {
        Reason::NoReadyCandidates.because(
            "Pods match, but none is eligible. Check their readiness; if they are ready only while they hold the lock, \
             set eligibility: Running.",
        )
    }
}
