//! The options that say which cluster and namespace, and the reads that the verbs share.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Api;
use kube::api::ListParams;

use crate::operator::world::{ApiPod, Pod};
use crate::operator::{connect, within};
use crate::resource::DistributedLock;

pub const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long)]
    context: Option<String>,
}

pub struct Cluster {
    pub client: kube::Client,
    pub namespace: String,
}

impl ClusterArgs {
    pub async fn connect(&self) -> Result<Cluster> {
        let client = connect(self.context.clone()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        Ok(Cluster { namespace: object_name(&namespace).map_err(|error| anyhow!(error))?, client })
    }
}

/// A name becomes part of a URL.
pub fn object_name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.starts_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c));
    valid
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not a name: write lower-case letters, digits, - and ."))
}

impl Cluster {
    pub fn locks(&self) -> Api<DistributedLock> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn lock(&self, name: &str) -> Result<DistributedLock> {
        let found = within(PATIENCE, self.locks().get_opt(name)).await?;
        found.with_context(|| {
            format!("the namespace {} has no lock {name}; list them with `holdfast status -A`", self.namespace)
        })
    }

    /// The pods that a lock selects.
    pub async fn pods(&self, lock: &DistributedLock) -> Result<Vec<Pod>> {
        let Some(selector) = &lock.spec.selector else { return Ok(Vec::new()) };
        let labels: Vec<_> = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let api = Api::<ApiPod>::namespaced(self.client.clone(), &self.namespace);
        let pods = within(PATIENCE, api.list(&ListParams::default().labels(&labels.join(",")))).await?;
        Ok(pods.into_iter().map(|it| it.pod).filter(|pod| selector.matches(&pod.labels)).collect())
    }
}
