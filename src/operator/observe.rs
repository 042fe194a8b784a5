//! Keeps the world in step with the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::replica::Replica;
use super::watch::{Change, complain, follow};
use super::world::{ApiLock, ApiPod, FRESH, Id, Now, Source, World};
use crate::grant::Moment;

pub const HEARTBEAT_NAMESPACE: &str = "kube-node-lease";
const HOUSEKEEPING: Duration = Duration::from_secs(30);

/// A kind of object that the world holds.
trait Observed:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
    const SILENCE: Duration = Duration::MAX;
    fn put(self, replica: &Replica, source: Source);
    fn remove(replica: &Replica, id: &Id);
    fn known(world: &World) -> Vec<Id>;
}

impl Observed for ApiLock {
    fn put(self, replica: &Replica, source: Source) {
        let id = Id::of(self.meta());
        match self.read() {
            Ok(lock) => replica.change_lock(&id, |world| world.put_lock(lock, source, Now::read())),
            Err(error) => {
                tracing::error!(lock = %id, %error, "cannot read this lock; is the CRD newer than the operator?");
                Self::remove(replica, &id);
            }
        }
    }

    fn remove(replica: &Replica, id: &Id) {
        replica.change_lock(id, |world| world.set_lock(id, None, Moment::now()));
    }

    fn known(world: &World) -> Vec<Id> {
        world.namespaces().flat_map(|it| it.locks().map(|(name, _)| it.id(name))).collect()
    }
}

impl Observed for ApiPod {
    fn put(self, replica: &Replica, source: Source) {
        let namespace = Id::of(&self.metadata).namespace;
        replica.change_pods(|world| world.put_pod(&namespace, self.pod, source, Moment::now()));
    }

    fn remove(replica: &Replica, id: &Id) {
        replica.change_pods(|world| world.set_pod(id, None, Moment::now()));
    }

    fn known(world: &World) -> Vec<Id> {
        world.namespaces().flat_map(|it| it.pods().map(|pod| it.id(&pod.name))).collect()
    }
}

impl Observed for Lease {
    const SILENCE: Duration = FRESH;

    fn put(self, replica: &Replica, _: Source) {
        let stamp = self.spec.and_then(|spec| spec.renew_time).map(|time| time.0);
        replica.change(|world| world.set_beat(&Id::of(&self.metadata).name, stamp, Now::read()));
    }

    fn remove(replica: &Replica, id: &Id) {
        replica.change(|world| world.set_beat(&id.name, None, Now::read()));
    }

    fn known(world: &World) -> Vec<Id> {
        world.beats().map(|(node, _)| Id { namespace: HEARTBEAT_NAMESPACE.into(), name: node.clone() }).collect()
    }
}

/// Starts the watches, and returns once each has listed.
pub async fn start(replica: &Arc<Replica>) {
    let mut lists = vec![observe::<Lease>(replica, Some(HEARTBEAT_NAMESPACE))];
    for scope in replica.scopes() {
        lists.extend([observe::<ApiLock>(replica, scope), observe::<ApiPod>(replica, scope)]);
    }
    futures::future::join_all(lists).await;
    let replica = replica.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(HOUSEKEEPING).await;
            replica.forget();
        }
    });
}

fn observe<K: Observed>(replica: &Arc<Replica>, scope: Option<&str>) -> oneshot::Receiver<()> {
    let (api, replica, scope) = (replica.api::<K>(scope), replica.clone(), scope.map(str::to_owned));
    let (listed, first_list) = oneshot::channel();
    let (mut listed, mut unseen) = (Some(listed), HashSet::new());
    tokio::spawn(follow(api as Api<K>, None, K::SILENCE, move |change| match change {
        Change::Listing => {
            let in_scope = |id: &Id| scope.as_deref().is_none_or(|namespace| *id.namespace == *namespace);
            unseen = K::known(&replica.world()).into_iter().filter(in_scope).collect();
        }
        Change::Listed(object) => {
            unseen.remove(&Id::of(object.meta()));
            object.put(&replica, Source::List);
        }
        Change::ListEnded => {
            std::mem::take(&mut unseen).iter().for_each(|id| K::remove(&replica, id));
            drop(listed.take());
        }
        Change::Changed(object) => object.put(&replica, Source::Watch),
        Change::Deleted(object) => {
            // Its last state may be the only one that shows its end.
            let id = Id::of(object.meta());
            object.put(&replica, Source::Watch);
            K::remove(&replica, &id);
        }
        Change::Failed(error) => complain::<K>(&error),
    }));
    first_list
}
