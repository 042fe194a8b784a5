//! Operator replicas. Both reconcile at once, each from its own watches, and carry out what `Machine` decides.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast::lease::{Key, Markers};
use holdfast::operator::decide::{Machine, Step};
use holdfast::operator::world::{Id, Now, Plan, Rules, Source, World};
use holdfast::resource::HANDOVER;
use serde_json::{Value, json};

use crate::api::{Kind, NAMESPACE, Object};
use crate::clock::Clock;
use crate::ledger::Bookkeeper;
use crate::sim::{LOCK, SHARED_WAIT, Sim};

pub const CLUSTER: &str = "east";

#[derive(Default)]
struct Actor {
    machine: Machine,
    busy: bool,
    /// Passed on before the next step, and so after the reply to a call that is under way.
    doubted: bool,
    /// Tells the latest timer from earlier ones.
    turn: u64,
}

/// One process, from its start to its crash.
pub struct Replica {
    pub alive: bool,
    pub world: World,
    /// By kind: no event arrives before then.
    pub watches: [Duration; 3],
    pub markers: Markers,
    pub bookkeeper: Bookkeeper,
    pub clock: Clock,
    actors: BTreeMap<Id, Actor>,
}

pub fn id(name: &str) -> Id {
    Id { namespace: NAMESPACE.into(), name: name.into() }
}

impl Replica {
    fn put(&mut self, name: &str, object: Object, source: Source, now: Now) -> Vec<Id> {
        match object {
            Object::Pod(pod) => self.world.put_pod(&NAMESPACE.into(), *pod, source, now.moment),
            Object::Lock(lock) => self.world.put_lock(*lock, source, now),
            Object::Heartbeat(stamp) => self.world.set_beat(&name.into(), Some(stamp), now),
        }
    }

    fn remove(&mut self, kind: Kind, name: &str, now: Now) -> Vec<Id> {
        match kind {
            Kind::Pod => self.world.set_pod(&id(name), None, now.moment),
            _ => self.world.set_lock(&id(name), None, now.moment),
        }
    }

    fn version(&self, kind: Kind, name: &str) -> Option<&str> {
        let namespace = self.world.namespace(NAMESPACE)?;
        Some(if kind == Kind::Pod { &namespace.pod(name)?.version } else { &namespace.lock(name)?.version })
    }

    /// What it would serve a Request for the lock with.
    pub fn plan(&self, time: Duration) -> Option<Plan> {
        let namespace = self.world.namespace(NAMESPACE).filter(|_| self.alive)?;
        self.world.plan(namespace, LOCK, namespace.lock(LOCK)?, self.clock.read(time).moment).ok()
    }
}

/// How a write went.
enum Written {
    Yes,
    Outdated,
    Failed,
}

/// One lock's task in one replica.
#[derive(Clone)]
struct Task(usize, Id);

impl Sim {
    pub fn start_replicas(&mut self) {
        (0..self.rng.u8(1..=2)).for_each(|_| self.start_replica());
    }

    pub fn start_replica(&mut self) {
        if !self.api_is_up() {
            return self.after(Duration::from_secs(1), Self::start_replica);
        }
        let allowed_keys = vec!["*=shared/".parse().unwrap()];
        let world = World::new(Rules { cluster: CLUSTER.into(), allowed_keys, recovery_wait: SHARED_WAIT });
        let (index, clock) = (self.replicas.len(), Clock::random(&mut self.rng));
        let (markers, bookkeeper, actors) = (Markers::new(false), Bookkeeper::default(), BTreeMap::new());
        let mut replica = Replica { alive: true, world, watches: [self.time; 3], markers, bookkeeper, clock, actors };
        for ((_, name), (_, object)) in &self.api.objects {
            replica.put(name, object.clone(), Source::List, clock.read(self.time));
        }
        let ids = replica.world.lock_ids();
        self.replicas.push(replica);
        self.say(|_| format!("r{index} starts"));
        self.wake(index, ids);
    }

    /// As the replica's probe of Redis does when that has changed.
    pub fn doubt(&mut self, index: usize) {
        self.replicas[index].actors.values_mut().for_each(|actor| actor.doubted = true);
        self.wake(index, self.replicas[index].actors.keys().cloned().collect());
    }

    /// Redis's message that a lock has changed hands.
    pub fn ring(&mut self, key: &Key) {
        for index in 0..self.replicas.len() {
            let (key, delay) = (key.clone(), self.latency());
            self.after(delay, move |sim| {
                let Replica { clock, actors, .. } = &mut sim.replicas[index];
                let hearers = actors.iter_mut().filter(|(_, actor)| actor.machine.keys_to_hear().contains(&key));
                let ring = |(id, actor): (&Id, &mut Actor)| {
                    actor.machine.ring(clock.read(sim.time).moment);
                    id.clone()
                };
                let ids = hearers.map(ring).collect();
                sim.wake(index, ids);
            });
        }
    }

