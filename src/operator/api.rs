//! Calls to the API server. Each has a deadline, since `kube` sets none.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event as ApiEvent;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource};
use serde_json::Value;

use super::decide::Event;
use super::replica::Replica;
use super::world::{ApiLock, ApiPod, Id, Now, Source};
use crate::grant::{Moment, show_duration};
use crate::resource::DistributedLock;

pub const PATIENCE: Duration = Duration::from_secs(5);
/// Short, because a lock's next renewal waits behind its status.
const STATUS_PATIENCE: Duration = Duration::from_secs(2);
pub const RETRY: Duration = Duration::from_secs(2);
const LONGEST_NOTE: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The HTTP status, or 0 if no answer came.
    pub code: u16,
    pub message: String,
}

impl Failure {
    /// The object has changed or gone since the write was decided on.
    pub fn is_outdated(&self) -> bool {
        // A patch that names another UID is refused as a change of an immutable field.
        matches!(self.code, 404 | 409) || (self.code == 422 && self.message.contains("metadata.uid"))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: status.code, message: status.message },
            other => {
                let cause = anyhow::Error::from(other).root_cause().to_string();
                Self { code: 0, message: format!("cannot reach the API server: {cause}") }
            }
        }
    }
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let silent =
        |_| Failure { code: 0, message: format!("the API server did not answer within {}", show_duration(limit)) };
    Ok(tokio::time::timeout(limit, call).await.map_err(silent)??)
}

/// A client for a kubeconfig's context, or for the pod that this runs in.
pub async fn connect(context: Option<String>) -> anyhow::Result<kube::Client> {
    crate::use_ring();
    let mut config = match context {
        None => kube::Config::infer().await?,
        context => {
            kube::Config::from_kubeconfig(&kube::config::KubeConfigOptions { context, ..Default::default() }).await?
        }
    };
    // A write that is retried late was decided on an old state.
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub fn as_holdfast() -> PatchParams {
    PatchParams { field_manager: Some("holdfast".into()), ..PatchParams::default() }
}

impl Replica {
    /// `Ok` also where the write was out of date and the world has been brought up to date instead.
    pub async fn patch_pod(&self, id: &Id, version: &str, patch: Value) -> Result<(), Failure> {
        let api = Api::<ApiPod>::namespaced(self.client.clone(), &id.namespace);
        let written = within(PATIENCE, api.patch(&id.name, &as_holdfast(), &Patch::Merge(patch))).await;
        self.metrics.wrote("pod", &written);
        let known = || self.world().namespace(&id.namespace).and_then(|it| Some(it.pod(&id.name)?.version.clone()));
        let is_unchanged = || known().as_deref() == Some(version);
        match written {
            Ok(pod) => self.change_pods(|world| world.put_pod(&id.namespace, pod.pod, Source::Reply, Moment::now())),
            Err(failure) if !failure.is_outdated() => return Err(failure),
            Err(_) if !is_unchanged() => {}
            Err(failure) => {
                let pod = within(PATIENCE, api.get_opt(&id.name)).await?;
                if is_unchanged() {
                    self.change_pods(|world| world.set_pod(id, pod.map(|it| it.pod), Moment::now()));
                }
                return if is_unchanged() { Err(failure) } else { Ok(()) };
            }
        }
        // Or admission control has undone it, and it would be tried again without a pause.
        if is_unchanged() { Err(Failure { code: 0, message: "the patch had no effect".into() }) } else { Ok(()) }
    }

    /// Says whether it was written. If not, it was out of date, and the world has been brought up to date.
    pub async fn patch_lock(&self, id: &Id, version: &str, patch: Value) -> Result<bool, Failure> {
        let api = Api::<ApiLock>::namespaced(self.client.clone(), &id.namespace);
        let (is_status, params, patch) = (patch.get("status").is_some(), as_holdfast(), Patch::Merge(patch));
        let written = match is_status {
            true => within(STATUS_PATIENCE, api.patch_status(&id.name, &params, &patch)).await,
            false => within(STATUS_PATIENCE, api.patch(&id.name, &params, &patch)).await,
        };
        self.metrics.wrote(if is_status { "status" } else { "lock" }, &written);
        let is_unchanged = || self.world().lock(id).is_some_and(|lock| lock.version == version);
        let read = |lock: ApiLock| lock.read().map_err(kube::Error::SerdeError);
        match written {
            Ok(lock) => {
                let lock = read(lock)?;
                self.change_lock(id, |world| world.put_lock(lock, Source::Reply, Now::read()));
                Ok(true)
            }
            Err(failure) if !failure.is_outdated() => Err(failure),
            Err(_) if !is_unchanged() => Ok(false),
            Err(failure) => {
                let lock = within(STATUS_PATIENCE, api.get_opt(&id.name)).await?.map(read).transpose()?;
                if is_unchanged() {
                    self.change_lock(id, |world| match lock {
                        Some(lock) => world.put_lock(lock, Source::List, Now::read()),
                        None => world.set_lock(id, None, Moment::now()),
                    });
                }
                if is_unchanged() { Err(failure) } else { Ok(false) }
            }
        }
    }

    /// `kube`'s recorder would merge grants to different pods into one Event.
    pub async fn record(&self, id: &Id, uid: String, Event { reason, mut note, warning }: Event) {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let (namespace, name) = (Some(id.namespace.to_string()), Some(id.name.to_string()));
        let event = ApiEvent {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", id.name)), ..ObjectMeta::default() },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            regarding: Some(ObjectReference {
                api_version: Some(DistributedLock::api_version(&()).into()),
                kind: Some(DistributedLock::kind(&()).into()),
                namespace,
                name,
                uid: Some(uid),
                ..ObjectReference::default()
            }),
            action: Some("Reconcile".into()),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            note: Some(note),
            reporting_controller: Some("holdfast.dev/operator".into()),
            reporting_instance: Some(self.settings.identity.clone()),
            ..ApiEvent::default()
        };
        let api = Api::namespaced(self.client.clone(), &id.namespace);
        let written = within(PATIENCE, api.create(&PostParams::default(), &event)).await;
        self.metrics.wrote("event", &written);
        if let Err(error) = written {
            tracing::debug!(lock = %id, %error, "cannot record an Event");
        }
    }
}

/// Replaces the version of the object that was read, or creates one that was not found.
pub async fn store<K>(api: &Api<K>, name: &str, mut object: K) -> Result<K, Failure>
where
    K: Resource + Clone + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let params = PostParams { field_manager: as_holdfast().field_manager, ..PostParams::default() };
    object.meta_mut().name = Some(name.into());
    match object.meta().resource_version {
        Some(_) => within(PATIENCE, api.replace(name, &params, &object)).await,
        None => within(PATIENCE, api.create(&params, &object)).await,
    }
}
