//! The four calls of the Request API, for a caller that is known.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::limits::{ITEMS, Kind, Limits, Usage};
use super::wire::{self, Reason, Refusal};
use super::{Caller, Directory, Policy, receipt};
use crate::grant::{Claim, Denial, Moment, Owner, Token, millis};
use crate::lease::{Ask, Confirmed, Key, Occupant, Outcome, Pace, Place, Record, Request, Store, Tenancy, Waiter};

const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A lock that has just been created is served once its lease is recorded.
const NEW_LOCK_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Service<D> {
    pub directory: Arc<D>,
    store: Store,
    limits: Mutex<Limits>,
}

/// What a request is about.
#[derive(Clone, Copy)]
struct Target<'a> {
    caller: &'a Caller,
    lock: &'a str,
    item: Option<&'a str>,
    max_hold: Option<Duration>,
}

fn bad(message: &str) -> Refusal {
    Reason::BadRequest.because(message)
}

fn lost() -> Refusal {
    Reason::Lost.because("this pod holds no such grant; stop the work and acquire again")
}

fn owner_of(caller: &Caller, id: &str) -> Result<Owner, Refusal> {
    Ok(Owner::joined(id.parse::<Owner>()?.as_str(), &caller.uid))
}

/// The scripts give the two least tokens a meaning of their own, and round those from 2^53.
fn token_of(number: u64) -> Result<Token, Refusal> {
    (2..1 << 53).contains(&number).then_some(Token(number)).ok_or_else(lost)
}

/// Why the resource allows this caller no new grant now.
fn barrier(policy: &Policy, caller: &Caller) -> Option<Denial> {
    let reserved =
        policy.handover.as_ref().and_then(|handover| handover.to.as_ref()).is_some_and(|to| *to != caller.uid);
    if policy.suspended { Some(Denial::Suspended) } else { reserved.then_some(Denial::Reserved) }
}

impl<D: Directory> Service<D> {
    pub fn new(directory: Arc<D>, store: Store) -> Self {
        Self { directory, store, limits: Mutex::default() }
    }

    fn usage<T>(&self, caller: &Caller, change: impl FnOnce(&mut Usage) -> T) -> T {
        change(self.limits.lock().of(&caller.uid, Moment::now()))
    }

    pub fn admit(&self, caller: &Caller, kind: Kind) -> Result<(), Refusal> {
        self.usage(caller, |usage| usage.admit(kind, Moment::now()))
    }

    fn policy(&self, target: Target<'_>) -> Result<Policy, Refusal> {
        let mut policy = self.directory.policy(target.caller, target.lock)?;
        if let Some(item) = target.item {
            (policy.key, policy.handover) = (policy.key.item(item)?, None);
        }
        policy.terms.max_hold = policy.terms.max_hold.into_iter().chain(target.max_hold).min();
        Ok(policy)
    }

    fn details(&self, target: Target<'_>, process: Option<&wire::Process>) -> Result<String, Refusal> {
        let is_name =
            |name: &str| name.len() <= 63 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !process.and_then(|process| process.container.as_deref()).is_none_or(is_name) {
            return Err(bad("process.container is not the name of a container"));
        }
        Ok(self.directory.details(target.caller, target.lock, process))
    }

    fn granted(
        &self,
        policy: &Policy,
        permit: u32,
        owner: &Owner,
        confirmed: Confirmed,
        received: Moment,
    ) -> wire::Granted {
        let receipt = receipt::issue(&self.directory.receipt_key(), &policy.key, permit, owner, confirmed.token());
        let grant = confirmed.grant(&policy.terms, receipt);
        // The caller sent its request before it was received here, so counting from then ends sooner.
        let valid_for = grant.valid_until.since(received);
        wire::Granted {
            owner: owner.parts().map_or("", |(id, _)| id).into(),
            fencing_token: grant.token.0,
            valid_for_ms: millis(valid_for - valid_for / 1000),
            lease_ms: millis(grant.lease),
            last: grant.last,
            receipt: grant.receipt,
        }
    }

