//! What goes wrong in the storm, and what administrators do meanwhile.

use std::time::Duration;

use holdfast::resource::HANDOVER;
use serde_json::{Value, json};

use crate::api::Kind;
use crate::checker::Party;
use crate::clock::EPOCH;
use crate::model::Model;
use crate::sim::{LOCK, Sim};

/// Takes a pod, most often one that works, and how long the fault is to last.
type Fault = fn(&mut Sim, usize, Duration);

const FAULTS: &[(&str, Fault)] = &[
    ("its container crashes", |sim, pod, _| sim.end_container(pod, false)),
    ("it completes", |sim, pod, _| sim.end_container(pod, true)),
    ("it is deleted", |sim, pod, _| sim.delete_pod(pod)),
    ("it is deleted, and never stops", |sim, pod, _| {
        // Or no pod might be left to work.
        if sim.workers[pod].name != "p0" && sim.spec["mode"] == "Elect" {
            sim.workers[pod].stopping = true;
            sim.delete_pod(pod);
        }
    }),
    ("it is force-deleted", |sim, pod, _| sim.replace_pod(&sim.workers[pod].name.clone())),
    ("the garbage collector fails it", |sim, pod, _| sim.patch_pod(pod, json!({"status": {"phase": "Failed"}}))),
    ("it loses its label", |sim, pod, span| {
        sim.patch_pod(pod, json!({"metadata": {"labels": {"app": null}}}));
        sim.after(span, move |sim| sim.patch_pod(pod, json!({"metadata": {"labels": {"app": LOCK}}})));
    }),
    ("it is not ready", |sim, pod, span| {
        sim.workers[pod].ready = false;
        sim.sync_later(pod);
        sim.after(span, move |sim| sim.workers[pod].ready = true);
    }),
    ("its node is powered off", |sim, pod, span| {
        let node = sim.workers[pod].node;
        sim.power_off(node);
        sim.after(span, move |sim| sim.nodes[node].powered = true);
    }),
    ("its node is cut off", |sim, pod, span| {
        let node = sim.workers[pod].node;
        sim.nodes[node].connected = false;
        sim.after(span, move |sim| sim.nodes[node].connected = true);
    }),
    ("a replica crashes", |sim, _, span| {
        if let Some(index) = sim.some_replica() {
            sim.replicas[index].alive = false;
            sim.after(span / 4, Sim::start_replica);
        }
    }),
    ("a watch goes silent", |sim, _, span| {
        if let Some(index) = sim.some_replica() {
            let until = &mut sim.replicas[index].watches[sim.rng.usize(..3)];
            *until = (sim.time + span).max(*until);
        }
    }),
    ("the API server is down", |sim, _, span| sim.api.down_until = sim.time + span),
    ("Pod patches are refused", |sim, _, span| sim.api.refusal = Some((Kind::Pod, sim.time + span))),
    ("status writes are refused", |sim, _, span| sim.api.refusal = Some((Kind::Lock, sim.time + span))),
    ("Redis is down", |sim, _, span| sim.redis.down_until = sim.time + span / 2),
    ("Redis is flushed", |sim, _, _| sim.replace_redis(Model::default())),
    ("Redis fails over to a stale replica", |sim, _, _| sim.replace_redis(sim.redis.replica.clone())),
    ("the lock is handed over", |sim, _, _| {
        let Some(token) = sim.get(Kind::Lock, LOCK).and_then(|(lock, _)| lock["status"]["fencingToken"].as_u64())
        else {
            return;
        };
        let heir = &sim.workers[sim.rng.usize(..sim.workers.len())];
        let wish = format!("{token} {} {}", heir.name, heir.uid);
        sim.patch(Kind::Lock, LOCK, &json!({"metadata": {"annotations": {HANDOVER: wish}}}));
    }),
    ("the lock is suspended", |sim, _, span| {
        sim.patch(Kind::Lock, LOCK, &json!({"spec": {"suspend": true}}));
        sim.after(span, |sim| _ = sim.patch(Kind::Lock, LOCK, &json!({"spec": {"suspend": null}})));
    }),
    ("the lease changes", |sim, _, _| {
        let lease = if sim.rng.bool() { sim.spec["leaseDuration"].clone() } else { "30s".into() };
        sim.patch(Kind::Lock, LOCK, &json!({"spec": {"leaseDuration": lease}}));
    }),
    ("the lock is deleted and created again", |sim, _, span| {
        if sim.get(Kind::Lock, LOCK).is_some() {
            sim.delete(Kind::Lock, LOCK);
            sim.after(span / 8, Sim::create_lock);
        }
    }),
    ("somebody runs hold", |sim, _, _| {
        if sim.spec["permits"].is_null() {
            sim.start_hold();
        }
    }),
];

impl Sim {
    /// Each history has its own few kinds of fault, so that rare combinations of them come often.
    pub fn start_faults(&mut self) {
        let (count, gap) = (self.rng.usize(1..=8), [3_000, 10_000, 25_000][self.rng.usize(..3)]);
        let kinds = self.rng.choose_multiple(FAULTS, count);
        self.after(Duration::from_secs(20), move |sim| sim.strike(kinds, gap));
    }

    fn strike(&mut self, kinds: Vec<&'static (&'static str, Fault)>, gap: u64) {
        if !self.is_stormy() {
            return;
        }
        let present = (0..self.workers.len()).filter(|pod| self.is_present(*pod)).collect::<Vec<_>>();
        let working =
            self.working_pods().find_map(|(party, _)| if let Party::Pod(pod) = party { Some(pod) } else { None });
        let pod =
            working.filter(|pod| present.contains(pod) && self.rng.u8(..3) > 0).or(self.rng.choice(present)).unwrap();
        let ((what, fault), span) = (kinds[self.rng.usize(..kinds.len())], self.outage());
        self.say(|_| format!("!! {what} (Pod({pod}), {span:.1?})"));
        self.faults += 1;
        fault(self, pod, span);
        if self.rng.bool() {
            self.redis.replica = self.redis.primary.clone();
        }
        let delay = self.span(0..gap);
        self.after(delay, move |sim| sim.strike(kinds, gap));
    }

    fn is_present(&self, pod: usize) -> bool {
        let worker = &self.workers[pod];
        self.get(Kind::Pod, &worker.name).is_some_and(|(json, _)| json["metadata"]["uid"] == worker.uid)
    }

    fn patch_pod(&mut self, pod: usize, patch: Value) {
        if self.is_present(pod) {
            self.patch(Kind::Pod, &self.workers[pod].name.clone(), &patch);
        }
    }

    fn delete_pod(&mut self, pod: usize) {
        let killed_at = jiff::Timestamp::from_second(EPOCH + 30).unwrap() + self.time;
        self.patch_pod(pod, json!({"metadata": {"deletionTimestamp": killed_at, "deletionGracePeriodSeconds": 30}}));
    }

    fn some_replica(&mut self) -> Option<usize> {
        self.rng.choice((0..self.replicas.len()).filter(|index| self.replicas[*index].alive).collect::<Vec<_>>())
    }

    /// The new server's clock differs from the old one's by less than the shortest lease.
    fn replace_redis(&mut self, data: Model) {
        self.redis.primary = data.with_new_replication_id();
        self.redis.skew_micros = self.rng.i64(-900_000..900_000);
        for index in 0..self.replicas.len() {
            let delay = self.span(0..2_000) + self.latency();
            self.after(delay, move |sim| sim.doubt(index));
        }
    }
}
