//! Rollouts and scale-downs spare the holder.

use crate::support::*;

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[test]
fn a_rollout_of_four_replicas_moves_the_lock_once() {
    let ns = Namespace::shared();
    ns.deploy("job", 4, &Worker::elect("job"));
    ns.lock("job", json!({}));
    let first = ns.await_worker("job");
    ns.await_ready(4);
    ns.deploy("job", 4, &Worker::elect("job").env("VERSION", 2));
    ns.kubectl("rollout status deployment/job --timeout 2m").ok();
    until("the old pods are gone", || ns.list(Kind::POD, "").len() == 4);

    let second = ns.await_successor("job", &first);
    ns.await_work_past("job", &second, now());
    assert_eq!(ns.turns("job").assert_exclusive().len(), 2);
}

#[test]
fn scaling_from_five_to_two_does_not_move_the_lock() {
    let ns = Namespace::shared();
    // The holder is the newest pod, which Kubernetes would remove first.
    let worker = Worker::elect("job").on(&worker::nodes()[0]);
    ns.deploy("job", 4, &worker);
    ns.await_ready(4);
    ns.deploy("job", 5, &worker);
    ns.await_ready(5);
    ns.lock("job", json!({}));
    let holder = ns.await_worker("job");
    ns.deploy("job", 2, &worker);
    until("three pods are gone", || ns.list(Kind::POD, "").len() == 2);
    ns.await_work_past("job", &holder, now());
    assert_eq!(ns.turns("job").assert_exclusive().len(), 1);
}

#[test]
fn the_deletion_cost_goes_with_the_lock_unless_the_user_has_set_it() {
    let ns = Namespace::shared();
    let cost = |pod| ns.get(Kind::POD, pod)["metadata"]["annotations"][COST].clone();
    for (lock, worker) in [("plain", Worker::elect("plain")), ("own", Worker::elect("own").annotation(COST, "7"))] {
        ns.lock(lock, json!({"leaseDuration": "15s"}));
        ns.pod(lock, &worker);
        ns.await_worker(lock);
    }
    assert!(cost("plain").is_string() && cost("own") == "7");
    ["plain", "own"].into_iter().for_each(|lock| ns.delete(Kind::LOCK, lock));
    ["plain", "own"].into_iter().for_each(|lock| ns.await_swept(lock, lock));
    assert!(cost("plain").is_null() && cost("own") == "7");
}
