//! A test's own namespace, and the locks and pods in it.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use super::api::{Api, cluster};
use super::seat::Seat;
use super::{Kind, Object, Program, Stint, Turns, Worker, operator, until};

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
        Self::create(Arc::new(Seat::take(false)))
    }

    /// For a test that disturbs the cluster or measures time: no other runs meanwhile.
    pub fn alone() -> Self {
        Self::create(Arc::new(Seat::take(true)))
    }

    pub fn sibling(&self) -> Self {
        Self::create(self.seat.clone())
    }

    fn create(seat: Arc<Seat>) -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        cluster().put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let api = cluster().within(&name);
        // Pods are refused until it exists.
        api.put(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
        Self { name, api, seat }
    }

    #[track_caller]
    pub(super) fn assert_alone(&self) {
        assert!(self.seat.alone, "this disturbs other tests; use Namespace::alone");
    }

    pub fn kubectl(&self, words: &str) -> Program {
        super::kubectl(&format!("--namespace {} {words}", self.name))
    }

    /// `holdfast VERB --namespace NAME WORDS`.
    pub fn holdfast(&self, verb: &str, words: &str) -> Program {
        super::holdfast(&format!("{verb} --namespace {} {words}", self.name))
    }

    /// Applies a lock. Unless `spec` has a selector or a holder, it selects the pods of `Worker`s for `name`.
    #[track_caller]
    pub fn lock(&self, name: &str, mut spec: Value) -> Object {
        if spec["selector"].is_null() && spec["holder"].is_null() {
            spec["selector"] = json!({"matchLabels": {"app": name}});
        }
        self.put(json!({"apiVersion": Kind::LOCK.0, "kind": Kind::LOCK.1, "metadata": {"name": name}, "spec": spec}))
    }

    /// Waits until a condition of the lock's present generation has this reason, and gives its message.
    #[track_caller]
    pub fn await_reason(&self, lock: &str, condition: &str, reason: &str) -> String {
        until(&format!("{lock} has {condition} with the reason {reason}"), || {
            let lock = self.get(Kind::LOCK, lock);
            lock.condition(condition)
                .filter(|it| it["reason"] == reason && it["observedGeneration"] == lock["metadata"]["generation"])
                .map(|it| it.text("/message").to_owned())
                .ok_or_else(|| lock["status"].clone())
        })
    }

    /// Starts a bare pod, without waiting for it.
    #[track_caller]
    pub fn pod(&self, name: &str, worker: &Worker) -> Object {
        let mut pod = worker.template();
        pod["metadata"]["name"] = name.into();
        self.put(json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"], "spec": pod["spec"]}))
    }

    /// Creates or updates a Deployment, without waiting for it.
    #[track_caller]
    pub fn deploy(&self, name: &str, replicas: usize, worker: &Worker) -> Object {
        let mut template = worker.template();
        template["metadata"]["labels"]["deployment"] = name.into();
        self.put(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"deployment": name}}, "template": template},
        }))
    }

    /// Waits until exactly `count` pods of the namespace are Ready and not terminating.
    #[track_caller]
    pub fn await_ready(&self, count: usize) -> Vec<Object> {
        until(&format!("{count} pods are Ready"), || {
            let ready: Vec<_> = self.list(Kind::POD, "").into_iter().filter(Object::is_ready).collect();
            (ready.len() == count).then_some(ready)
        })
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

    fn describe(&self) {
        for words in ["get pods --output wide", "get distributedlocks --output yaml", "get events"] {
            eprintln!("--- {words}\n{}", self.kubectl(words).words("--request-timeout 5s").run().stdout);
        }
        eprintln!("--- turns\n{}", Turns::read(&self.name, ""));
        let logs = format!("logs --namespace holdfast --selector {} --tail 2000 --request-timeout 5s", operator::LABEL);
        let logs = super::kubectl(&logs).run().stdout;
        let relevant = logs.lines().filter(|line| line.contains(&self.name) || !line.contains("test-"));
        eprintln!("--- operator\n{}", relevant.collect::<Vec<_>>().join("\n"));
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
