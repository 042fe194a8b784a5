//! `holdfast handover`

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::cluster::{Cluster, ClusterArgs, PATIENCE, object_name};
use super::{print, say};
use crate::grant::{Lease, parse_duration, show_duration};
use crate::operator::world::Pod;
use crate::operator::{follow_one, within};
use crate::resource::{DistributedLock, HANDOVER, HELD, HandoverWish, Holding, Mode, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The DistributedLock
    #[arg(value_parser = object_name)]
    lock: String,
    /// The pod that is to have it [default: the next in line]
    #[arg(long, value_name = "POD")]
    to: Option<String>,
    /// With several permits: the pod that is to give one up
    #[arg(long, value_name = "POD")]
    from: Option<String>,
    /// Stop waiting after D; the hand-over goes on [default: a lease and 30s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    let (cluster, name) = (args.cluster.connect().await?, &args.lock);
    let lock = cluster.lock(name).await?;
    let before = lock.status.clone().unwrap_or_default();
    ensure!(lock.spec.holder.is_none(), "{name} is held under a name, not by a pod; delete it to release it");
    if let Some(to) = args.to.as_ref().filter(|to| before.holdings().any(|holding| holding.name() == *to)) {
        return print(format!("{to} holds {name} already\n"));
    }
    let from = giver(&before, name, args.from.as_deref())?;
    let to = heir(&lock, &before, cluster.pods(&lock).await?, args.to.as_deref())?;
    let wish = HandoverWish { from: from.token().context("the status has no token")?, to };
    let patch = json!({"metadata": {"uid": lock.metadata.uid, "annotations": {HANDOVER: wish.to_string()}}});
    within(PATIENCE, cluster.locks().patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?;

    let lease = lock.spec.lease_duration.parse::<Lease>()?.get();
    say(format_args!("{} keeps {name} until its grant ends, at most {} from now", from.name(), show_duration(lease)));
    let limit = args.timeout.unwrap_or(lease + Duration::from_secs(30));
    let next = tokio::time::timeout(limit, successor(&cluster, name, &before, &wish)).await.ok();
    let next = next.with_context(|| {
        format!("{name} has not moved within {}; see `holdfast status {name}`", show_duration(limit))
    })??;
    match &wish.to {
        Some((to, _)) if to != next.name() => bail!("{to} could not take {name}, which went to {}", next.name()),
        None if next.holder_uid == from.holder_uid => {
            bail!("no other pod took {name}, so {} has it again", from.name())
        }
        _ => print(format!("{} holds {name} with token {}\n", next.name(), next.fencing_token.unwrap_or_default())),
    }
}

fn giver<'a>(status: &'a Status, lock: &str, wished: Option<&str>) -> Result<&'a Holding> {
    let holders: Vec<_> =
        status.holdings().filter(|holding| wished.is_none_or(|name| holding.name() == name)).collect();
    match (&holders[..], wished) {
        ([only], _) | ([only, ..], Some(_)) => Ok(only),
        ([], Some(name)) => bail!("{name} does not hold {lock}"),
        ([], None) => bail!("nobody holds {lock}; see why with `holdfast status {lock}`"),
        _ => bail!("{lock} has several holders; name one with --from"),
    }
}

/// Refuses a hand-over that would only interrupt the work.
fn heir(
    lock: &DistributedLock,
    status: &Status,
    pods: Vec<Pod>,
    wished: Option<&str>,
) -> Result<Option<(String, String)>> {
    let spec = &lock.spec;
    ensure!(spec.suspend != Some(true), "the lock is suspended, so no pod could take it");
    let obstacle = |pod: &Pod| pod.obstacle(spec.eligibility).filter(|_| spec.mode == Mode::Elect || pod.terminating);
    let Some(name) = wished else {
        let is_holder = |pod: &Pod| status.holdings().any(|holding| holding.name() == &*pod.name);
        ensure!(pods.iter().any(|pod| obstacle(pod).is_none() && !is_holder(pod)), "no other pod could take the lock");
        return Ok(None);
    };
    let pod =
        pods.iter().find(|pod| *pod.name == *name).with_context(|| format!("the lock selects no pod named {name}"))?;
    match obstacle(pod) {
        Some(why) => bail!("{name} cannot take the lock: it is {why}"),
        None => Ok(Some((name.into(), pod.uid.to_string()))),
    }
}

async fn successor(cluster: &Cluster, name: &str, before: &Status, wish: &HandoverWish) -> Result<Holding> {
    let (mut latest, mut said) = (follow_one(cluster.locks(), name.into()).await, String::new());
    loop {
        let status = latest.borrow_and_update().clone().context("the lock was deleted")?.status.unwrap_or_default();
        let new = status.holdings().filter(|new| before.holdings().all(|old| old.token() != new.token()));
        let next = new.max_by_key(|new| wish.to.as_ref().is_some_and(|(to, _)| to == new.name()));
        if let Some(next) = next.filter(|_| status.holdings().all(|holding| holding.token() != Some(wish.from))) {
            return Ok(next.clone());
        }
        if let Some(held) = status.condition(HELD).filter(|held| held.message != said) {
            said.clone_from(&held.message);
            say(format_args!("{said}"));
        }
        latest.changed().await?;
    }
}
