//! Installations of the chart: the stage's, and those that tests make for themselves.

use std::ops::Deref;

use serde_json::{Value, json};

use super::api::{Api, cluster};
use super::{Kind, Namespace, Object, Program, Worker, helm, kubectl, until};

pub const LABEL: &str = "app.kubernetes.io/component=operator";

/// The Helm release `holdfast` in one namespace.
pub struct Release {
    pub namespace: String,
    values: Value,
}

impl Release {
    /// The one that `stage up` made, which serves every namespace.
    pub fn stage() -> Self {
        Self { namespace: "holdfast".into(), values: json!({}) }
    }

    pub fn api(&self) -> Api {
        cluster().within(&self.namespace)
    }

    pub fn pods(&self) -> Vec<Object> {
        self.api().list(Kind::POD, LABEL)
    }

    /// The pod that holds the operator's own Lease, or "".
    pub fn reconciler(&self) -> String {
        self.api().get(Kind::LEASE, "holdfast").text("/spec/holderIdentity").into()
    }

    /// Waits until it has its replicas and no other pods, all Ready, and one of them reconciles.
    pub fn await_ready(&self) {
        until("the operator has settled", || {
            let (pods, reconciler) = (self.pods(), self.reconciler());
            self.api().get(Kind::DEPLOYMENT, "holdfast")["spec"]["replicas"] == pods.len()
                && pods.iter().all(Object::is_ready)
                && (pods.is_empty() || pods.iter().any(|pod| pod.name() == reconciler))
        });
    }

    pub fn scale(&self, replicas: u8) {
        // By the subresource, which leaves the field to Helm.
        self.api().patch(Kind::DEPLOYMENT, "holdfast/scale", json!({"spec": {"replicas": replicas}}));
        self.await_ready();
    }

    /// SIGKILL, from a pod that sees the node's processes.
    pub fn kill(&self, from: &Namespace, pod: &str) {
        let pod = self.api().get(Kind::POD, pod);
        let container = pod.text("/status/containerStatuses/0/containerID").rsplit('/').next().unwrap();
        assert!(!container.is_empty(), "{} does not run", pod.name());
        let script = format!("kill -KILL $(grep -l {container} /proc/[0-9]*/cgroup | cut -d/ -f3)");
        let killer = Worker::new("none", "", &script).spec("nodeSelector", json!({})).on(pod.text("/spec/nodeName"));
        from.pod("killer", &killer.spec("hostPID", true).spec("restartPolicy", "Never"));
        until("it is killed", || {
            let status = &self.api().get(Kind::POD, pod.name())["status"]["containerStatuses"][0];
            status["lastState"]["terminated"]["exitCode"] == 137
        });
    }

    pub fn helm(&self, verb: &str) -> Program {
        helm(&format!("{verb} holdfast --namespace {} --timeout 2m", self.namespace))
    }

    /// Installs or upgrades it with the values that it was made with, and whatever options are added.
    pub fn upgrade(&self) -> Program {
        let options = "charts/holdfast --install --values tests/tools/values.yaml --values -";
        self.helm("upgrade").words(options).input(&self.values.to_string())
    }

    /// One command, split at white space, on the chart's Redis.
    #[track_caller]
    pub fn redis(&self, command: &str) -> Value {
        self.redis_call(&command.split_whitespace().collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn redis_call(&self, words: &[&str]) -> Value {
        let shell = kubectl(&format!("exec --namespace {} holdfast-redis-0 -- sh -c", self.namespace))
            .arg(r#"REDISCLI_AUTH=$(cat /etc/holdfast/password) redis-cli --json "$@""#);
        let reply = words.iter().fold(shell.arg("-"), Program::arg).ok();
        serde_json::from_str(&reply).expect(&reply)
    }
}

/// A test's own release, limited to one namespace, which the test may break. Uninstalled when dropped.
pub struct Installation {
    release: Release,
    pub home: Namespace,
}

impl Deref for Installation {
    type Target = Release;
    fn deref(&self) -> &Release {
        &self.release
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        // Some of its roles are outside its namespace.
        self.helm("uninstall").arg("--ignore-not-found").run();
    }
}

impl Namespace {
    /// One replica with a Redis of its own, unless `values` says otherwise.
    pub fn install(&self, values: Value) -> Installation {
        self.install_in(self.sibling(), values)
    }

    /// For a `home` that has been given Secrets.
    pub fn install_in(&self, home: Namespace, mut values: Value) -> Installation {
        self.assert_unserved();
        values["watchNamespaces"] = json!([self.name]);
        values["crds"]["install"] = false.into();
        values["replicas"] = values["replicas"].as_u64().unwrap_or(1).into();
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        cluster().patch(Kind::NAMESPACE, &home.name, restricted);
        let installation = Installation { release: Release { namespace: home.name.clone(), values }, home };
        installation.upgrade().ok();
        installation
    }
}

/// The Redis key of a lock with no `spec.key`.
pub fn key(namespace: &str, lock: &str) -> String {
    format!("holdfast:lock:{}:{namespace}:{lock}", cluster().get(Kind::NAMESPACE, "kube-system").uid())
}
