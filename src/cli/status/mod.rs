//! `holdfast status`

mod text;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use text::{Details, Table};

use super::cluster::{Cluster, ClusterArgs, PATIENCE, object_name};
use super::{print, say};
use crate::operator::{Change, HEARTBEAT_NAMESPACE, follow, within};
use crate::resource::{DistributedLock, Mode};

#[derive(clap::Args)]
pub struct Args {
    /// Explain this lock [default: list all]
    #[arg(value_parser = object_name)]
    lock: Option<String>,
    /// List the locks of every namespace
    #[arg(short = 'A', long, conflicts_with = "lock")]
    all_namespaces: bool,
    /// Print the resources
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Format {
    fn show(self, value: &impl serde::Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => format!("---\n{}", serde_yaml::to_string(value)?),
        })
    }
}

pub async fn run(args: Args) -> Result<u8> {
    let cluster = args.cluster.connect().await?;
    let api = if args.all_namespaces { Api::all(cluster.client.clone()) } else { cluster.locks() };
    let mut locks = match &args.lock {
        Some(name) => vec![cluster.lock(name).await?],
        None => match within(PATIENCE, api.list(&ListParams::default())).await {
            Err(error) if error.code == 404 => {
                anyhow::bail!("this cluster has no DistributedLock CRD; install the chart")
            }
            listed => listed?.items,
        },
    };
    locks.iter_mut().for_each(|lock| lock.metadata.managed_fields = None);
    let mut table = Table::new(args.all_namespaces);
    match (args.output, &args.lock) {
        (Some(format), None) => print(format.show(&json!({"apiVersion": "v1", "kind": "List", "items": locks}))?)?,
        (None, None) if locks.is_empty() && !args.watch => {
            say(format_args!("no locks in {}", if args.all_namespaces { "any namespace" } else { &cluster.namespace }));
            0
        }
        (None, None) => print(table.with_heading(&locks, Timestamp::now()))?,
        (_, Some(_)) => print(show(&args, &cluster, &mut table, &locks[0]).await?)?,
    };
    if args.watch {
        watch(&args, &cluster, api, locks, table).await?;
    }
    Ok(0)
}

async fn watch(
    args: &Args,
    cluster: &Cluster,
    api: Api<DistributedLock>,
    shown: Vec<DistributedLock>,
    mut table: Table,
) -> Result<()> {
    let mut versions: std::collections::HashMap<_, _> =
        shown.iter().map(|it| (it.uid(), it.resource_version())).collect();
    let (sender, mut changed) = tokio::sync::mpsc::unbounded_channel();
    let following = follow(api, args.lock.as_deref(), std::time::Duration::MAX, |change| match change {
        Change::Listed(lock) | Change::Changed(lock) => {
            if versions.insert(lock.uid(), lock.resource_version()) != Some(lock.resource_version()) {
                _ = sender.send(lock);
            }
        }
        Change::Deleted(lock) => {
            versions.remove(&lock.uid());
            say(format_args!("{} was deleted", lock.name_any()));
        }
        Change::Failed(error) => say(format_args!("{error}")),
        Change::Listing | Change::ListEnded => {}
    });
    let printing = async {
        while let Some(mut lock) = changed.recv().await {
            lock.metadata.managed_fields = None;
            let gap = if args.lock.is_some() && args.output.is_none() { "\n" } else { "" };
            print(format!("{gap}{}", show(args, cluster, &mut table, &lock).await?))?;
        }
        Ok(())
    };
    tokio::select! { () = following => Ok(()), ended = printing => ended }
}

async fn show(args: &Args, cluster: &Cluster, table: &mut Table, lock: &DistributedLock) -> Result<String> {
    match (args.output, &args.lock) {
        (Some(format), _) => format.show(lock),
        (None, None) => Ok(table.row(lock, Timestamp::now())),
        (None, Some(_)) => Ok(gather(cluster, lock).await.to_string()),
    }
}

/// Whatever the user may not read is left out.
async fn gather<'a>(cluster: &Cluster, lock: &'a DistributedLock) -> Details<'a> {
    let about = ListParams::default().fields(&format!("involvedObject.uid={}", lock.uid().unwrap_or_default()));
    let events = Api::<Event>::namespaced(cluster.client.clone(), &cluster.namespace);
    let heartbeats = async {
        let leases = Api::<Lease>::namespaced(cluster.client.clone(), HEARTBEAT_NAMESPACE);
        (lock.spec.mode == Mode::Elect).then_some(())?;
        within(PATIENCE, leases.list(&ListParams::default())).await.ok()
    };
    let (pods, events, heartbeats) =
        tokio::join!(cluster.pods(lock), within(PATIENCE, events.list(&about)), heartbeats);
    let heartbeat = |lease: Lease| Some((lease.metadata.name?, lease.spec?.renew_time?.0));
    Details {
        lock,
        pods: pods.map_err(|error| error.to_string()),
        events: events.map(|list| list.items).unwrap_or_default(),
        heartbeats: heartbeats.into_iter().flatten().filter_map(heartbeat).collect(),
        now: Timestamp::now(),
    }
}
