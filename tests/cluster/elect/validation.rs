//! What `kubectl apply` refuses, and what it says.

use serde_json::Value;

use crate::support::*;

fn apply(ns: &Namespace, name: &str, spec: &Value) -> Outcome {
    let lock = json!({"apiVersion": Kind::LOCK.0, "kind": Kind::LOCK.1, "metadata": {"name": name}, "spec": spec});
    ns.kubectl("apply --filename -").input(&lock.to_string()).run()
}

#[track_caller]
fn assert_refused(ns: &Namespace, name: &str, spec: &Value, advice: &str) {
    let said = apply(ns, name, spec).refused();
    assert!(said.contains(advice), "{spec}: {advice:?} is not in {said:?}");
}

#[test]
fn a_bad_lock_is_refused_with_what_to_write() {
    let ns = Namespace::shared();
    let selector = json!({"matchLabels": {"app": "job"}});
    for (spec, advice) in [
        (json!({"selector": selector, "leaseDuration": "30"}), "30s"),
        (json!({"selector": selector, "leaseDuration": "soon"}), "30s"),
        (json!({"selector": selector, "leaseDuration": "-30s"}), "30s"),
        (json!({"selector": selector, "leaseDuration": "5s"}), "15s"),
        (json!({"selector": selector, "leaseDuration": "2h"}), "1h"),
        (json!({"selector": selector, "maxHoldDuration": "1d"}), "maxHoldDuration"),
        (json!({"selector": selector, "holder": "me"}), "selector"),
        (json!({}), "selector"),
        (json!({"selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}), "values"),
        (json!({"selector": selector, "mode": "Vote"}), "Elect"),
        (json!({"selector": selector, "permits": 0}), "permits"),
        (json!({"selector": selector, "permits": 2, "key": "shared/job"}), "permits"),
        (json!({"selector": selector, "permits": 2, "lockRef": "other"}), "permits"),
    ] {
        assert_refused(&ns, "job", &spec, advice);
    }
    assert_refused(&ns, &"n".repeat(64), &json!({"selector": selector}), "63");
    assert_eq!(ns.list(Kind::LOCK, ""), []);
}

#[test]
fn a_change_to_an_immutable_field_is_refused_with_what_to_do() {
    let ns = Namespace::shared();
    let selector = json!({"matchLabels": {"app": "job"}});
    for (name, before, after) in [
        ("holder", json!({"holder": "a"}), json!({"holder": "b"})),
        ("selector", json!({"holder": "a"}), json!({"selector": selector})),
        ("mode", json!({"selector": selector}), json!({"selector": selector, "mode": "Request"})),
        ("permits", json!({"selector": selector}), json!({"selector": selector, "permits": 2})),
        ("new-key", json!({"selector": selector}), json!({"selector": selector, "key": "shared/a"})),
        ("old-key", json!({"selector": selector, "key": "shared/a"}), json!({"selector": selector})),
        ("ref", json!({"selector": selector, "lockRef": "a"}), json!({"selector": selector, "lockRef": "b"})),
    ] {
        apply(&ns, name, &before).ok();
        assert_refused(&ns, name, &after, "create it again");
    }
}

#[test]
fn the_longest_name_and_a_compound_duration_work_and_defaults_are_filled_in() {
    let ns = Namespace::shared();
    let name = "n".repeat(63);
    let spec = &ns.lock("plain", json!({}))["spec"];
    assert_eq!([&spec["mode"], &spec["leaseDuration"]], ["Elect", "30s"]);
    ns.lock(&name, json!({"leaseDuration": "1m30s"}));
    ns.pod("only", &Worker::elect(&name));
    ns.await_worker(&name);
    assert!(ns.expiry(&name, "only") > now() + 45.0);
    assert!(kubectl("explain dlock.spec.leaseDuration").ok().contains("15s"));
}

#[test]
fn an_editor_may_write_locks_but_not_their_status() {
    let ns = Namespace::shared();
    ns.kubectl("create rolebinding edit --clusterrole edit --user editor").ok();
    let may = |words| ns.kubectl("auth can-i --as editor").words(words).run().stdout.trim() == "yes";
    until("the editor may create locks", || may("create distributedlocks.holdfast.dev"));
    assert!(!may("patch distributedlocks.holdfast.dev --subresource status"));
}
