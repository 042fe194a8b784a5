use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, Status};

/// Kubelets report every 10 s, and an elected pod's grant must outlast the gap.
pub const SHORTEST_ELECT_LEASE: Duration = Duration::from_secs(15);
pub const MOST_PERMITS: u32 = 100;

/// Who may hold the lock, and for how long.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "holdfast.dev",
    version = "v1alpha1",
    kind = "DistributedLock",
    shortname = "dlock",
    namespaced,
    status = "Status",
    derive = "PartialEq",
    doc = "A lock that lets one pod at a time do a job. Its lease is kept in Redis."
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The pods of this namespace that may hold the lock. Give this or holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Holds the lock under this name while the resource exists. Deleting the resource releases it. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub holder: Option<String>,
    /// Elect: the operator picks a pod and writes the grant into its annotation grant.holdfast.dev/NAME. Request: pods
    /// ask for the lock, with `holdfast run` or over HTTPS. Immutable.
    #[serde(default)]
    pub mode: Mode,
    /// How long a grant lasts without a renewal, such as 30s or 1m30s: at least 15s for elected pods, else 1s, and at
    /// most 1h.
    #[serde(default = "default_lease")]
    #[schemars(length(max = 32))]
    pub lease_duration: String,
    /// Which pods Elect mode picks and renews: those that are Ready, or those whose containers are Running, ready or
    /// not.
    #[serde(default)]
    pub eligibility: Eligibility,
    /// A grant ends this long after it began, so that a stuck holder cannot keep the lock. Such as 1h; at least 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub max_hold_duration: Option<String>,
    /// Stops new grants through this resource. A present holder is renewed until it finishes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// How many may hold the lock at once, from 1 to 100. Not with holder, key or lockRef. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_PERMITS))]
    pub permits: Option<u32>,
    /// Contends for the lock of this other DistributedLock in the namespace. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub lock_ref: Option<String>,
    /// The exact Redis key, to share the lock with other clusters or clients. It must begin with a prefix that the
    /// administrator allows for this namespace. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub key: Option<String>,
}

fn default_lease() -> String {
    crate::grant::show_duration(crate::Lease::default().get())
}

impl Default for Spec {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every field has a default")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Elect,
    Request,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Elect => "Elect",
            Self::Request => "Request",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Eligibility {
    #[default]
    Ready,
    Running,
}
