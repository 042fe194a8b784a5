//! Pods that log their own turns. `worker.sh` is what they run.

use axum::http::Method;
use serde_json::{Value, json};

use super::{Kind, Namespace, until};

/// A pod template with the label `app: LOCK`, for the nodes that tests may power off.
#[derive(Clone)]
#[must_use]
pub struct Worker(Value);

impl Worker {
    /// A plain shell loop on the grant file, `/etc/pod/grant`.
    pub fn elect(lock: &str) -> Self {
        Self::new(lock, "", "elect")
    }

    /// `holdfast run WORDS -- sh -c SCRIPT`, with the Request API's volume. Turns are logged under `lock`.
    /// The script `work` takes turns until it is stopped.
    pub fn run(lock: &str, words: &str, script: &str) -> Self {
        let sources = json!([
            {"serviceAccountToken": {"audience": "holdfast", "path": "token", "expirationSeconds": 86400}},
            {"configMap": {"name": "holdfast-endpoint"}},
        ]);
        Self::new(lock, &format!("holdfast run {words} --"), script)
            .mount("/var/run/holdfast", json!({"name": "holdfast", "projected": {"sources": sources}}))
    }

    /// `WRAPPER sh -c SCRIPT`, where the script has the functions of `worker.sh`, busybox and `holdfast`.
    pub fn new(lock: &str, wrapper: &str, script: &str) -> Self {
        // Kubernetes would turn "$$" into "$".
        let script = format!("{}{script}", include_str!("worker.sh")).replace('$', "$$");
        let command: Vec<_> = wrapper.split_whitespace().chain(["sh", "-c", &script]).collect();
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let file = |name, key: &str| json!({"path": name, "fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}});
        let files = [file("grant", &format!("grant.holdfast.dev/{lock}")), file("order", "holdfast.test/order")];
        Self(json!({
            "metadata": {"labels": {"app": lock}},
            "spec": {
                "nodeSelector": {"holdfast.test/role": "worker"},
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "containers": [{
                    "name": "worker", "image": "localhost/holdfast:dev", "imagePullPolicy": "Never", "command": command,
                    "env": [
                        field("POD_NAME", "metadata.name"),
                        field("POD_NAMESPACE", "metadata.namespace"),
                        field("POD_UID", "metadata.uid"),
                    ],
                    "volumeMounts": [],
                }],
                "volumes": [],
            },
        }))
        .env("LOCK", lock)
        .mount("/etc/pod", json!({"name": "pod", "downwardAPI": {"items": files}}))
        .mount("/turns", json!({"name": "turns", "hostPath": {"path": "/var/log/turns", "type": "DirectoryOrCreate"}}))
    }

    pub fn template(&self) -> Value {
        self.0.clone()
    }

    /// Sets a field of the pod's spec.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][field] = value.into();
        self
    }

    /// Sets a field of its container.
    pub fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["containers"][0][field] = value.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn env(self, name: &str, value: impl ToString) -> Self {
        self.push("/spec/containers/0/env", json!({"name": name, "value": value.to_string()}))
    }

    pub fn mount(self, path: &str, volume: Value) -> Self {
        self.push("/spec/containers/0/volumeMounts", json!({"name": volume["name"], "mountPath": path}))
            .push("/spec/volumes", volume)
    }

    pub fn on(self, node: &str) -> Self {
        self.spec("nodeName", node)
    }

    /// Not Ready until `Namespace::set_ready` says so.
    pub fn gated(self) -> Self {
        self.spec("readinessGates", json!([{"conditionType": "holdfast.test/ready"}]))
    }

    fn push(mut self, list: &str, item: Value) -> Self {
        self.0.pointer_mut(list).and_then(Value::as_array_mut).unwrap().push(item);
        self
    }
}

impl Namespace {
    /// For a `gated` worker. Waits until the kubelet agrees.
    pub fn set_ready(&self, pod: &str, ready: bool) {
        let condition = json!({"type": "holdfast.test/ready", "status": if ready { "True" } else { "False" }});
        let (path, patch) =
            (self.path(Kind::POD, &format!("/{pod}/status")), json!({"status": {"conditions": [condition]}}));
        self.request(Method::PATCH, &path, "application/strategic-merge-patch+json", &patch).unwrap();
        until(&format!("{pod} is Ready: {ready}"), || self.get(Kind::POD, pod).is_ready() == ready);
    }

    /// Tells a worker to "complete" or to "crash", now and at each restart. "" withdraws the order.
    pub fn order(&self, pod: &str, order: &str) {
        self.patch(Kind::POD, pod, json!({"metadata": {"annotations": {"holdfast.test/order": order}}}));
    }
}

/// The two nodes that workers run on.
pub fn nodes() -> [String; 2] {
    let nodes = super::api::cluster().list(Kind::NODE, "holdfast.test/role=worker");
    [0, 1].map(|index| nodes[index].name().to_owned())
}
