//! `holdfast handover`, `suspend` and priorities, in Elect mode.

use crate::support::*;

/// Hands the lock from "first" to "second", though "third" is the newest and has the higher priority. Gives the gap.
fn hand_over(ns: &Namespace) -> f64 {
    let first = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    ns.pod("third", &Worker::elect("job").annotation("holdfast.dev/priority", "50"));
    ns.await_ready(3);
    let done = ns.holdfast("handover", "job --to second --timeout 2m").run();
    assert!(done.stderr.contains("first"), "it showed no progress: {done:?}");
    assert!(done.ok().contains("second"));
    assert_eq!(ns.status("job")["holderIdentity"], "second");

    let second = ns.await_successor("job", &first);
    assert_eq!(second.pod, "second");
    ns.await_event("job", "HandoverRequested");
    ns.assert_works_on("job", &second);
    ns.turns("job").gaps()[0]
}

#[test]
fn a_handover_reaches_the_named_pod_with_no_overlap() {
    hand_over(&Namespace::shared());
}

#[test]
fn when_the_named_pod_is_deleted_midway_another_wins() {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    ns.pod("named", &Worker::elect("job"));
    ns.await_ready(3);
    let handover = ns.holdfast("handover", "job --to named --timeout 2m").start();
    ns.await_event("job", "HandoverRequested");
    ns.delete(Kind::POD, "named");
    assert_eq!(ns.await_successor("job", &first).pod, "second");
    assert!(handover.finish().refused().contains("named"));
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_handover_that_cannot_work_is_refused_and_one_to_anybody_moves_the_lock() {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({"leaseDuration": "20s"}), &Worker::elect("job"));
    ns.pod("stranger", &Worker::elect("other").spec("schedulingGates", json!([{"name": "holdfast.test/never"}])));
    for (words, cause) in [("absent", "absent"), ("job --to nobody", "nobody"), ("job --to stranger", "stranger")] {
        let said = ns.holdfast("handover", words).run().refused();
        assert!(said.contains(cause), "{said}");
    }
    assert!(ns.list(Kind::EVENT, "").iter().all(|event| event["reason"] != "HandoverRequested"));
    ns.holdfast("handover", "job --timeout 2m").ok();
    assert_eq!(ns.await_successor("job", &first).pod, "second");
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_suspended_lock_lets_its_holder_finish_and_resumes_with_the_highest_priority() {
    let ns = Namespace::shared();
    let worker = |priority| Worker::elect("job").annotation("holdfast.dev/priority", priority);
    ns.lock("job", json!({}));
    ns.pod("first", &worker("-5"));
    let first = ns.await_worker("job");
    ns.pod("favourite", &worker("10"));
    ns.await_ready(2);
    ns.lock("job", json!({"suspend": true}));
    ns.assert_works_on("job", &first);

    ns.pod("newest", &worker("9"));
    ns.await_ready(3);
    ns.delete(Kind::POD, "first");
    ns.await_explained("job", "Held", "Suspended", &["suspend"]);
    throughout(seconds(3), || assert_eq!(ns.turns("job").stints().len(), 1));
    ns.lock("job", json!({}));
    assert_eq!(ns.await_successor("job", &first).pod, "favourite");
}

mod long {
    use super::*;

    #[test]
    fn a_handover_leaves_a_gap_of_at_most_two_seconds() {
        let gap = hand_over(&Namespace::alone());
        println!("gap: {gap:.2} s");
        assert!(gap <= 2.0);
    }
}
