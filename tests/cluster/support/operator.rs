//! The installation that `stage up` made: the release `holdfast` in the namespace `holdfast`, and its Redis.

use serde_json::Value;

use super::api::{Api, cluster};
use super::{Kind, Object, Program, helm, kubectl, until};

pub const LABEL: &str = "app.kubernetes.io/component=operator";

pub fn api() -> Api {
    cluster().within("holdfast")
}

pub fn pods() -> Vec<Object> {
    api().list(Kind::POD, LABEL)
}

/// The pod that holds the operator's own Lease, or "".
pub fn reconciler() -> String {
    api().get(Kind::LEASE, "holdfast").text("/spec/holderIdentity").into()
}

/// Waits until both replicas are Ready and one of them reconciles.
pub fn await_ready() {
    until("the operator is ready", || {
        let (pods, reconciler) = (pods(), reconciler());
        pods.len() == 2 && pods.iter().all(Object::is_ready) && pods.iter().any(|pod| pod.name() == reconciler)
    });
}

/// Upgrades the release to the stage's values, and whatever options are added.
pub fn upgrade() -> Program {
    helm("upgrade holdfast charts/holdfast --namespace holdfast --values tests/tools/values.yaml --wait --timeout 2m")
}

/// One command, split at white space, on the chart's Redis.
#[track_caller]
pub fn redis(command: &str) -> Value {
    let reply = kubectl("exec --namespace holdfast holdfast-redis-0 -- sh -c")
        .arg(r#"REDISCLI_AUTH=$(cat /etc/holdfast/password) redis-cli --json "$@""#)
        .words(&format!("- {command}"))
        .ok();
    serde_json::from_str(&reply).expect(&reply)
}

/// The Redis key of a lock with no `spec.key`.
pub fn key(namespace: &str, lock: &str) -> String {
    format!("holdfast:lock:{}:{namespace}:{lock}", cluster().get(Kind::NAMESPACE, "kube-system").uid())
}
