//! Checks an installation from the inside, with the operator's own rights and connections.

use futures::future::join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{Patch, PostParams};
use kube::{Api, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{PATIENCE, as_holdfast, within};
use super::bookkeeper::ledger_name;
use super::observe::HEARTBEAT_NAMESPACE;
use super::replica::Replica;
use super::world::{ApiPod, Id};
use crate::grant::{Moment, show_duration};
use crate::lease::Outcome;
use crate::resource::{DistributedLock, ENDPOINT, GRANT_PREFIX, HELD_PREFIX, crd};

const UPGRADE: &str = "Run `helm upgrade` with the chart of the operator's version.";
const MOST_LISTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &str, message: impl ToString) -> Self {
        Self { check: check.into(), level: Level::Ok, message: message.to_string(), fix: None }
    }

    pub fn failure(check: &str, message: impl ToString, fix: &str) -> Self {
        Self { level: Level::Failure, fix: Some(fix.into()), ..Self::ok(check, message) }
    }

    fn warning(check: &str, message: impl ToString, fix: &str) -> Self {
        Self { level: Level::Warning, ..Self::failure(check, message, fix) }
    }
}

pub(super) async fn examine(replica: &Replica) -> Vec<Finding> {
    let (crd, rbac, redis, patch, keys) = tokio::join!(
        check_crd(&replica.client),
        check_rbac(replica),
        check_redis(replica),
        check_patch(replica),
        replica.tokens.fetch()
    );
    let keys = match keys {
        Ok(()) => Finding::ok("Signing keys", "pods' tokens can be checked"),
        Err(error) => {
            let fix =
                "Request mode needs the ClusterRole system:service-account-issuer-discovery; bind it to the operator.";
            Finding::failure("Signing keys", error, fix)
        }
    };
    [crd, rbac].into_iter().chain(redis).chain([check_heartbeats(replica), patch, keys]).collect()
}

