use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const HELD: &str = "Held";

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that this status describes.
    #[serde(default = "never_observed")]
    pub observed_generation: i64,
    #[serde(flatten)]
    pub holder: Holding,
    /// With permits above 1: the holders, in place of the fields for a single one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holding>,
    /// How many grants the status has shown. A busy Request lock has more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transitions: Option<i64>,
    /// Elect: how many more pods could hold the lock. Request: how many wait in its queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<i64>,
    /// While the lock waits for an expiry or for Redis to recover: when that ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_grant_at: Option<Time>,
    /// Ready: the operator serves this lock, held or not. Held: a holder of this resource has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn never_observed() -> i64 {
    -1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    /// The holder: a pod's name, or spec.holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder_identity: Option<String>,
    /// The holder's UID. A pod that reads the status acts only if this is its own.
    #[serde(default, rename = "holderUID", skip_serializing_if = "Option::is_none")]
    pub holder_uid: Option<String>,
    /// Greater for each new grant. Have the store that the holder writes to refuse a lower one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fencing_token: Option<i64>,
    /// When the grant began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acquired_at: Option<Time>,
    /// When the grant ends unless it is renewed; for an elected pod, by its node's clock. Left out for short leases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}

impl Holding {
    pub fn token(&self) -> Option<crate::Token> {
        self.fencing_token.map(|number| crate::Token(number.unsigned_abs()))
    }

    pub fn name(&self) -> &str {
        self.holder_identity.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready or Held.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// The cause, for programs.
    pub reason: String,
    /// The cause and what to do, for people.
    pub message: String,
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// When the status last changed between True and False.
    pub last_transition_time: Time,
}

impl Status {
    /// Every holder, whatever the number of permits.
    pub fn holdings(&self) -> impl Iterator<Item = &Holding> {
        [&self.holder].into_iter().chain(&self.holders).filter(|holding| holding.fencing_token.is_some())
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The reason of the condition `Held`, which is the lock's state in a word.
    pub fn state(&self) -> &str {
        self.condition(HELD).map_or("", |condition| &condition.reason)
    }
}
