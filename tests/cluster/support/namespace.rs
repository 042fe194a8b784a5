//! A test's own namespace, and the locks and pods in it.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::api::{Api, cluster};
use super::seat::{Company, Seat};
use super::{Kind, Program, Stint, Turns, Worker, operator, until};

/// Derefs to its `Api`. When dropped it is deleted, after printing its state if the test has failed.
pub struct Namespace {
    pub name: String,
    api: Api,
    seat: Arc<Seat>,
}

impl Deref for Namespace {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Namespace {
    /// For a test that runs beside others. Call it once, and `sibling` for more.
    pub fn shared() -> Self {
        Self::create(Arc::new(Seat::take(Company::Shared)))
    }

    /// For a test that disturbs the cluster or measures time: no other runs meanwhile.
    pub fn alone() -> Self {
        Self::create(Arc::new(Seat::take(Company::Alone)))
    }

    /// For a test that brings its own operator, and so may break it beside others that do.
    pub fn unserved() -> Self {
        Self::create(Arc::new(Seat::take(Company::Unserved)))
    }

    pub fn sibling(&self) -> Self {
        Self::create(self.seat.clone())
    }

    fn create(seat: Arc<Seat>) -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        let api = cluster().create_namespace(&name);
        Self { name, api, seat }
    }

    #[track_caller]
    pub(super) fn assert_alone(&self) {
        assert!(self.seat.0 == Company::Alone, "this disturbs other tests; use Namespace::alone");
    }

    #[track_caller]
    pub(super) fn assert_unserved(&self) {
        assert!(self.seat.0 == Company::Unserved, "the stage's operator would interfere; use Namespace::unserved");
    }

    pub fn kubectl(&self, words: &str) -> Program {
        super::kubectl(&format!("--namespace {} {words}", self.name))
    }

    /// `holdfast VERB --namespace NAME WORDS`.
    pub fn holdfast(&self, verb: &str, words: &str) -> Program {
        super::holdfast(&format!("{verb} --namespace {} {words}", self.name))
    }

    /// Waits for a condition's reason, which `holdfast status` must give with a message that has each of `words`.
    #[track_caller]
    pub fn await_explained(&self, lock: &str, condition: &str, reason: &str, words: &[&str]) {
        let message = self.await_reason(lock, condition, reason);
        let shown = self.holdfast("status", lock).ok();
        for word in words {
            assert!(message.contains(word), "{word:?} is not in {message:?}");
        }
        for word in words.iter().chain([&reason]) {
            assert!(shown.contains(word), "{word:?} is not in:\n{shown}");
        }
    }

    /// A lock with this `spec`, a pod "first" that works under it, and then a Ready pod "second".
    #[track_caller]
    pub fn holder_and_standby(&self, lock: &str, spec: Value, worker: &Worker) -> Stint {
        self.lock(lock, spec);
        self.pod("first", worker);
        let first = self.await_worker(lock);
        self.pod("second", worker);
        self.await_ready(2);
        first
    }

    /// What the workers of this namespace have logged under `lock` so far.
    pub fn turns(&self, lock: &str) -> Turns {
        Turns::read(&self.name, lock)
    }

    /// Waits until a worker has logged a turn, and gives the latest stint.
    #[track_caller]
    pub fn await_worker(&self, lock: &str) -> Stint {
        until(&format!("a pod works under {lock}"), || self.turns(lock).stints().pop())
    }

    /// Waits for the stint that begins next after `earlier` began.
    #[track_caller]
    pub fn await_successor(&self, lock: &str, earlier: &Stint) -> Stint {
        until(&format!("{} has a successor", earlier.pod), || {
            self.turns(lock).stints().into_iter().find(|it| it.start > earlier.start)
        })
    }

    /// Waits until `stint` has a turn later than `time`.
    #[track_caller]
    pub fn await_work_past(&self, lock: &str, stint: &Stint, time: f64) {
        until(&format!("{} works past {time:.1}", stint.pod), || {
            let turns = self.turns(lock);
            turns.stints().iter().any(|it| it.start == stint.start && it.end > time).then_some(()).ok_or(turns)
        });
    }

    /// Asserts that `stint` goes on, unbroken, through a grant that is made from now on. A busy kubelet now and then
    /// drops an update of a mounted annotation, so the lease must outlast two heartbeats, as the default does.
    #[track_caller]
    pub fn assert_works_on(&self, lock: &str, stint: &Stint) {
        self.await_work_past(lock, stint, self.expiry(lock, &stint.pod) + 1.0);
        let last = self.turns(lock).assert_exclusive().pop().unwrap();
        assert!(last.start == stint.start && last.longest_pause < 3.0, "it was interrupted: {last:?}");
    }

    fn describe(&self) {
        for words in ["get pods --output wide", "get distributedlocks --output yaml", "get events"] {
            eprintln!("--- {words}\n{}", self.kubectl(words).words("--request-timeout 5s").run().stdout);
        }
        eprintln!("--- turns\n{}", Turns::read(&self.name, ""));
        let logs = format!("logs --selector {} --tail 2000 --request-timeout 5s", operator::LABEL);
        let (own, stage) = (self.kubectl(&logs).run(), super::kubectl(&logs).words("--namespace holdfast").run());
        let relevant = stage.stdout.lines().filter(|line| line.contains(&self.name) || !line.contains("test-"));
        eprintln!("--- operator\n{}{}", own.stdout, relevant.collect::<Vec<_>>().join("\n"));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.describe();
        }
        let path = cluster().path(Kind::NAMESPACE, &format!("/{}", self.name));
        _ = cluster().request(axum::http::Method::DELETE, &path, "application/json", &Value::Null);
    }
}
