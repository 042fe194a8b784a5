//! Answers the Request API's questions about pods and locks, from the world.

use std::sync::Arc;

use tokio::sync::watch;

use super::replica::Replica;
use super::world::{Namespace, POD_MEMORY, Plan, Pod, Tenant, World};
use crate::gateway::wire::{Process, Reason, Refusal};
use crate::gateway::{Caller, Directory, Handover, Policy};
use crate::grant::Moment;
use crate::lease::Record;
use crate::resource::Reason::LeaseNotRecorded;
use crate::resource::{Mode, Verdict};

/// The hand-over's target goes ahead of every pod's priority.
const HEIR_PRIORITY: i8 = 100;

fn gone(Caller { pod, .. }: &Caller) -> Refusal {
    Reason::Unauthenticated
        .because(format!("the pod {pod} that this token was issued to no longer exists, or has ended"))
}

/// `None` if this replica has not heard of the pod.
fn find<'a>(world: &'a World, caller: &Caller) -> Option<Result<(&'a Namespace, &'a Pod), Refusal>> {
    let namespace = world.namespace(&caller.namespace)?;
    match namespace.same_pod(&caller.pod, &caller.uid) {
        Some(pod) if !pod.is_dead() => Some(Ok((namespace, pod))),
        found => found.or(namespace.former_pod(&caller.uid)).map(|_| Err(gone(caller))),
    }
}

impl Directory for Replica {
    async fn authenticate(&self, token: &str) -> Result<Arc<Caller>, Refusal> {
        let verified = self.tokens.verify(token).await?;
        let namespace = &verified.caller.namespace;
        if !self.scopes().any(|scope| scope.is_none_or(|name| name == namespace)) {
            return Err(Reason::Forbidden.because(format!("this operator does not serve the namespace {namespace}")));
        }
        match find(&self.world(), &verified.caller) {
            Some(found) => found.map(|_| verified.caller),
            None if jiff::Timestamp::now().as_second() - verified.issued > POD_MEMORY.as_secs() as i64 => {
                Err(gone(&verified.caller))
            }
            None => Err(Reason::Unavailable.because("this replica has not seen the pod yet; try again")),
        }
    }

    fn policy(&self, caller: &Caller, name: &str) -> Result<Policy, Refusal> {
        let world = self.world();
        let (namespace, pod) = find(&world, caller).ok_or_else(|| gone(caller))??;
        let lock = namespace.lock(name).ok_or_else(|| {
            Reason::NotFound
                .because(format!("the namespace {} has no DistributedLock {name:?}; create it", namespace.name))
        })?;
        if lock.spec.mode != Mode::Request {
            return Err(Reason::Forbidden.because(format!("{name} is an Elect lock; create it with mode: Request")));
        }
        if !lock.selects(pod) {
            return Err(Reason::Forbidden.because(format!("the selector of {name} does not match pod {}", pod.name)));
        }
        let plan = world.plan(namespace, name, lock, Moment::now());
        let Plan { key, terms } = plan.map_err(|Verdict { reason, message }| {
            let refusal = if reason == LeaseNotRecorded { Reason::Unavailable } else { Reason::Forbidden };
            refusal.because(format!("{reason}: {message}"))
        })?;
        let handover = lock.handover.as_ref().map(|(wish, _)| {
            let can_take_it =
                |(name, uid): &&(String, String)| namespace.same_pod(name, uid).is_some_and(|it| !it.terminating);
            Handover { from: wish.from, to: wish.to.as_ref().filter(can_take_it).map(|(_, uid)| uid.clone()) }
        });
        let is_heir = handover.as_ref().is_some_and(|handover| handover.to.as_ref() == Some(&caller.uid));
        let priority = if is_heir { HEIR_PRIORITY } else { pod.priority };
        Ok(Policy { key, permits: lock.permits(), terms, suspended: lock.is_suspended(), priority, handover })
    }

    fn details(&self, Caller { namespace, pod, uid }: &Caller, lock: &str, process: Option<&Process>) -> String {
        let process = process.map(|process| (process.container.as_deref(), process.started_at_ms));
        Tenant { cluster: &self.world().rules.cluster, namespace, lock, pod, uid, process }.to_string()
    }

    fn is_dead(&self, holder: &Record) -> bool {
        self.world().is_dead(holder)
    }

    fn changes(&self, namespace: &str) -> watch::Receiver<()> {
        self.listen(namespace)
    }

    fn receipt_key(&self) -> ring::hmac::Key {
        self.state.borrow().receipt_key.clone()
    }

    fn answered(&self, verb: &'static str, status: u16) {
        self.metrics.answered(verb, status);
    }

    fn waiting(&self, change: i64) {
        self.metrics.waiters.inc_by(change);
    }
}
