//! Reads a [`Pod`] straight from the API's JSON, skipping the bulk of it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::pod::{Container, Cost, Phase, Pod, State};
use crate::grant::Moment;
use crate::resource::{DELETION_COST, GRANT_PREFIX, HOLDER_COST, PRIORITY};

/// A pod as `kube` lists and watches it.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(from = "Json")]
pub struct ApiPod {
    pub metadata: ObjectMeta,
    pub pod: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: i64,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: i32,
    state: States,
    last_state: States,
}

#[derive(Default, Deserialize)]
struct States {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

fn seconds(time: Option<Timestamp>) -> i64 {
    time.unwrap_or_default().as_second()
}

impl Detail {
    fn is_guess(&self) -> bool {
        self.reason == "ContainerStatusUnknown"
    }
}

impl ContainerStatus {
    fn read(&self, regular: bool) -> Container {
        let latest_end = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref());
        let state = match &self.state {
            States { running: Some(run), .. } => State::Running { since: seconds(run.started_at) },
            _ if latest_end.is_some_and(Detail::is_guess) => State::Unknown,
            States { terminated: Some(_), .. } => State::Terminated,
            States { waiting: Some(wait), .. } if wait.reason == "CrashLoopBackOff" => State::BackingOff,
            _ => State::Waiting,
        };
        let last_run =
            latest_end.filter(|end| !end.is_guess()).map(|end| (seconds(end.started_at), seconds(end.finished_at)));
        Container {
            name: self.name.as_str().into(),
            regular,
            state,
            restarts: self.restart_count.unsigned_abs(),
            last_run,
        }
    }
}

impl Status {
    fn phase(&self) -> Phase {
        // The garbage collector fails a pod on a lost node and leaves the rest of its status as it was. A kubelet
        // that reports the end of a pod also rewrites ContainersReady.
        let written_off = self.conditions.iter().any(|condition| match &*condition.r#type {
            "ContainersReady" => condition.status == "True" || condition.reason == "ContainersNotReady",
            _ => condition.reason == "DeletionByPodGC",
        });
        match &*self.phase {
            "Running" => Phase::Running,
            "Failed" if written_off || self.container_statuses.is_empty() => Phase::WrittenOff,
            "Failed" | "Succeeded" => Phase::Ended,
            _ => Phase::Pending,
        }
    }
}

impl From<Json> for ApiPod {
    fn from(Json { metadata, spec, status }: Json) -> Self {
        let others = status.init_container_statuses.iter().chain(&status.ephemeral_container_statuses);
        let containers =
            status.container_statuses.iter().map(|it| it.read(true)).chain(others.map(|it| it.read(false)));
        let priority = metadata.annotations.get(PRIORITY).and_then(|text| text.trim().parse::<i64>().ok());
        let pod = Pod {
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            node: spec.node_name.into(),
            created: seconds(metadata.creation_timestamp),
            labels: metadata.labels.iter().collect(),
            priority: priority.unwrap_or_default().clamp(-100, 100) as i8,
            cost: match metadata.annotations.get(DELETION_COST) {
                None => Cost::Unset,
                Some(cost) if cost == HOLDER_COST => Cost::Holdfast,
                Some(_) => Cost::User,
            },
            grants: metadata.annotations.into_iter().filter(|(name, _)| name.starts_with(GRANT_PREFIX)).collect(),
            terminating: metadata.deletion_timestamp.is_some(),
            grace: (Duration::from_secs(metadata.deletion_grace_period_seconds.unsigned_abs()), Moment::BOOT),
            ready: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True"),
            phase: status.phase(),
            containers: containers.collect(),
        };
        let (name, namespace) = (Some(metadata.name), Some(metadata.namespace));
        let resource_version = Some(metadata.resource_version);
        Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, pod }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const END: &str = "2027-01-01T00:00:10Z";
    const END_MILLIS: u64 = 1_798_761_610_000;

    fn pod(phase: &str, condition: (&str, &str), containers: Value) -> Pod {
        let conditions = json!([{"type": condition.0, "status": "False", "reason": condition.1}]);
        let status = json!({"phase": phase, "conditions": conditions, "containerStatuses": containers});
        serde_json::from_value::<ApiPod>(json!({"status": status})).unwrap().pod
    }

    fn ended(name: &str, reason: &str) -> Value {
        json!({"name": name, "state": {"terminated": {"reason": reason, "finishedAt": END}}})
    }

    #[test]
    fn only_the_kubelets_word_proves_death() {
        let by_kubelet = ("ContainersReady", "PodFailed");
        let running = json!({"state": {"running": {}}});
        let lost = json!({"state": {"waiting": {}}, "lastState": {"terminated": {"reason": "ContainerStatusUnknown"}}});
        assert!(pod("Failed", by_kubelet, json!([ended("a", "Error")])).is_dead());
        assert!(pod("Succeeded", ("ContainersReady", "PodCompleted"), json!([ended("a", "Completed")])).is_dead());
        for alive in [
            pod("Running", by_kubelet, json!([ended("a", "Error")])),
            pod("Failed", by_kubelet, json!([])),
            pod("Failed", by_kubelet, json!([ended("a", "Error"), running])),
            pod("Failed", by_kubelet, json!([ended("a", "ContainerStatusUnknown")])),
            pod("Failed", by_kubelet, json!([lost])),
            pod("Failed", ("DisruptionTarget", "DeletionByPodGC"), json!([ended("a", "Error")])),
            pod("Failed", ("ContainersReady", "ContainersNotReady"), json!([ended("a", "Error")])),
        ] {
            assert!(!alive.is_dead(), "{alive:?}");
        }
    }

    #[test]
    fn a_containers_end_frees_only_a_process_that_ran_in_it_before() {
        let pod = pod("Running", ("", ""), json!([ended("a", "Error"), {"name": "b", "state": {"running": {}}}]));
        assert!(pod.has_outlived(Some("a"), END_MILLIS - 1));
        assert!(!pod.has_outlived(Some("a"), END_MILLIS));
        assert!(!pod.has_outlived(Some("b"), 0));
        assert!(!pod.has_outlived(None, 0));
    }

    #[test]
    fn a_clock_that_was_set_back_proves_no_death() {
        let restarted = |at: &str| {
            let container = json!({"name": "a", "state": {"running": {"startedAt": at}}, "lastState": ended("a", "Error")["state"]});
            pod("Running", ("", ""), json!([container]))
        };
        assert!(restarted(END).has_outlived(Some("a"), END_MILLIS - 5000));
        assert!(!restarted("2027-01-01T00:00:01Z").has_outlived(Some("a"), END_MILLIS - 5000));
    }
}