    pub async fn acquire(
        &self,
        caller: &Caller,
        lock: &str,
        request: wire::Acquire,
        received: Moment,
    ) -> Result<wire::Granted, Refusal> {
        let wait = Duration::from_millis(request.wait_ms);
        if wait > LONGEST_WAIT {
            return Err(bad("waitMs is at most 600000; to wait longer, repeat the request with keepPlace"));
        }
        let owner = owner_of(caller, request.owner.as_deref().unwrap_or(Owner::random().as_str()))?;
        let max_hold = request.max_hold_ms.map(Duration::from_millis);
        Claim::check_terms(request.once.as_deref(), max_hold)?;
        let target = Target { caller, lock, item: request.item.as_deref(), max_hold };
        let details = self.details(target, request.process.as_ref())?;
        let mut changes = self.directory.changes(&caller.namespace);
        let first = loop {
            match self.policy(target) {
                Err(refusal) if refusal.reason == Reason::Unavailable => tokio::select! {
                    Ok(()) = changes.changed() => {}
                    () = (received + NEW_LOCK_PATIENCE).reached() => return Err(refusal),
                },
                policy => break policy?,
            }
        };
        if target.item.is_some() {
            self.make_room_for_an_item(caller).await?;
        }
        let mut presence = Presence::enter(self, caller, &first, &owner)?;
        let deadline =
            received + if request.keep_place { wait.min(wire::longest_round(first.terms.lease)) } else { wait };
        loop {
            let policy = self.policy(target)?;
            let denial = match barrier(&policy, caller) {
                Some(denial) => {
                    presence.leave_queue();
                    tokio::select! {
                        Ok(()) = changes.changed() => continue,
                        () = deadline.reached() => denial,
                    }
                }
                None => {
                    let place = Place { id: owner.clone(), patience: Duration::ZERO, priority: policy.priority };
                    let (details, once, announce) =
                        (details.as_str().into(), request.once.clone(), target.item.is_none());
                    let ask = Ask { owner: owner.clone(), details, terms: policy.terms, place, once, announce };
                    presence.queued = true;
                    match self.wait(target, &policy, ask, (deadline, request.keep_place), &mut changes).await? {
                        Waited::PolicyChanged => continue,
                        Waited::Denied(denial) => denial,
                        Waited::Granted(permit, confirmed) => {
                            presence.queued = false;
                            if target.item.is_some() {
                                self.usage(caller, |usage| usage.items.insert(policy.key.permit(permit)));
                            }
                            return Ok(self.granted(&policy, permit, &owner, confirmed, received));
                        }
                    }
                }
            };
            presence.queued = false;
            return Err(Refusal::denied(denial, policy.terms.lease));
        }
    }

