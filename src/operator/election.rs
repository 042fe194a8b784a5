//! Picks the replica that reconciles, through a Kubernetes Lease so that it can report an outage of Redis.
//!
//! Two reconcilers are wasteful but safe. So a replica stops only when it sees another's name in the Lease.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::actor::Actors;
use super::api::{RETRY, store, within};
use super::replica::Replica;
use super::watch::follow_one;
use crate::grant::Moment;

const RENEWAL: Duration = Duration::from_secs(5);
/// With a heartbeat's 10 s, this must fit into the default lease.
const TERM: Duration = Duration::from_secs(12);

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

fn claimed_by(identity: Option<&str>, mut lease: Lease) -> Lease {
    lease.spec = Some(LeaseSpec {
        holder_identity: identity.map(Into::into),
        lease_duration_seconds: Some(TERM.as_secs() as i32),
        renew_time: Some(MicroTime(jiff::Timestamp::now())),
        ..LeaseSpec::default()
    });
    lease
}

fn reconcile(replica: &Arc<Replica>) -> DropGuard {
    tracing::info!("reconciling");
    let stop = CancellationToken::new();
    tokio::spawn(Actors::run(replica.clone(), stop.clone()));
    tokio::spawn(stop.clone().run_until_cancelled_owned(super::endpoint::keep(replica.clone())));
    stop.drop_guard()
}

/// Takes part until `stop`, and then makes way at once.
pub async fn campaign(replica: &Arc<Replica>, stop: &CancellationToken) {
    let (name, me) = (&replica.settings.name, replica.settings.identity.as_str());
    let api: Api<Lease> = replica.api(Some(&replica.settings.namespace));
    let mut reconciling = None;
    stop.run_until_cancelled(async {
        let mut watched = follow_one(api.clone(), name.clone()).await;
        let mut lease = watched.borrow_and_update().clone().unwrap_or_default();
        // When this machine saw the Lease change: another's clock cannot be compared with it.
        let (mut changed, mut retry_at) = (Moment::now(), Moment::BOOT);
        loop {
            let write_at = match holder(&lease) {
                None => Moment::BOOT,
                Some(holder) if holder == me => {
                    reconciling.get_or_insert_with(|| reconcile(replica));
                    changed + RENEWAL
                }
                Some(holder) => {
                    if reconciling.take().is_some() {
                        tracing::info!(holder, "another replica reconciles");
                    }
                    changed + TERM
                }
            };
            let latest = tokio::select! {
                Ok(()) = watched.changed() => Ok(watched.borrow_and_update().clone().unwrap_or_default()),
                () = write_at.max(retry_at).reached() => {
                    retry_at = Moment::now() + RETRY;
                    match store(&api, name, claimed_by(Some(me), lease.clone())).await {
                        Err(error) if error.is_outdated() => within(RETRY, api.get_opt(name)).await.map(Option::unwrap_or_default),
                        written => written,
                    }
                }
            };
            match latest {
                Ok(latest) if latest.metadata.resource_version == lease.metadata.resource_version => {}
                Ok(latest) => (lease, changed) = (latest, Moment::now()),
                Err(error) => tracing::warn!(%error, "cannot write the replicas' Lease"),
            }
        }
    })
    .await;
    if reconciling.take().is_some()
        && let Ok(lease) = within(RETRY, api.get(name)).await
        && holder(&lease) == Some(me)
    {
        _ = store(&api, name, claimed_by(None, lease)).await;
    }
}
