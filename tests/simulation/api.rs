//! The API server: objects as JSON, merge patches with their preconditions, and watches.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast::operator::world::{ApiPod, Ledger, Pod};
use holdfast::resource::DistributedLock;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::sim::{LOCK, Sim};

pub const NAMESPACE: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Pod,
    Lock,
    Heartbeat,
}

/// An object as the operator reads it.
#[derive(Clone)]
pub enum Object {
    Pod(Box<Pod>),
    Lock(Box<DistributedLock>),
    Heartbeat(jiff::Timestamp),
}

#[derive(Default)]
pub struct Api {
    pub objects: BTreeMap<(Kind, String), (Value, Object)>,
    /// With its version.
    pub ledger: (Ledger, u64),
    pub down_until: Duration,
    /// Admission control refuses the operator's patches of this kind until then.
    pub refusal: Option<(Kind, Duration)>,
    version: u64,
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => _ = target.as_object_mut().unwrap().remove(name),
            value => merge(&mut target[name], value),
        }
    }
}

impl Sim {
    pub fn api_is_up(&self) -> bool {
        self.time >= self.api.down_until
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&(Value, Object)> {
        self.api.objects.get(&(kind, name.to_owned()))
    }

    /// Gives its UID.
    pub fn create(&mut self, kind: Kind, name: &str, mut object: Value) -> String {
        let uid = format!("{name}-u{}", self.api.version);
        merge(&mut object, &json!({"metadata": {"name": name, "namespace": NAMESPACE, "uid": uid, "generation": 1}}));
        self.store(kind, name, object);
        uid
    }

    pub fn create_lock(&mut self) {
        self.create(Kind::Lock, LOCK, json!({"spec": self.spec}));
    }

    /// `None` if the object is gone, or is not the one that the patch was decided on.
    pub fn patch(&mut self, kind: Kind, name: &str, patch: &Value) -> Option<Object> {
        let (old, read) = self.get(kind, name)?;
        let differs = |field| patch["metadata"].get(field).is_some_and(|value| *value != old["metadata"][field]);
        (!differs("uid") && !differs("resourceVersion")).then_some(())?;
        let mut new = old.clone();
        merge(&mut new, patch);
        if kind == Kind::Lock && new["spec"] != old["spec"] {
            new["metadata"]["generation"] = (old["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        Some(if new == *old { read.clone() } else { self.store(kind, name, new) })
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        if let Some((_, last)) = self.api.objects.remove(&(kind, name.to_owned())) {
            self.announce(kind, name, &last, true);
        }
    }

    pub fn store(&mut self, kind: Kind, name: &str, mut json: Value) -> Object {
        self.api.version += 1;
        json["metadata"]["resourceVersion"] = self.api.version.to_string().into();
        let object = match kind {
            Kind::Pod => Object::Pod(ApiPod::deserialize(&json).unwrap().pod.into()),
            Kind::Lock => Object::Lock(DistributedLock::deserialize(&json).unwrap().into()),
            Kind::Heartbeat => Object::Heartbeat(json["renewTime"].as_str().unwrap().parse().unwrap()),
        };
        self.api.objects.insert((kind, name.to_owned()), (json, object.clone()));
        self.announce(kind, name, &object, false);
        object
    }

    fn announce(&mut self, kind: Kind, name: &str, object: &Object, deleted: bool) {
        self.tell_replicas(kind, name, object, deleted);
        match object {
            Object::Pod(pod) => self.tell_kubelet(&pod.uid),
            Object::Lock(lock) => self.tell_holds(lock),
            Object::Heartbeat(_) => {}
        }
    }
}
