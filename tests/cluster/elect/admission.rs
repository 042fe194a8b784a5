//! Admission control refuses the operator's writes.

use axum::http::Method;

use crate::support::api::cluster;
use crate::support::faults::Undo;
use crate::support::*;

const REFUSAL: &str = "frozen for the audit";

/// Refuses every update of `resource` in the namespace. `probe` is an object that shows when that has begun.
fn refuse<'a>(ns: &'a Namespace, resource: &str, (kind, probe): (Kind, &str)) -> Undo<'a> {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    let name = &ns.name;
    cluster().apply(&format!(
        "
apiVersion: {VERSION}
kind: ValidatingAdmissionPolicy
metadata: {{name: {name}}}
spec:
  matchConstraints:
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {name}}}}}
    resourceRules: [{{apiGroups: ['*'], apiVersions: ['*'], operations: [UPDATE], resources: [{resource}]}}]
  validations: [{{expression: 'false', message: {REFUSAL}}}]
---
apiVersion: {VERSION}
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: {name}}}
spec: {{policyName: {name}, validationActions: [Deny]}}
"
    ));
    let undo = Undo::with(move || {
        cluster().delete(Kind(VERSION, "ValidatingAdmissionPolicyBinding"), name);
        cluster().delete(Kind(VERSION, "ValidatingAdmissionPolicy"), name);
    });
    let path = ns.path(kind, &format!("/{probe}?dryRun=All"));
    until("the policy is in force", || {
        ns.request(Method::PATCH, &path, "application/merge-patch+json", &json!({}))
            .is_err_and(|it| it.contains(REFUSAL))
    });
    undo
}

#[test]
fn a_refused_pod_patch_is_quoted_and_the_grant_follows_once_it_is_allowed() {
    let ns = Namespace::shared();
    ns.pod("only", &Worker::elect("job"));
    ns.await_ready(1);
    let policy = refuse(&ns, "pods", (Kind::POD, "only"));
    ns.lock("job", json!({"leaseDuration": "20s"}));
    ns.await_explained("job", "Held", "GrantNotDelivered", &[REFUSAL]);
    assert!(ns.turns("job").stints().is_empty());
    drop(policy);
    ns.await_worker("job");
    ns.await_reason("job", "Held", "Granted");
}

#[test]
fn a_holder_whose_renewals_are_refused_stops_and_work_resumes_with_no_overlap() {
    let ns = Namespace::shared();
    ns.holder_and_standby("job", json!({"leaseDuration": "20s"}), &Worker::elect("job"));
    let policy = refuse(&ns, "pods", (Kind::POD, "first"));
    let promised = ns.expiry("job", "first");
    until("the grant has ended", || now() > promised + 1.0);
    ns.await_reason("job", "Held", "GrantNotDelivered");
    let allowed = now();
    assert!(ns.await_worker("job").end < promised);
    drop(policy);
    until("work resumes", || ns.await_worker("job").end > allowed);
    ns.turns("job").assert_exclusive();
}

#[test]
fn refused_status_writes_stop_neither_work_nor_failover_and_status_catches_up() {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    ns.await_reason("job", "Held", "Granted");
    let policy = refuse(&ns, "distributedlocks/status", (Kind::LOCK, "job/status"));
    ns.delete(Kind::POD, "first");
    let second = ns.await_successor("job", &first);
    ns.assert_works_on("job", &second);
    assert_eq!(ns.status("job")["holderIdentity"], "first");
    drop(policy);
    until("status catches up", || ns.status("job")["fencingToken"] == second.token);
}
