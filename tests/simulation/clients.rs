//! Processes that renew their own grants with the real watchdog: in a pod in Request mode, or straight on Redis.

use std::time::Duration;

use holdfast::grant::{Moment, Owner, Result};
use holdfast::lease::{Ask, Key, Outcome, Pace, Place, RecoveryWait, Request, Tenancy, Terms};
use holdfast::lock::{Cadence, Watchdog};
use holdfast::operator::world::{Plan, Tenant};

use crate::api::NAMESPACE;
use crate::checker::{Party, Stint};
use crate::clock::Clock;
use crate::replica::CLUSTER;
use crate::sim::{LOCK, SHARED_KEY, SHARED_WAIT, Sim};

const RETRY: Duration = Duration::from_secs(1);

pub struct Client {
    /// Its pod, and which run of the container it is.
    home: Option<(usize, u32)>,
    clock: Clock,
    details: String,
    owner: Owner,
    watchdog: Option<Watchdog>,
}

impl Sim {
    pub fn start_client(&mut self, pod: Option<usize>) {
        let (index, mut clock, mut details) = (self.clients.len(), Clock::random(&mut self.rng), "a process".into());
        if let Some(worker) = pod.map(|index| &self.workers[index]) {
            clock = self.nodes[worker.node].clock;
            let process = Some((Some("main"), clock.read(self.time).wall.as_millisecond().unsigned_abs()));
            let (pod, uid) = (&*worker.name, &*worker.uid);
            details = Tenant { cluster: CLUSTER, namespace: NAMESPACE, lock: LOCK, pod, uid, process }.to_string();
        }
        let (home, owner) = (pod.map(|index| (index, self.workers[index].restarts)), self.new_owner(index));
        self.clients.push(Client { home, clock, details, owner, watchdog: None });
        self.acquire(index);
    }

    pub fn working_clients(&self) -> impl Iterator<Item = Stint> {
        self.clients.iter().enumerate().filter_map(|(index, client)| {
            let watchdog = client.watchdog.as_ref().filter(|it| self.lives(index) && it.is_held(self.moment(index)))?;
            Some((Party::Client(index), watchdog.grant().token))
        })
    }

    fn new_owner(&mut self, index: usize) -> Owner {
        Owner::joined(&self.rng.u32(..).to_string(), &format!("c{index}"))
    }

    fn lives(&self, index: usize) -> bool {
        self.clients[index].home.is_none_or(|(pod, run)| self.workers[pod].restarts == run)
    }

    fn moment(&self, index: usize) -> Moment {
        self.clients[index].clock.read(self.time).moment
    }

    /// With the replica that serves it. `None` while it reaches none that knows the lock.
    fn plan_for(&mut self, index: usize) -> Option<(Option<usize>, Plan)> {
        let Some((pod, _)) = self.clients[index].home else {
            let terms = Terms {
                lease: Duration::from_secs(10),
                max_hold: None,
                recovery_wait: RecoveryWait::fixed(SHARED_WAIT),
            };
            return Some((None, Plan { key: Key::new(SHARED_KEY).unwrap().with_shared_counter(), terms }));
        };
        let plan = |index: usize| Some((Some(index), self.replicas[index].plan(self.time)?));
        let plans: Vec<_> = (0..self.replicas.len()).filter_map(plan).collect();
        self.rng.choice(plans).filter(|_| self.is_online(self.workers[pod].node))
    }

    fn call(
        &mut self,
        (index, via): (usize, Option<usize>),
        key: &Key,
        request: Request,
        then: impl FnOnce(&mut Self, Result<Outcome>) + 'static,
    ) {
        self.call_redis((format!("c{index}"), self.clients[index].clock, via), (key.clone(), request), then);
    }

    fn acquire(&mut self, index: usize) {
        if !self.lives(index) {
            return;
        }
        let Some((via, Plan { key, terms })) = self.plan_for(index) else {
            return self.after(RETRY, move |sim| sim.acquire(index));
        };
        let (Client { owner, details, clock, .. }, pace) = (&self.clients[index], Pace::new(terms.lease));
        let (clock, place) = (*clock, Place { id: owner.clone(), patience: pace.patience(), priority: 0 });
        let ask =
            Ask { owner: owner.clone(), details: details.as_str().into(), terms, place, once: None, announce: false };
        self.call((index, via), &key, Request::Acquire(ask), move |sim, reply| {
            let now = sim.moment(index);
            if let Ok(Outcome::Granted(confirmed)) = reply {
                let grant = confirmed.grant(&terms, String::new());
                sim.clients[index].watchdog = Some(Watchdog::new(grant, Cadence::default(), now));
                let done = now + sim.span(0..40_000);
                return sim.keep(index, done);
            }
            let next = reply.map_or(now + RETRY, |outcome| pace.next_try(&outcome, now));
            sim.after(clock.until(next, sim.time), move |sim| sim.acquire(index));
        });
    }

    /// Renews until the work is `done` or the grant is lost.
    fn keep(&mut self, index: usize, done: Moment) {
        let (plan, now, Client { owner, details, clock, watchdog, .. }) =
            (self.plan_for(index), self.moment(index), &self.clients[index]);
        let Some(watchdog) = watchdog.as_ref().filter(|_| self.lives(index)) else { return };
        if now < watchdog.next_renewal().min(done) {
            return self
                .after(clock.until(watchdog.next_renewal().min(done), self.time), move |sim| sim.keep(index, done));
        }
        let Some((via, Plan { key, terms })) = plan else { return self.after(RETRY, move |sim| sim.keep(index, done)) };
        let token = watchdog.grant().token;
        if now >= done || !watchdog.is_held(now) {
            let release = Request::release(owner.clone(), token);
            (self.clients[index].watchdog, self.clients[index].owner) = (None, self.new_owner(index));
            return self.call((index, via), &key, release, move |sim, _| sim.acquire(index));
        }
        let tenancy = Tenancy { key: &key, owner, token, terms, take_back_as: Some(details) };
        let (renewal, take_back) = (tenancy.renewal(None), tenancy.take_back(None));
        let answered = move |sim: &mut Self, reply: Result<Outcome>| {
            let (now, renewal) = (sim.moment(index), reply.map(|outcome| outcome.renewal(&terms, String::new())));
            sim.clients[index].watchdog.as_mut().unwrap().answered(renewal, now);
            sim.keep(index, done);
        };
        self.call((index, via), &key.clone(), renewal, move |sim, reply| match (reply, take_back) {
            (Ok(Outcome::Absent { .. }), Some(request)) => sim.call((index, via), &key, request, answered),
            (reply, _) => answered(sim, reply),
        });
    }
}
