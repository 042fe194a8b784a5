//! Nodes, their kubelets, and the pods that run on them.

use std::time::Duration;

use holdfast::grant::GrantNote;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Kind, Object};
use crate::checker::{Party, Stint};
use crate::clock::{Clock, EPOCH};
use crate::sim::{LOCK, Sim};

const NODES: usize = 3;
const PODS: usize = 3;

pub struct Node {
    pub clock: Clock,
    pub powered: bool,
    pub connected: bool,
}

/// A pod as it really is, whatever the API server says.
pub struct Worker {
    pub name: String,
    pub uid: String,
    pub node: usize,
    /// When its container started, while that runs.
    pub running: Option<Timestamp>,
    pub restarts: u32,
    pub ready: bool,
    /// How its container last ended.
    last_end: Value,
    /// It will not be restarted.
    over: bool,
    pub stopping: bool,
    /// The mounted annotation.
    file: Option<GrantNote>,
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap()
}

impl Worker {
    fn status(&self) -> Value {
        let ended = json!({"terminated": self.last_end});
        let (phase, state, reason) = match self.running {
            Some(since) => ("Running", json!({"running": {"startedAt": whole_second(since)}}), "ContainersNotReady"),
            None if self.over => ("Failed", ended.clone(), "PodFailed"),
            None => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}), "ContainersNotReady"),
        };
        let ready = if self.ready && self.running.is_some() { "True" } else { "False" };
        json!({
            "phase": phase,
            "conditions": [{"type": "Ready", "status": ready}, {"type": "ContainersReady", "status": ready, "reason": reason}],
            "containerStatuses": [{"name": "main", "restartCount": self.restarts, "state": state, "lastState": ended}],
        })
    }
}

impl Sim {
    pub fn start_nodes(&mut self) {
        for node in 0..NODES {
            self.nodes.push(Node { clock: Clock::random(&mut self.rng), powered: true, connected: true });
            let delay = self.span(0..10_000);
            self.after(delay, move |sim| sim.beat(node));
        }
        (0..PODS).for_each(|index| self.create_pod(format!("p{index}")));
    }

    pub fn working_pods(&self) -> impl Iterator<Item = Stint> {
        self.workers.iter().enumerate().filter_map(|(index, worker)| {
            let note = worker.file.as_ref().filter(|_| worker.running.is_some())?;
            (self.node_time(worker.node).as_second() < note.expiry).then_some((Party::Pod(index), note.token))
        })
    }

    fn node_time(&self, node: usize) -> Timestamp {
        self.nodes[node].clock.read(self.time).wall
    }

    pub fn is_online(&self, node: usize) -> bool {
        self.nodes[node].powered && self.nodes[node].connected
    }

    fn beat(&mut self, node: usize) {
        if self.is_online(node) && self.api_is_up() {
            let (stamp, delay) = (json!({"renewTime": self.node_time(node)}), self.latency());
            self.after(delay, move |sim| _ = sim.store(Kind::Heartbeat, &format!("n{node}"), stamp));
            for index in 0..self.workers.len() {
                if self.workers[index].node == node {
                    self.sync(index);
                }
            }
        }
        let delay = self.span(10_100..10_300);
        self.after(delay, move |sim| sim.beat(node));
    }

    /// As a StatefulSet does, under the name of the pod that it replaces.
    pub fn create_pod(&mut self, name: String) {
        let (node, index) = (self.rng.usize(..NODES), self.workers.len());
        let created = Timestamp::from_second(EPOCH + self.time.as_secs() as i64).unwrap();
        let metadata = json!({"labels": {"app": LOCK}, "creationTimestamp": created});
        let uid =
            self.create(Kind::Pod, &name, json!({"metadata": metadata, "spec": {"nodeName": format!("n{node}")}}));
        self.say(|_| format!("Pod({index}) is {uid} on n{node}"));
        let (running, last_end, file) = (None, Value::Null, None);
        self.workers.push(Worker {
            name,
            uid,
            node,
            running,
            restarts: 0,
            ready: true,
            last_end,
            over: false,
            stopping: false,
            file,
        });
        self.restart_later(index);
    }

    /// Takes a pod out of the API server, whether or not it runs.
    pub fn replace_pod(&mut self, name: &str) {
        self.delete(Kind::Pod, name);
        self.create_pod(name.into());
    }

    pub fn tell_kubelet(&mut self, uid: &str) {
        if let Some(index) = self.workers.iter().position(|worker| worker.uid == uid) {
            self.sync_later(index);
        }
    }

    pub fn sync_later(&mut self, index: usize) {
        let delay = self.latency() + self.span(0..200);
        self.after(delay, move |sim| sim.sync(index));
    }

    fn sync(&mut self, index: usize) {
        let worker = &self.workers[index];
        if !self.is_online(worker.node) || !self.api_is_up() {
            return;
        }
        let found = self.get(Kind::Pod, &worker.name).and_then(|(json, object)| match object {
            Object::Pod(pod) if *pod.uid == worker.uid => Some((json, pod)),
            _ => None,
        });
        let Some((json, pod)) = found else { return self.stop_pod(index) };
        let (name, terminating, note) = (worker.name.clone(), pod.terminating, pod.note(LOCK));
        // A phase that is final stays so.
        let is_final = json["status"]["phase"] == "Failed";
        let status = Some(worker.status()).filter(|status| *status != json["status"] && !is_final);
        if let Some(status) = status {
            let mut json = json.clone();
            json["status"] = status;
            self.store(Kind::Pod, &name, json);
        }
        if self.workers[index].over {
            self.replace_pod(&name);
        } else if terminating || is_final {
            // The kubelet no longer updates such a pod's volumes.
            self.stop_pod(index);
        } else {
            self.workers[index].file = note;
        }
    }

    fn stop_pod(&mut self, index: usize) {
        if !std::mem::replace(&mut self.workers[index].stopping, true) {
            let drain = self.outage();
            self.after(drain, move |sim| sim.end_container(index, true));
        }
    }

    pub fn end_container(&mut self, index: usize, for_good: bool) {
        let now = whole_second(self.node_time(self.workers[index].node));
        let worker = &mut self.workers[index];
        worker.over |= for_good;
        if let Some(since) = worker.running.take() {
            worker.last_end = json!({"reason": "Error", "startedAt": whole_second(since), "finishedAt": now});
            worker.restarts += 1;
            self.restart_later(index);
        }
        self.sync_later(index);
    }

    pub fn power_off(&mut self, node: usize) {
        self.nodes[node].powered = false;
        for index in 0..self.workers.len() {
            if self.workers[index].node == node && self.workers[index].running.is_some() {
                self.end_container(index, false);
                self.workers[index].last_end = json!({"reason": "ContainerStatusUnknown"});
            }
        }
    }

    fn restart_later(&mut self, index: usize) {
        let delay = self.span(0..4_000) + Duration::from_millis(1);
        self.after(delay, move |sim| match &sim.workers[index] {
            Worker { over: true, .. } => {}
            Worker { node, .. } if !sim.nodes[*node].powered => sim.restart_later(index),
            &Worker { node, .. } => {
                sim.workers[index].running = Some(sim.node_time(node));
                sim.sync_later(index);
                if sim.spec["mode"] == "Request" {
                    sim.start_client(Some(index));
                }
            }
        });
    }
}
