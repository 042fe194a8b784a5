//! A backup brings back locks and pods, with their old status, labels and annotations.

use serde_json::Value;

use crate::support::*;

/// As a restore would create it: a new object with the old content.
fn copy(kind: Kind, saved: &Object) -> Value {
    let Value::Object(metadata) = &saved["metadata"] else { panic!("{saved:?}") };
    let kept =
        metadata.clone().into_iter().filter(|(key, _)| ["name", "labels", "annotations"].contains(&key.as_str()));
    json!({"apiVersion": kind.0, "kind": kind.1, "metadata": Value::from_iter(kept), "spec": saved["spec"]})
}

#[test]
fn a_restored_lock_and_pod_inherit_nothing_from_their_old_status_and_annotation() {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({"leaseDuration": "25s"}), &Worker::elect("job"));
    ns.await_reason("job", "Held", "Granted");
    let (lock, pod) = (ns.get(Kind::LOCK, "job"), ns.get(Kind::POD, "first"));

    ns.delete(Kind::POD, "first");
    let second = ns.await_successor("job", &first);
    ns.delete(Kind::LOCK, "job");
    // A restore takes longer than a lease.
    until("the backup's grant has ended", || now() > pod.grant("job").unwrap().expiry as f64);
    let restored_at = now();
    let restored = ns.put(copy(Kind::POD, &pod));
    ns.put(copy(Kind::LOCK, &lock));
    ns.patch(Kind::LOCK, "job/status", json!({"status": lock["status"]}));

    until("a pod works, and status names it", || {
        let (last, status) = (ns.await_worker("job"), ns.status("job"));
        last.end > restored_at + 1.0
            && last.token >= second.token
            && status["fencingToken"] == last.token
            && status["holderUID"] == last.uid
            && ns.labelled("job") == [last.pod]
    });
    until("the old grant is gone", || {
        ns.get(Kind::POD, restored.name()).grant("job").is_none_or(|it| it.token.0 > second.token)
    });
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_copy_of_the_holder_loses_the_copied_label_and_grant() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    ns.pod("original", &Worker::elect("job"));
    let holder = ns.await_worker("job");
    let mut pod = copy(Kind::POD, &ns.get(Kind::POD, "original"));
    pod["metadata"]["name"] = "copy".into();
    ns.put(pod);
    ns.await_swept("job", "copy");
    ns.assert_works_on("job", &holder);
}
