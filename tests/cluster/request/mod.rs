//! Request mode: the API, its clients, `run`, `inject` and the examples.
//!
//! A lease of an hour shows that a lock moved on a release or on proof of death, without a bound on time.

mod caller;
mod examples;
mod faults;
mod injected;
mod library;
mod local;
mod rotation;
mod running;
mod succession;

use serde_json::Value;

use crate::support::*;

fn request(lease: &str) -> Value {
    json!({"mode": "Request", "leaseDuration": lease})
}

fn restarts(pod: &Object) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

impl Namespace {
    #[track_caller]
    fn await_waiting(&self, lock: &str, count: usize) {
        until(&format!("{count} wait for {lock}"), || {
            let status = self.status(lock);
            (status["waiting"].as_u64().unwrap_or(0) == count as u64).then_some(()).ok_or(status.0)
        });
    }

    /// A pod "first" that works under `lock`, and a pod "second" that is in the queue.
    #[track_caller]
    fn holder_and_waiter(&self, lock: &str, spec: Value, worker: &Worker) -> Stint {
        let first = self.holder_and_standby(lock, spec, worker);
        self.await_waiting(lock, 1);
        first
    }

    /// Asserts that `stint` is the latest, and goes on for `period` more seconds.
    #[track_caller]
    fn assert_lasts(&self, lock: &str, stint: &Stint, period: f64) {
        let end = now() + period;
        until(&format!("{} works for {period} s more", stint.pod), || {
            let turns = self.turns(lock);
            let last = turns.assert_exclusive().pop().unwrap();
            assert!(last.token == stint.token, "{} was interrupted:\n{turns}", stint.pod);
            last.end > end
        });
    }

    /// The exit code of a pod that is not restarted.
    #[track_caller]
    fn await_exit(&self, pod: &str) -> i64 {
        until(&format!("{pod} ends"), || {
            self.get(Kind::POD, pod)["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64()
        })
    }

    /// Applies a manifest as `holdfast inject WORDS` rewrites it.
    #[track_caller]
    fn inject(&self, words: &str, manifest: &str) {
        let injected = holdfast("inject --image localhost/holdfast:bare").words(words).input(manifest).ok();
        self.kubectl("apply --filename -").input(&injected).ok();
    }

    /// Refuses pods that do not pass the strictest Pod Security level.
    fn restricted(self) -> Self {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        api::cluster().patch(Kind::NAMESPACE, &self.name, labels);
        self
    }
}
