//! Locks, their pods, and what the operator writes on both.

use holdfast::grant::GrantNote;
use serde_json::{Value, json};

use super::api::Api;
use super::{Kind, Object, Worker, until};

impl Object {
    /// A pod's grant annotation.
    pub fn grant(&self, lock: &str) -> Option<GrantNote> {
        self["metadata"]["annotations"][format!("grant.holdfast.dev/{lock}")].as_str().map(|text| text.parse().unwrap())
    }
}

impl Api {
    /// Applies a lock. Unless `spec` has a selector or a holder, it selects the pods of `Worker`s for `name`.
    #[track_caller]
    pub fn lock(&self, name: &str, mut spec: Value) -> Object {
        if spec["selector"].is_null() && spec["holder"].is_null() {
            spec["selector"] = json!({"matchLabels": {"app": name}});
        }
        self.put(json!({"apiVersion": Kind::LOCK.0, "kind": Kind::LOCK.1, "metadata": {"name": name}, "spec": spec}))
    }

    pub fn status(&self, lock: &str) -> Object {
        Object(self.get(Kind::LOCK, lock)["status"].clone())
    }

    /// The pods that carry the holder's label.
    pub fn labelled(&self, lock: &str) -> Vec<String> {
        self.list(Kind::POD, &format!("held.holdfast.dev/{lock}")).iter().map(|pod| pod.name().into()).collect()
    }

    /// When the grant on a pod ends, in Unix seconds.
    #[track_caller]
    pub fn expiry(&self, lock: &str, pod: &str) -> f64 {
        self.get(Kind::POD, pod).grant(lock).expect("the pod has no grant").expiry as f64
    }

    #[track_caller]
    pub fn await_swept(&self, lock: &str, pod: &str) {
        until(&format!("{pod} has neither grant nor label"), || {
            self.get(Kind::POD, pod).grant(lock).is_none() && !self.labelled(lock).contains(&pod.into())
        });
    }

    /// Waits for an Event with this reason, and gives its note.
    #[track_caller]
    pub fn await_event(&self, lock: &str, reason: &str) -> String {
        let event = until(&format!("{lock} has the Event {reason}"), || {
            self.list(Kind::EVENT, "").into_iter().find(|it| it["regarding"]["name"] == lock && it["reason"] == reason)
        });
        event.text("/note").into()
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
}
