//! One history: its agenda, its network and its Redis.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use holdfast::grant::{Error, Result};
use holdfast::lease::{Key, Outcome, Request};
use serde_json::{Value, json};

use crate::api::Api;
use crate::checker::Checker;
use crate::clients::Client;
use crate::clock::{Clock, EPOCH};
use crate::hold::Hold;
use crate::model::Model;
use crate::nodes::{Node, Worker};
use crate::replica::Replica;

pub const LOCK: &str = "job";
pub const SHARED_KEY: &str = "shared/job";
pub const SHARED_WAIT: Duration = Duration::from_secs(30);
/// Faults end here.
const STORM: Duration = Duration::from_secs(100);
/// Every message and grant from the storm is over, so any later work shows a recovery.
const CALM: Duration = Duration::from_secs(141);
/// That, a lease that a late message took, and a wait after a loss of data.
const END: Duration = Duration::from_secs(240);
const TIMEOUT: Duration = Duration::from_secs(2);
/// Far more than a history needs.
const MOST_EVENTS: u64 = 100_000;

#[derive(Default)]
pub struct Redis {
    pub primary: Model,
    pub replica: Model,
    pub skew_micros: i64,
    pub down_until: Duration,
}

type Event = Box<dyn FnOnce(&mut Sim)>;

#[derive(Default)]
pub struct Sim {
    /// The true time, which no party can read.
    pub time: Duration,
    pub rng: fastrand::Rng,
    /// The spec that the lock is created with.
    pub spec: Value,
    pub redis: Redis,
    pub api: Api,
    pub nodes: Vec<Node>,
    pub workers: Vec<Worker>,
    pub replicas: Vec<Replica>,
    pub clients: Vec<Client>,
    pub holds: Vec<Hold>,
    pub checker: Checker,
    pub faults: u64,
    /// The share of messages that go wrong in the storm.
    pub turbulence: f64,
    agenda: BTreeMap<(Duration, u64), Event>,
    events: u64,
    log: Option<String>,
}

fn random_spec(rng: &mut fastrand::Rng) -> Value {
    let mut spec = json!({"selector": {"matchLabels": {"app": LOCK}}});
    let is_request = rng.u8(..4) == 0;
    spec["mode"] = if is_request { "Request" } else { "Elect" }.into();
    spec["leaseDuration"] = format!("{}s", if is_request { rng.u8(2..=15) } else { rng.u8(15..=30) }).into();
    match rng.u8(..6) {
        0 if !is_request => spec["permits"] = 2.into(),
        1 => spec["key"] = SHARED_KEY.into(),
        2 => spec["maxHoldDuration"] = "40s".into(),
        _ => {}
    }
    spec
}

impl Sim {
    pub fn run(seed: u64, with_transcript: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (spec, turbulence) = (random_spec(&mut rng), [0.0, 0.02, 0.15][rng.usize(..3)]);
        let log = with_transcript.then(|| format!("{spec}\n"));
        let mut sim = Self { rng, spec, turbulence, log, ..Self::default() };
        sim.start_faults();
        sim.create_lock();
        sim.start_nodes();
        sim.start_replicas();
        if sim.spec["key"].is_string() {
            (0..2).for_each(|_| sim.start_client(None));
        }
        while let Some(((time, _), event)) = sim.agenda.pop_first().filter(|((time, _), _)| *time < END) {
            sim.time = time;
            event(&mut sim);
            sim.check();
            if sim.events > MOST_EVENTS {
                sim.checker.breach = Some("something is tried again and again without a pause".into());
            }
            if sim.checker.breach.is_some() || sim.checker.last_work > CALM {
                return sim;
            }
        }
        sim.checker.breach = Some("work did not resume".into());
        sim
    }

    pub fn is_stormy(&self) -> bool {
        self.time < STORM
    }

    /// A span in this range of milliseconds.
    pub fn span(&mut self, millis: std::ops::Range<u64>) -> Duration {
        Duration::from_micros(self.rng.u64(millis.start * 1000..millis.end * 1000))
    }

