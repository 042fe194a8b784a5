//! Reads a lock from the API's JSON, skipping the bulk of its metadata. One that is unreadable fails no list.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, from_value};

use crate::resource::DistributedLock;

/// A lock as `kube` lists and watches it.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = DistributedLock)]
#[serde(from = "Json")]
pub struct ApiLock {
    pub metadata: ObjectMeta,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    metadata: Metadata,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    annotations: Option<BTreeMap<String, String>>,
}

impl From<Json> for ApiLock {
    fn from(Json { metadata, spec, status }: Json) -> Self {
        let Metadata { name, namespace, uid, resource_version, generation, annotations } = metadata;
        let metadata =
            ObjectMeta { name, namespace, uid, resource_version, generation, annotations, ..ObjectMeta::default() };
        Self { metadata, spec, status }
    }
}

impl ApiLock {
    pub fn read(self) -> serde_json::Result<DistributedLock> {
        Ok(DistributedLock { metadata: self.metadata, spec: from_value(self.spec)?, status: from_value(self.status)? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_reads_what_the_full_type_does() {
        let metadata = json!({
            "name": "job", "namespace": "shop", "uid": "u", "resourceVersion": "7", "generation": 2,
            "annotations": {"a": "b"},
        });
        for status in [Value::Null, json!({"observedGeneration": 2, "fencingToken": 1_799_087_186_657_277_u64})] {
            let json = json!({"metadata": metadata, "spec": {"holder": "me"}, "status": status});
            assert_eq!(ApiLock::deserialize(&json).unwrap().read().unwrap(), from_value(json).unwrap());
        }
    }

    #[test]
    fn a_lock_of_a_newer_kind_fails_alone() {
        let list: Vec<ApiLock> = from_value(json!([{"spec": {"mode": "Lottery"}}, {"spec": {}}])).unwrap();
        assert_eq!(list.into_iter().map(|lock| lock.read().is_ok()).collect::<Vec<_>>(), [false, true]);
    }
}
