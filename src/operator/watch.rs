//! Watches that notice when they have gone silent.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::api::Failure;

/// The server ends each watch after this many seconds, so one that is dead is found out by then.
const WATCH_SECONDS: u32 = 60;
const PAGE_PATIENCE: Duration = Duration::from_secs(20);
const PAGE: u32 = 250;
const RETRY: Duration = Duration::from_secs(1);
/// A watch that always fails would otherwise cost a whole list every second.
const SLOWEST_RELIST: Duration = Duration::from_secs(8);

pub enum Change<K> {
    /// A list begins.
    Listing,
    Listed(K),
    /// Whatever was not in the list is gone.
    ListEnded,
    Changed(K),
    Deleted(K),
    /// It will be tried again.
    Failed(Failure),
}

/// Never returns. Starts anew after a failure, or `silence` without an event. `name` limits it to the objects of that name.
pub async fn follow<K>(api: Api<K>, name: Option<&str>, silence: Duration, mut on: impl FnMut(Change<K>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE);
    config.field_selector = name.map(|name| format!("metadata.name={name}"));
    let mut relist_after = RETRY;
    loop {
        let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
        let mut listing = true;
        loop {
            let limit = if listing { PAGE_PATIENCE.min(silence) } else { silence };
            let Ok(Some(event)) = tokio::time::timeout(limit, events.next()).await else { break };
            listing = matches!(event, Ok(Event::Init | Event::InitApply(_))) || (listing && event.is_err());
            if matches!(event, Ok(Event::Apply(_) | Event::Delete(_))) {
                relist_after = RETRY;
            }
            match event {
                Ok(Event::Init) => on(Change::Listing),
                Ok(Event::InitApply(object)) => on(Change::Listed(object)),
                Ok(Event::InitDone) => on(Change::ListEnded),
                Ok(Event::Apply(object)) => on(Change::Changed(object)),
                Ok(Event::Delete(object)) => on(Change::Deleted(object)),
                Err(error) => {
                    on(Change::Failed(match error {
                        watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
                            error.into()
                        }
                        other => Failure { code: 0, message: other.to_string() },
                    }));
                    let pause = if listing { RETRY } else { relist_after };
                    tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
                    // `kube` would resume at its last version, which a restored etcd reaches only after many changes.
                    if !listing {
                        relist_after = (relist_after * 2).min(SLOWEST_RELIST);
                        break;
                    }
                }
            }
        }
        if listing {
            on(Change::Failed(Failure { code: 0, message: "the API server does not answer".into() }));
        }
    }
}

pub fn complain<K: Resource<DynamicType = ()>>(error: &Failure) {
    tracing::warn!(%error, "cannot watch {}", K::plural(&()));
}

/// The latest state of one object, from the moment that it is known to exist or not.
pub async fn follow_one<K>(api: Api<K>, name: String) -> watch::Receiver<Option<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let (sender, mut receiver) = watch::channel(None);
    tokio::spawn(async move {
        let mut listed = None;
        let following = follow(api, Some(&name), Duration::MAX, |change| match change {
            Change::Listing => listed = None,
            Change::Listed(object) => listed = Some(object),
            Change::ListEnded => _ = sender.send(listed.take()),
            Change::Changed(object) => _ = sender.send(Some(object)),
            Change::Deleted(_) => _ = sender.send(None),
            Change::Failed(error) => complain::<K>(&error),
        });
        tokio::select! { () = following => {}, () = sender.closed() => {} }
    });
    _ = receiver.changed().await;
    receiver
}