    pub fn tell_replicas(&mut self, kind: Kind, name: &str, object: &Object, deleted: bool) {
        for index in 0..self.replicas.len() {
            if !self.replicas[index].alive {
                continue;
            }
            let (name, object, earliest) = (name.to_owned(), object.clone(), self.time + self.latency());
            let arrival = &mut self.replicas[index].watches[kind as usize];
            *arrival = earliest.max(*arrival);
            let delay = *arrival - self.time;
            self.after(delay, move |sim| {
                let (now, replica) = (sim.replicas[index].clock.read(sim.time), &mut sim.replicas[index]);
                let mut ids = replica.put(&name, object, Source::Watch, now);
                if deleted {
                    ids.extend(replica.remove(kind, &name, now));
                }
                sim.wake(index, ids);
            });
        }
    }

    pub fn wake(&mut self, index: usize, ids: Vec<Id>) {
        for id in ids {
            if self.replicas[index].world.lacks_entry(&id, self.replicas[index].clock.read(self.time).moment) {
                self.keep_ledger(index);
            }
            if !self.replicas[index].actors.entry(id.clone()).or_default().busy {
                self.step(Task(index, id));
            }
        }
    }

    fn step(&mut self, task: Task) {
        let Replica { alive: true, world, clock, actors, .. } = &mut self.replicas[task.0] else { return };
        let (actor, clock, lock) = (actors.get_mut(&task.1).unwrap(), *clock, task.1.name.clone());
        if std::mem::take(&mut actor.doubted) {
            actor.machine.doubt();
        }
        let step = actor.machine.next(world, &task.1, clock.read(self.time));
        actor.machine.notices.clear();
        (actor.turn, actor.busy) = (actor.turn + 1, !matches!(step, Step::Wait(_) | Step::Done));
        let turn = actor.turn;
        match step {
            Step::Done => actor.machine = Machine::default(),
            Step::Wait(until) => self.after(clock.until(until, self.time), move |sim| {
                if sim.replicas[task.0].actors[&task.1].turn == turn {
                    sim.step(task);
                }
            }),
            Step::Redis(call) => {
                let (caller, message) = (format!("r{}", task.0), (call.key.clone(), call.request.clone()));
                self.call_redis((caller, clock, Some(task.0)), message, move |sim, reply| {
                    sim.resume(task, |machine, now| machine.redis_replied(&call, reply, now));
                });
            }
            Step::Mark(mark) => {
                let (pod, patch) = (mark.pod.name.to_string(), mark.patch(&lock));
                self.write(task, Kind::Pod, pod, patch, move |machine, written, now| {
                    if let Written::Failed = written {
                        machine.mark_failed(&mark, "refused".into(), now.moment);
                    }
                });
            }
            Step::Report(report) => {
                self.write(task, Kind::Lock, lock.to_string(), report.patch(), move |machine, written, now| {
                    match written {
                        Written::Yes => machine.reported(&report, now.moment),
                        Written::Outdated => {}
                        Written::Failed => machine.report_failed(now.moment),
                    }
                });
            }
            Step::CloseHandover(it) => {
                let patch = json!({"metadata": {"uid": it.uid, "resourceVersion": it.version, "annotations": {HANDOVER: null}}});
                self.write(task, Kind::Lock, lock.to_string(), patch, |machine, _, now| {
                    machine.closing_tried(now.moment)
                });
            }
        }
    }

    fn resume(&mut self, task: Task, tell: impl FnOnce(&mut Machine, Now)) {
        let Replica { clock, actors, .. } = &mut self.replicas[task.0];
        tell(&mut actors.get_mut(&task.1).unwrap().machine, clock.read(self.time));
        self.step(task);
    }

    /// A write that is out of date brings the present object instead.
    fn write(
        &mut self,
        task: Task,
        kind: Kind,
        name: String,
        patch: Value,
        tell: impl FnOnce(&mut Machine, Written, Now) + 'static,
    ) {
        let (index, target) = (task.0, name.clone());
        let version = self.replicas[index].version(kind, &name).map(str::to_owned);
        let serve = move |sim: &mut Self| {
            let is_refused = sim.api.refusal.is_some_and(|(refused, until)| refused == kind && sim.time < until);
            (sim.api_is_up() && !is_refused).then_some(())?;
            let written = sim.patch(kind, &target, &patch);
            let (ok, status) = (written.is_some(), &patch["status"]);
            sim.say(|_| match kind {
                Kind::Pod => format!("r{index} -> {target}: {} = {ok}", patch["metadata"]["annotations"]),
                _ => format!(
                    "r{index} -> {target}: {} {} = {ok}",
                    status["conditions"][1]["message"], status["expiresAt"]
                ),
            });
            Some(written.ok_or_else(|| sim.get(kind, &target).map(|(_, object)| object.clone())))
        };
        self.exchange(serve, move |sim, reply| {
            let (now, replica) = (sim.replicas[index].clock.read(sim.time), &mut sim.replicas[index]);
            let (written, ids) = match reply {
                None => (Written::Failed, Vec::new()),
                Some(Ok(object)) => (Written::Yes, replica.put(&name, object, Source::Reply, now)),
                Some(Err(_)) if replica.version(kind, &name) != version.as_deref() => (Written::Outdated, Vec::new()),
                Some(Err(Some(object))) => (Written::Outdated, replica.put(&name, object, Source::List, now)),
                Some(Err(None)) => (Written::Outdated, replica.remove(kind, &name, now)),
            };
            sim.wake(index, ids);
            sim.resume(task, |machine, now| tell(machine, written, now));
        });
    }
}
