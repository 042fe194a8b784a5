//! Keeps the ConfigMap that tells pods where the Request API is, in each namespace with a Request lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::api::{PATIENCE, RETRY, as_holdfast, within};
use super::replica::Replica;
use super::watch::{Change, complain, follow};
use super::world::{Id, Name};
use crate::resource::{ENDPOINT, Mode};

/// Lets a burst of new locks be handled as one.
const SETTLE: Duration = Duration::from_millis(20);
const WRITES: usize = 8;

type Data = BTreeMap<String, String>;

pub async fn keep(replica: Arc<Replica>) {
    let (present, changed) = (&Mutex::new(BTreeMap::<Name, Data>::new()), &Notify::new());
    let watches = replica.scopes().map(|scope| {
        follow(replica.api::<ConfigMap>(scope), Some(ENDPOINT), Duration::MAX, move |change| {
            match change {
                Change::Listing => present.lock().retain(|name, _| scope.is_some_and(|scope| **name != *scope)),
                Change::Listed(map) | Change::Changed(map) => {
                    present.lock().insert(Id::of(&map.metadata).namespace, map.data.unwrap_or_default());
                }
                Change::Deleted(map) => _ = present.lock().remove(&Id::of(&map.metadata).namespace),
                Change::ListEnded => {}
                Change::Failed(error) => return complain::<ConfigMap>(&error),
            }
            changed.notify_one();
        })
    });
    let writing = async {
        let mut authorities = replica.authorities.clone();
        loop {
            tokio::select! {
                () = changed.notified() => {}
                () = replica.locks_changed.notified() => {}
                Ok(()) = authorities.changed() => {}
            }
            tokio::time::sleep(SETTLE).await;
            let url = replica.settings.url.as_str().trim_end_matches('/').to_owned();
            let data = Data::from([("url".into(), url), ("ca.crt".into(), authorities.borrow_and_update().clone())]);
            let changes = changes(&replica, &present.lock(), &data);
            let writes = futures::stream::iter(changes)
                .map(|(namespace, wanted)| write(&replica, namespace, wanted.then_some(&data)));
            if writes.buffer_unordered(WRITES).fold(false, async |any, written| any || !written).await {
                tokio::time::sleep(RETRY).await;
                changed.notify_one();
            }
        }
    };
    tokio::join!(futures::future::join_all(watches), writing);
}

/// The namespaces to write to, and whether each is to have the ConfigMap.
fn changes(replica: &Replica, present: &BTreeMap<Name, Data>, data: &Data) -> Vec<(Name, bool)> {
    let world = replica.world();
    let needs = world.namespaces().filter(|it| it.locks().any(|(_, lock)| lock.spec.mode == Mode::Request));
    let wanted: BTreeSet<&Name> = needs.map(|namespace| &namespace.name).collect();
    let is_current = |found: &Data| data.iter().all(|(key, value)| found.get(key) == Some(value));
    let missing = wanted.iter().filter(|name| !present.get(**name).is_some_and(is_current));
    // One with another URL is not this installation's to delete.
    let needless = present.iter().filter(|(name, found)| !wanted.contains(name) && found.get("url") == data.get("url"));
    missing.map(|name| (Name::clone(name), true)).chain(needless.map(|(name, _)| (name.clone(), false))).collect()
}

async fn write(replica: &Replica, namespace: Name, data: Option<&Data>) -> bool {
    let api = replica.api::<ConfigMap>(Some(&namespace));
    let written = match data {
        Some(data) => {
            let metadata = json!({"name": ENDPOINT, "labels": {"app.kubernetes.io/managed-by": "holdfast"}});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
            within(PATIENCE, api.patch(ENDPOINT, &as_holdfast().force(), &Patch::Apply(map))).await.map(drop)
        }
        None => within(PATIENCE, api.delete(ENDPOINT, &DeleteParams::default())).await.map(drop),
    };
    replica.metrics.wrote("endpoint", &written);
    let failure = written.err().filter(|error| error.code != 404);
    failure.inspect(|error| tracing::warn!(%namespace, %error, "cannot write {ENDPOINT}")).is_none()
}
