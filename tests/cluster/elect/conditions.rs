//! A lock that cannot be granted says why, and recovers unaided.

use crate::support::*;

#[test]
fn with_no_matching_pod_and_then_no_ready_one_the_lock_says_so_and_recovers() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    ns.await_explained("job", "Held", "NoMatchingPods", &["selector"]);
    ns.await_reason("job", "Ready", "Serving");
    ns.pod("only", &Worker::elect("job").gated());
    ns.await_reason("job", "Held", "NoReadyCandidates");
    ns.set_ready("only", true);
    ns.await_worker("job");
    ns.await_reason("job", "Held", "Granted");
}

#[test]
fn a_request_lock_that_nobody_asks_for_is_idle() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"mode": "Request"}));
    ns.pod("only", &Worker::elect("job"));
    ns.await_ready(1);
    ns.await_explained("job", "Held", "Idle", &["holdfast run"]);
}

#[test]
fn a_lock_whose_holder_vanished_waits_for_the_expiry() {
    let ns = Namespace::shared();
    ns.holder_and_standby("job", json!({"leaseDuration": "1h"}), &Worker::elect("job"));
    ns.force_delete("first");
    ns.await_explained("job", "Held", "WaitingForExpiry", &["first"]);
    throughout(seconds(15), || assert_eq!(ns.get(Kind::POD, "second").grant("job"), None));
}

#[test]
fn a_named_holder_loses_the_lock_at_its_max_hold_duration() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"holder": "someone", "leaseDuration": "10s", "maxHoldDuration": "12s"}));
    ns.await_explained("job", "Held", "MaxHoldReached", &["maxHoldDuration"]);
    ns.lock("next", json!({"holder": "another", "lockRef": "job"}));
    ns.await_reason("next", "Held", "Granted");
}

#[test]
fn bad_locks_do_not_hold_up_a_good_one() {
    let ns = Namespace::shared();
    ns.lock("pool", json!({"permits": 2}));
    ns.lock("invalid", json!({"holder": "someone", "lockRef": "pool"}));
    ns.lock("dangling", json!({"holder": "someone", "lockRef": "later"}));
    ns.lock("forbidden", json!({"holder": "someone", "key": "other/job"}));
    Release::stage().redis(&format!("LPUSH {} not-a-lock", operator::key(&ns.name, "wrong-type")));
    ns.lock("wrong-type", json!({"holder": "someone"}));
    ns.lock("job", json!({}));
    ns.pod("only", &Worker::elect("job"));

    let holder = ns.await_worker("job");
    ns.await_explained("invalid", "Ready", "InvalidSpec", &["pool", "permits"]);
    ns.await_explained("dangling", "Ready", "LockRefNotFound", &["later"]);
    ns.await_reason("wrong-type", "Held", "HeldElsewhere");
    ns.assert_works_on("job", &holder);

    ns.lock("later", json!({}));
    ns.await_reason("dangling", "Held", "Granted");
    Release::stage().redis(&format!("DEL {}", operator::key(&ns.name, "wrong-type")));
    ns.await_reason("wrong-type", "Held", "Granted");
}