    async fn wait(
        &self,
        target: Target<'_>,
        policy: &Policy,
        ask: Ask,
        (deadline, keep_place): (Moment, bool),
        changes: &mut tokio::sync::watch::Receiver<()>,
    ) -> Result<Waited, Refusal> {
        let pace = Pace::new(policy.terms.lease);
        let mut waiter = Waiter::new(&self.store, &policy.key, policy.permits, ask);
        'tries: loop {
            let last_try = Moment::now() >= deadline;
            let patience = if last_try && !keep_place {
                Duration::ZERO
            } else {
                pace.patience().min(deadline.remaining() + pace.poll())
            };
            let outcomes = match waiter.try_once(patience).await? {
                Ok((permit, confirmed)) => return Ok(Waited::Granted(permit, confirmed)),
                Err(outcomes) => outcomes,
            };
            if outcomes.contains(&Outcome::Done) {
                return Ok(Waited::Denied(Denial::AlreadyDone));
            }
            loop {
                if self.free_the_dead(&policy.key, &outcomes).await? {
                    continue 'tries;
                }
                let woken = last_try
                    || tokio::select! { () = waiter.pause(deadline) => true, Ok(()) = changes.changed() => false };
                if last_try || (keep_place && Moment::now() >= deadline) {
                    return Ok(Waited::Denied(outcomes[0].denial(Moment::now())));
                }
                if self.policy(target)? != *policy {
                    return Ok(Waited::PolicyChanged);
                }
                if woken {
                    continue 'tries;
                }
            }
        }
    }

    async fn free_the_dead(&self, key: &Key, outcomes: &[Outcome]) -> Result<bool, Refusal> {
        let mut any = false;
        for (outcome, permit) in outcomes.iter().zip(0..) {
            if let Outcome::Held { occupant: Occupant { record: Some(record), .. }, .. } = outcome
                && let Some(owner) = record.owner.clone().filter(|_| self.directory.is_dead(record))
            {
                self.store.call(&key.permit(permit), &Request::release(owner, record.token)).await?;
                any = true;
            }
        }
        Ok(any)
    }

    async fn make_room_for_an_item(&self, caller: &Caller) -> Result<(), Refusal> {
        let Some(sample) = self.usage(caller, |usage| usage.items_to_check(Moment::now())) else { return Ok(()) };
        let looks = sample.iter().map(|key| self.store.call(key, &Request::LOOK));
        let mut room = false;
        for (key, outcome) in sample.iter().zip(futures::future::try_join_all(looks).await?) {
            // An item that was left taken has no owner, and still counts.
            let is_callers = |record: &Record| {
                record.owner.as_ref().is_none_or(|owner| owner.parts().is_some_and(|(_, uid)| uid == caller.uid))
            };
            if !matches!(&outcome, Outcome::Held { occupant, .. } if occupant.record.as_ref().is_some_and(is_callers)) {
                self.usage(caller, |usage| usage.items.remove(key));
                room = true;
            }
        }
        if room {
            self.usage(caller, Usage::found_room);
        }
        room.then_some(()).ok_or_else(|| Reason::TooMany.because(format!("this pod holds {ITEMS} items; release some")))
    }

    /// The permits that a grant may be of, and whether its receipt proves it.
    fn permits(
        &self,
        policy: &Policy,
        receipt: Option<&str>,
        owner: &Owner,
        token: Token,
    ) -> (std::ops::Range<u32>, bool) {
        match receipt.and_then(|text| receipt::verify(&self.directory.receipt_key(), text, &policy.key, owner, token)) {
            Some(permit) => (permit..permit + 1, true),
            None => (0..policy.permits, false),
        }
    }

    pub async fn renew(
        &self,
        caller: &Caller,
        lock: &str,
        request: wire::Renew,
        received: Moment,
    ) -> Result<wire::Granted, Refusal> {
        let target = Target {
            caller,
            lock,
            item: request.item.as_deref(),
            max_hold: request.max_hold_ms.map(Duration::from_millis),
        };
        let policy = self.policy(target)?;
        let (owner, token) = (owner_of(caller, &request.owner)?, token_of(request.fencing_token)?);
        let withheld =
            |why: &str| Reason::Withheld.because(format!("{why}; stop by the end of the grant, and release"));
        if policy.handover.as_ref().is_some_and(|handover| handover.from == token) {
            return Err(withheld("the lock is being handed over"));
        }
        let details = self.details(target, request.process.as_ref())?;
        let (permits, proven) = self.permits(&policy, request.receipt.as_deref(), &owner, token);
        for permit in permits {
            let (key, take_back_as) = (&policy.key.permit(permit), proven.then_some(details.as_str()));
            match self
                .store
                .renew(&Tenancy { key, owner: &owner, token, terms: policy.terms, take_back_as }, request.holds)
                .await?
            {
                Outcome::Granted(confirmed) => return Ok(self.granted(&policy, permit, &owner, confirmed, received)),
                Outcome::Withheld => return Err(withheld("the longest hold is reached")),
                _ => {}
            }
        }
        Err(lost())
    }

    pub async fn release(&self, caller: &Caller, lock: &str, request: wire::Release) -> Result<wire::Freed, Refusal> {
        let target = Target { caller, lock, item: request.item.as_deref(), max_hold: None };
        let (policy, owner) = (self.policy(target)?, owner_of(caller, &request.owner)?);
        Claim::check_terms(request.once.as_deref(), None)?;
        let keep_for = Duration::from_millis(request.keep_for_ms);
        if keep_for > Claim::LONGEST_REST {
            return Err(bad("keepForMs is at most 604800000, a week"));
        }
        let Some(token) = request.fencing_token.map(token_of).transpose()? else {
            for permit in 0..policy.permits {
                self.store.call(&policy.key.permit(permit), &Request::abandon(owner.clone())).await?;
            }
            return Ok(wire::Freed {});
        };
        let details = self.details(target, None)?;
        let (permits, proven) = self.permits(&policy, request.receipt.as_deref(), &owner, token);
        for permit in permits {
            let (key, take_back_as) = (&policy.key.permit(permit), proven.then_some(details.as_str()));
            let tenancy = Tenancy { key, owner: &owner, token, terms: policy.terms, take_back_as };
            if self.store.release(&tenancy, request.once.as_deref(), keep_for).await? {
                if target.item.is_some() && keep_for.is_zero() {
                    self.usage(caller, |usage| usage.items.remove(key));
                }
                return Ok(wire::Freed {});
            }
        }
        Err(lost())
    }

    pub async fn state(&self, caller: &Caller, lock: &str, item: Option<&str>) -> Result<wire::State, Refusal> {
        let policy = self.policy(Target { caller, lock, item, max_hold: None })?;
        let mut state = wire::State { holders: Vec::new(), waiting: 0 };
        for permit in 0..policy.permits {
            let outcome = self.store.call(&policy.key.permit(permit), &Request::LOOK).await?;
            state.holders.extend(outcome.holder(Moment::now()).map(Into::into));
            state.waiting = state.waiting.max(outcome.waiters());
        }
        Ok(state)
    }
}

enum Waited {
    Granted(u32, Confirmed),
    Denied(Denial),
    PolicyChanged,
}

/// An acquire that is under way. If its connection closes, it leaves the queue. It never releases: a copy of the
/// request may have reached another replica, whose grant the caller is using.
struct Presence<'a, D: Directory> {
    service: &'a Service<D>,
    caller: &'a Caller,
    policy: &'a Policy,
    owner: &'a Owner,
    queued: bool,
}

impl<'a, D: Directory> Presence<'a, D> {
    fn enter(
        service: &'a Service<D>,
        caller: &'a Caller,
        policy: &'a Policy,
        owner: &'a Owner,
    ) -> Result<Self, Refusal> {
        service.usage(caller, Usage::start_waiting)?;
        service.directory.waiting(1);
        Ok(Self { service, caller, policy, owner, queued: false })
    }

    fn leave_queue(&mut self) {
        if std::mem::take(&mut self.queued) {
            let (store, key, permits) = (self.service.store.clone(), self.policy.key.clone(), self.policy.permits);
            let request = Request::leave_queue(self.owner.clone());
            tokio::spawn(async move {
                for permit in 0..permits {
                    _ = store.call(&key.permit(permit), &request).await;
                }
            });
        }
    }
}

impl<D: Directory> Drop for Presence<'_, D> {
    fn drop(&mut self) {
        self.leave_queue();
        self.service.usage(self.caller, Usage::stop_waiting);
        self.service.directory.waiting(-1);
    }
}
