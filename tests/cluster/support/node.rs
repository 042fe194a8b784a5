//! A node with no kubelet, whose heartbeats and pod statuses a test writes itself.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::api::{Api, cluster};
use super::faults::Undo;
use super::{Kind, Namespace, Worker};

pub struct PuppetNode<'a> {
    ns: &'a Namespace,
    /// How far its clock is ahead.
    offset: SignedDuration,
    _removal: Undo<'a>,
}

fn leases() -> Api {
    cluster().within("kube-node-lease")
}

impl<'a> PuppetNode<'a> {
    /// It has the namespace's name.
    pub fn new(ns: &'a Namespace, offset: SignedDuration) -> Self {
        cluster().put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": ns.name}}));
        let removal = Undo::with(|| {
            leases().delete(Kind::LEASE, &ns.name);
            cluster().delete(Kind::NODE, &ns.name);
        });
        Self { ns, offset, _removal: removal }
    }

    /// Gives the stamp, in whole seconds of its own clock.
    pub fn beat(&self) -> i64 {
        let stamp = Timestamp::now() + self.offset;
        leases().put(json!({
            "apiVersion": Kind::LEASE.0, "kind": "Lease", "metadata": {"name": self.ns.name},
            "spec": {"holderIdentity": self.ns.name, "leaseDurationSeconds": 40, "renewTime": format!("{stamp:.6}")},
        }));
        stamp.as_second()
    }

    /// A pod that looks Ready.
    pub fn pod(&self, name: &str, worker: &Worker) {
        self.ns.pod(name, &worker.clone().on(&self.ns.name));
        let running = json!({"running": {"startedAt": format!("{:.0}", Timestamp::now() + self.offset)}});
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{
                "name": "worker", "image": "none", "imageID": "", "restartCount": 0,
                "ready": true, "started": true, "state": running,
            }],
        });
        self.ns.patch(Kind::POD, &format!("{name}/status"), json!({"status": status}));
    }
}