/// Reads the published schema, which needs no rights.
pub async fn check_crd(client: &kube::Client) -> Finding {
    let version = DistributedLock::api_version(&());
    let request =
        axum::http::Request::get(format!("/openapi/v3/apis/{version}")).body(Vec::new()).expect("the path is fixed");
    let served = match within(PATIENCE, client.request::<Value>(request)).await {
        Ok(document) => document,
        Err(error) if error.code == 404 => {
            return Finding::failure("CRD", format!("{version} is not served"), "Install the chart.");
        }
        Err(error) => return Finding::failure("CRD", error, "Check the API server and the credentials."),
    };
    let served = &served["components"]["schemas"]["dev.holdfast.v1alpha1.DistributedLock"];
    let ours = &crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let missing = ["spec", "status"].into_iter().flat_map(|part| {
        let fields = ours["properties"][part]["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        let absent = fields.filter(move |field| served["properties"][part]["properties"][field].is_null());
        absent.map(move |field| format!("{part}.{field}"))
    });
    match missing.collect::<Vec<_>>().join(", ").as_str() {
        "" => Finding::ok("CRD", format!("{version} has every field of {}", env!("CARGO_PKG_VERSION"))),
        fields => Finding::failure("CRD", format!("the installed CRD lacks {fields}"), UPGRADE),
    }
}

async fn check_rbac(replica: &Replica) -> Finding {
    let (own, name) = (Some(replica.settings.namespace.as_str()), replica.settings.name.as_str());
    let (state, ledger) = (format!("{name}-state"), ledger_name(name));
    let mut needs = vec![
        (Some(HEARTBEAT_NAMESPACE), "coordination.k8s.io", "leases", "", "list watch"),
        (own, "coordination.k8s.io", "leases", name, "get watch update"),
        (own, "", "secrets", &state, "watch update"),
        (own, "", "configmaps", &ledger, "get update"),
    ];
    for scope in replica.scopes().take(MOST_LISTED) {
        needs.extend([
            (scope, "holdfast.dev", "distributedlocks", "", "get list watch patch"),
            (scope, "holdfast.dev", "distributedlocks/status", "", "patch"),
            (scope, "", "pods", "", "get list watch patch"),
            (scope, "events.k8s.io", "events", "", "create"),
            (scope, "", "configmaps", ENDPOINT, "create watch patch delete"),
        ]);
    }
    let api = &Api::<SelfSubjectAccessReview>::all(replica.client.clone());
    let reviews = needs.into_iter().flat_map(|(namespace, group, path, name, verbs)| {
        verbs.split(' ').map(move |verb| async move {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let [group, resource, subresource, name, verb_text] =
                [group, resource, subresource, name, verb].map(|it| Some(it.to_owned()));
            let attributes = ResourceAttributes {
                namespace: namespace.map(Into::into),
                group,
                resource,
                subresource,
                name,
                verb: verb_text,
                ..Default::default()
            };
            let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let review = within(PATIENCE, api.create(&PostParams::default(), &review)).await?;
            let denied = review.status.is_none_or(|status| !status.allowed);
            Ok(denied.then(|| format!("{verb} {path} in {}", namespace.unwrap_or("all namespaces"))))
        })
    });
    match join_all(reviews.collect::<Vec<_>>())
        .await
        .into_iter()
        .filter_map(Result::transpose)
        .collect::<Result<Vec<_>, super::Failure>>()
    {
        Ok(denied) if denied.is_empty() => Finding::ok("RBAC", "the operator has the rights that it needs"),
        Ok(denied) => Finding::failure("RBAC", format!("the operator may not {}", denied.join(", ")), UPGRADE),
        Err(error) => Finding::failure("RBAC", error, "Check the API server."),
    }
}

async fn check_redis(replica: &Replica) -> Vec<Finding> {
    let store = &replica.store;
    let reach = match store.probe().await {
        Err(error) => {
            return vec![Finding::failure(
                "Redis",
                error,
                "Check that Redis runs, and its URL, password and NetworkPolicy.",
            )];
        }
        Ok(Outcome::Recovering { opens, .. }) => {
            let left = show_duration(std::time::Duration::from_secs(opens.remaining().as_secs() + 1));
            Finding::warning(
                "Redis",
                "it is new or may have lost data",
                &format!("Wait: new grants start after a lease, for shared keys in {left}."),
            )
        }
        Ok(_) => Finding::ok("Redis", "it runs Holdfast's scripts"),
    };
    let info = match store.info("default").await {
        Ok(info) => info,
        Err(error) => return vec![reach, Finding::failure("Redis eviction", error, "Allow INFO in the ACL.")],
    };
    let text = |field: &str| info.get::<String>(field).unwrap_or_default();
    let eviction = match text("maxmemory_policy").as_str() {
        "noeviction" => Finding::ok("Redis eviction", "noeviction"),
        policy if text("maxmemory") == "0" => Finding::ok("Redis eviction", format!("{policy}, with no memory limit")),
        policy => {
            let message = format!("with {policy}, each evicted key stops new grants for a lease");
            Finding::failure("Redis eviction", message, "Set maxmemory-policy to noeviction.")
        }
    };
    let (topology, replicas) = (store.config().url.topology_name(), text("connected_slaves"));
    let topology = if topology == "standalone" && replicas != "0" {
        let fix = "Use redis+sentinel:// or redis+cluster://, or make sure that a deposed primary takes no writes.";
        Finding::warning("Redis topology", format!("a standalone URL, and {replicas} replicas"), fix)
    } else {
        Finding::ok("Redis topology", format!("{topology}, {replicas} replicas of the primary"))
    };
    vec![reach, eviction, topology]
}

fn check_heartbeats(replica: &Replica) -> Finding {
    const CHECK: &str = "Node heartbeats";
    const FIX: &str = "Check those kubelets. Elect mode grants nothing to pods on such nodes.";
    let world = replica.world();
    let (fresh, stale): (Vec<_>, Vec<_>) = world.beats().partition(|(_, beat)| Moment::now() < beat.fresh_until());
    let names = stale.iter().take(MOST_LISTED).map(|(node, _)| &***node).collect::<Vec<_>>().join(", ");
    match (fresh.len(), stale.len()) {
        (0, _) => Finding::failure(CHECK, "no node has a recent one", FIX),
        (all, 0) => Finding::ok(CHECK, format!("recent on all {all} nodes")),
        (_, count) => Finding::warning(CHECK, format!("{count} nodes have no recent one: {names}"), FIX),
    }
}

/// On one pod in each of the first namespaces with locks, or else on any pod.
async fn check_patch(replica: &Replica) -> Finding {
    let pods: Vec<Id> = {
        let world = replica.world();
        let selected = world
            .namespaces()
            .filter_map(|it| it.locks().find_map(|(name, _)| Some(it.id(&it.members(name).next()?.name))));
        let selected: Vec<_> = selected.take(MOST_LISTED).collect();
        let any = world.namespace(&replica.settings.namespace).into_iter().chain(world.namespaces());
        let any = any.filter_map(|it| Some(it.id(&it.pods().next()?.name))).take(selected.is_empty().into());
        any.chain(selected).collect()
    };
    let marks = json!({"labels": {format!("{HELD_PREFIX}doctor"): "true"}, "annotations": {format!("{GRANT_PREFIX}doctor"): ""}});
    let (patch, params) = (&Patch::Merge(json!({"metadata": marks})), &as_holdfast().dry_run());
    let tries = pods.iter().map(|pod| async move {
        let tried = within(PATIENCE, replica.api::<ApiPod>(Some(&pod.namespace)).patch(&pod.name, params, patch)).await;
        tried.err().filter(|error| !error.is_outdated()).map(|error| format!("{pod}: {error}"))
    });
    match join_all(tries).await.into_iter().flatten().next() {
        Some(refusal) => {
            let fix =
                format!("Let the operator set the labels {HELD_PREFIX}* and the annotations {GRANT_PREFIX}* on pods.");
            Finding::failure("Pod patch", refusal, &fix)
        }
        None => Finding::ok("Pod patch", format!("a dry run passed on {} pods", pods.len())),
    }
}
