//! While nothing fails.

use holdfast::grant::GrantNote;

use crate::support::faults::unix;
use crate::support::*;

#[test]
fn one_of_three_pods_works_with_one_token_across_several_leases() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    ns.deploy("job", 3, &Worker::elect("job"));
    ns.kubectl("wait --for=condition=Held dlock/job --timeout 2m").ok();
    let holder = ns.await_worker("job");
    ns.await_ready(3);

    let status = until("status and annotation agree", || {
        let (status, grant) = (ns.status("job"), ns.get(Kind::POD, &holder.pod).grant("job").unwrap());
        assert_eq!((&grant.pod, grant.token.0), (&holder.pod, holder.token));
        (unix(status.text("/expiresAt")) == grant.expiry as f64 && status["waiting"] == 2).then_some(status)
    });
    assert_eq!(status["holderIdentity"], holder.pod);
    assert_eq!(status["holderUID"], holder.uid);
    assert_eq!(status["fencingToken"], holder.token);
    assert_eq!(ns.labelled("job"), [holder.pod.as_str()]);
    assert!(ns.await_event("job", "Granted").contains(&holder.pod));
    assert!(ns.kubectl("get dlock").ok().contains(&holder.pod));
    ns.await_explained("job", "Held", "Granted", &[&holder.pod]);
    ns.await_reason("job", "Ready", "Serving");

    let key = operator::key(&ns.name, "job");
    let fields = Release::stage().redis(&format!("HKEYS {key}"));
    let field = fields[0].as_str().unwrap();
    assert!(field.starts_with(&format!("holdfast {} ", holder.token)) && field.contains(&holder.uid), "{fields}");
    let expiry = ns.expiry("job", &holder.pod);
    let lease_end = Release::stage().redis(&format!("PEXPIRETIME {key}")).as_f64().unwrap() / 1000.0;
    assert!(expiry <= lease_end, "the pod was promised {expiry}, but the lease ends at {lease_end}");

    ns.await_work_past("job", &holder, holder.start + 45.0);
    ns.assert_works_on("job", &holder);
}

#[test]
fn a_named_holder_has_the_lock_until_its_resource_is_deleted() {
    let ns = Namespace::shared();
    ns.lock("release", json!({"holder": "release-42", "leaseDuration": "1h"}));
    ns.await_reason("release", "Held", "Granted");
    let first = ns.status("release");
    assert_eq!(first["holderIdentity"], "release-42");

    ns.delete(Kind::LOCK, "release");
    ns.lock("release", json!({"holder": "release-43", "leaseDuration": "1h"}));
    ns.await_reason("release", "Held", "Granted");
    assert!(ns.status("release")["fencingToken"].as_u64() > first["fencingToken"].as_u64());
}

#[test]
fn a_pod_that_is_not_ready_is_elected_only_with_eligibility_running() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    ns.pod("unready", &Worker::elect("job").gated());
    until("it runs", || ns.get(Kind::POD, "unready")["status"]["phase"] == "Running");
    ns.await_explained("job", "Held", "NoReadyCandidates", &["eligibility"]);
    assert!(ns.turns("job").stints().is_empty());

    ns.lock("job", json!({"eligibility": "Running"}));
    assert_eq!(ns.await_worker("job").pod, "unready");
}

#[test]
fn max_hold_duration_passes_the_lock_from_a_healthy_holder_to_another_pod() {
    let ns = Namespace::shared();
    ns.deploy("job", 2, &Worker::elect("job"));
    ns.await_ready(2);
    ns.lock("job", json!({"leaseDuration": "20s", "maxHoldDuration": "25s"}));
    let first = ns.await_worker("job");
    assert_ne!(ns.await_successor("job", &first).pod, first.pod);
    let first = &ns.turns("job").assert_exclusive()[0];
    assert!(first.end - first.start <= 25.0 + 20.0, "{first:?}");
}

/// Applies `change`, after which "first" must work to the expiry that it was told, and "second" take over.
fn assert_the_grant_is_kept_through(change: impl FnOnce(&Namespace)) {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({"leaseDuration": "25s"}), &Worker::elect("job"));
    ns.patch(Kind::POD, "second", json!({"metadata": {"labels": {"next": "true"}}}));
    // The file may lag behind the annotation.
    let told: GrantNote = ns.kubectl("exec first -- cat /etc/pod/grant").ok().parse().unwrap();
    let promised = ns.expiry("job", "first");
    change(&ns);
    let second = ns.await_successor("job", &first);
    assert!(second.pod == "second" && second.start >= promised, "{second:?} began before {promised}");
    ns.await_work_past("job", &first, told.expiry as f64 - 3.0);
    ns.await_swept("job", "first");
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_new_selector_and_a_shorter_lease_do_not_shorten_a_grant() {
    assert_the_grant_is_kept_through(|ns| {
        ns.lock("job", json!({"leaseDuration": "15s", "selector": {"matchLabels": {"next": "true"}}}));
    });
}

#[test]
fn deleting_and_remaking_the_lock_does_not_shorten_a_grant() {
    assert_the_grant_is_kept_through(|ns| {
        ns.delete(Kind::LOCK, "job");
        ns.lock("job", json!({"selector": {"matchLabels": {"next": "true"}}}));
    });
}
