//! One lock amid its pods, at one moment: who may have it, and who may keep it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::grant::{Moment, Owner, Token};
use crate::lease::Record;
use crate::operator::world::{Beat, Lock, Namespace, Now, Plan, Pod, Pulse, Tenant, World};
use crate::resource::Mode;

/// Anything shorter would be over before the kubelet had mounted it.
const SHORTEST_GRANT: Duration = Duration::from_millis(1500);

/// A pod, or for `spec.holder` that name with the lock's own UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claimant {
    pub name: Arc<str>,
    pub uid: Box<str>,
}

impl Claimant {
    pub fn pod(pod: &Pod) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone() }
    }

    /// Every reconciler derives the same owner, so one can carry on where another stopped.
    pub fn owner(&self, lock: &Lock) -> Owner {
        Owner::joined(&format!("elect:{}", lock.uid), &self.uid)
    }

    /// Whom the operator elected through this very resource, if the lease is such a one.
    pub fn of(record: &Record, lock: &Lock) -> Option<Self> {
        let claimant = match (&lock.spec.holder, Tenant::of(record)) {
            (Some(name), _) => Self { name: name.as_str().into(), uid: lock.uid.as_str().into() },
            (None, tenant) => Self { name: tenant?.pod.into(), uid: tenant?.uid.into() },
        };
        (record.owner.as_ref() == Some(&claimant.owner(lock))).then_some(claimant)
    }
}

/// A lease that a claimant may be given now.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub claimant: Claimant,
    /// The claimant's clock. A lock that is held by existing has none.
    pub beat: Option<Beat>,
    pub ttl: Duration,
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub world: &'a World,
    pub namespace: &'a Namespace,
    pub name: &'a str,
    pub lock: &'a Lock,
    pub plan: &'a Plan,
    pub now: Now,
}

impl<'a> Scene<'a> {
    pub fn is_request(self) -> bool {
        self.lock.spec.mode == Mode::Request
    }

    pub fn is_named(self) -> bool {
        self.lock.spec.holder.is_some()
    }

    pub fn pod(self, claimant: &Claimant) -> Option<&'a Arc<Pod>> {
        self.namespace.same_pod(&claimant.name, &claimant.uid)
    }

    pub fn selected(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.namespace.members(self.name).filter(move |pod| self.lock.selects(pod))
    }

    pub fn eligible(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.selected().filter(move |pod| pod.is_eligible(self.lock.spec.eligibility))
    }

    /// The eligible pods whose nodes are known to be alive.
    pub fn candidates(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.eligible().filter(move |pod| !self.is_request() && self.ttl_on(self.world.beat(&pod.node)).is_some())
    }

    fn ttl_on(self, beat: Option<Beat>) -> Option<Duration> {
        let beat = beat.filter(|beat| self.now.moment < beat.fresh_until())?;
        Some(beat.time_to_live(self.plan.terms.lease, self.now.moment)).filter(|ttl| *ttl >= SHORTEST_GRANT)
    }

    pub fn offer_to(self, pod: &Pod) -> Option<Offer> {
        let beat = self.world.beat(&pod.node);
        Some(Offer { claimant: Claimant::pod(pod), beat, ttl: self.ttl_on(beat)? })
    }

    pub fn offer_by_name(self) -> Option<Offer> {
        let claimant = Claimant { name: self.lock.spec.holder.as_deref()?.into(), uid: self.lock.uid.as_str().into() };
        match self.lock.pulse {
            Pulse::Existence => Some(Offer { claimant, beat: None, ttl: self.plan.terms.lease }),
            Pulse::Heartbeat(beat) => Some(Offer { claimant, beat: Some(beat), ttl: self.ttl_on(Some(beat))? }),
            Pulse::Finished | Pulse::Unreadable => None,
        }
    }

    pub fn is_crash_looping(self, pod: &Pod) -> bool {
        pod.is_crash_looping(clock_of(self.world, pod, self.now).as_second())
    }

    pub fn is_handed_over(self, token: Token) -> bool {
        self.lock.handover.as_ref().is_some_and(|(wish, _)| wish.from == token)
    }

    /// The UID of the pod that a hand-over is to reach.
    pub fn heir(self) -> Option<&'a str> {
        self.lock.handover.as_ref()?.0.to.as_ref().map(|(_, uid)| uid.as_str())
    }

    /// Proof that the claimant has stopped for good.
    pub fn is_finished(self, claimant: &Claimant) -> bool {
        if self.is_named() {
            return self.lock.pulse == Pulse::Finished;
        }
        self.pod(claimant).or(self.namespace.former_pod(&claimant.uid)).is_some_and(|pod| pod.is_dead())
    }

    /// The pod of this cluster that has a lease through a resource of this name, present or former.
    pub fn tenant(self, record: &Record) -> Option<Claimant> {
        let here = (&*self.world.rules.cluster, &*self.namespace.name, self.name);
        let tenant = Tenant::of(record).filter(|it| (it.cluster, it.namespace, it.lock) == here)?;
        Some(Claimant { name: tenant.pod.into(), uid: tenant.uid.into() })
    }

    /// What is stored with the claimant's lease.
    pub fn details(self, Claimant { name, uid }: &Claimant) -> String {
        let (cluster, namespace, lock) = (&*self.world.rules.cluster, &*self.namespace.name, self.name);
        if self.is_named() {
            return format!("holder {name} of lock {namespace}/{lock} of cluster {cluster}");
        }
        Tenant { cluster, namespace, lock, pod: name, uid, process: None }.to_string()
    }
}

/// The best guess at what the pod's clock shows.
pub fn clock_of(world: &World, pod: &Pod, now: Now) -> Timestamp {
    world.beat(&pod.node).map_or(now.wall, |beat| beat.guess(now))
}

/// By the best guess, how long until the pod's clock shows `second`.
pub fn time_until(second: i64, world: &World, pod: &Pod, now: Now) -> Duration {
    let end = Timestamp::from_second(second).unwrap_or_default();
    end.duration_since(clock_of(world, pod, now)).try_into().unwrap_or_default()
}

/// When the pod's clock has certainly shown `second`. Without a heartbeat, only the guess is left.
pub fn certainly_past(second: i64, world: &World, pod: &Pod, now: Now) -> Moment {
    let guess = || now.moment + time_until(second, world, pod, now);
    world.beat(&pod.node).map_or_else(guess, |beat| beat.passes(second))
}