    /// How long a fault lasts. It ends with the storm.
    pub fn outage(&mut self) -> Duration {
        let longest = [3_000, 20_000, 60_000][self.rng.usize(..3)];
        self.span(100..longest).min(STORM.saturating_sub(self.time))
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.events += 1;
        self.agenda.insert((self.time + delay, self.events), Box::new(event));
    }

    pub fn say(&mut self, line: impl FnOnce(&Self) -> String) {
        if let Some(mut log) = self.log.take() {
            writeln!(log, "{:8.3} {}", self.time.as_secs_f64(), line(self)).unwrap();
            self.log = Some(log);
        }
    }

    pub fn transcript(&self) -> &str {
        self.log.as_deref().unwrap_or_default()
    }

    fn goes_wrong(&mut self) -> bool {
        self.is_stormy() && self.rng.f64() < self.turbulence
    }

    /// How long a message takes. One that is very late also stands for a process that was paused.
    pub fn latency(&mut self) -> Duration {
        let longest = if self.goes_wrong() { [500, 3_000, 40_000][self.rng.usize(..3)] } else { 4 };
        self.span(0..longest)
    }

    /// A request and its reply, either of which may be lost or late; the request may also arrive twice.
    /// `None` is no reply.
    pub fn exchange<R: 'static>(
        &mut self,
        serve: impl Fn(&mut Self) -> Option<R> + 'static,
        answer: impl FnOnce(&mut Self, Option<R>) + 'static,
    ) {
        let (serve, there, back) = (Rc::new(serve), self.latency(), self.latency());
        if self.goes_wrong() {
            let (serve, delay) = (serve.clone(), self.outage());
            self.after(delay, move |sim| _ = serve(sim));
        }
        if self.goes_wrong() {
            let arrives = self.rng.bool();
            self.after(there, move |sim| _ = arrives.then(|| serve(sim)));
            return self.after(TIMEOUT, |sim| answer(sim, None));
        }
        self.after(there, move |sim| match serve(sim) {
            None => sim.after(TIMEOUT, |sim| answer(sim, None)),
            reply => sim.after(back, |sim| answer(sim, reply)),
        });
    }

    pub fn call_redis(
        &mut self,
        (caller, clock, replica): (String, Clock, Option<usize>),
        (key, request): (Key, Request),
        answer: impl FnOnce(&mut Self, Result<Outcome>) + 'static,
    ) {
        let sent = clock.read(self.time).moment;
        let belief = replica.map(|index| self.replicas[index].markers.belief(0, &request)).unwrap_or_default();
        let serve = move |sim: &mut Self| {
            (sim.time >= sim.redis.down_until).then_some(())?;
            let now = EPOCH * 1_000_000 + sim.time.as_micros() as i64 + sim.redis.skew_micros;
            let reply = sim.redis.primary.call(&key, &request, belief, now.unsigned_abs());
            sim.say(|_| {
                format!("{caller} -> Redis: {} on {key} = {} {} {} ms", brief(&request), reply.0, reply.1, reply.2)
            });
            if matches!((&request, &*reply.0), (Request::Acquire(_), "granted") | (_, "freed")) && !sim.goes_wrong() {
                sim.ring(&key);
            }
            Some(reply)
        };
        self.exchange(serve, move |sim, reply| {
            if let (Some(index), Some(reply)) = (replica, &reply) {
                sim.learn_marker(index, reply);
            }
            let reply = reply.ok_or_else(|| Error::Unavailable("no reply".into()));
            answer(sim, reply.and_then(|reply| Outcome::read(&reply, sent, clock.read(sim.time).moment)));
        });
    }
}

fn brief(request: &Request) -> String {
    match request {
        Request::Acquire(ask) => format!("acquire for {}", ask.owner.as_str()),
        Request::Renew { token, .. } => format!("renew {token}"),
        Request::TakeBack { token, .. } => format!("take back {token}"),
        Request::Release { owner, token, .. } => format!("release {token:?} of {}", owner.as_str()),
        Request::Inspect { .. } => "inspect".into(),
    }
}
