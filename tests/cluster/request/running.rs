//! `holdfast run` in a pod, and what the resource shows and decides.

use super::request;
use crate::support::*;

fn worker() -> Worker {
    Worker::run("job", "job", "work")
}

#[test]
fn status_label_and_events_follow_the_holder() {
    let ns = Namespace::shared();
    let shows = |holder: &Stint| {
        until(&format!("status and label show {}", holder.pod), || {
            ns.status("job")["fencingToken"] == holder.token && ns.labelled("job") == [holder.pod.as_str()]
        });
        let status = ns.status("job");
        assert_eq!((status.text("/holderIdentity"), status.text("/holderUID")), (&*holder.pod, &*holder.uid));
        ns.await_explained("job", "Held", "Granted", &[&holder.pod]);
    };
    let first = ns.holder_and_waiter("job", request("10s"), &worker().spec("restartPolicy", "Never"));
    shows(&first);
    assert!(ns.await_event("job", "Granted").contains("first"));
    assert!(ns.logs("second").contains("first"), "the standby does not say who holds the lock");
    assert!(ns.get(Kind::POD, "first").grant("job").is_none());
    ns.assert_lasts("job", &first, 12.0);

    ns.order("first", "complete");
    shows(&ns.await_successor("job", &first));
    ns.order("second", "crash");
    assert_eq!([ns.await_exit("first"), ns.await_exit("second")], [0, 1]);
    ns.await_reason("job", "Held", "Idle");
    ns.await_swept("job", "second");
    ns.await_event("job", "Released");
    assert!(ns.status("job")["holderIdentity"].is_null());
}

#[test]
fn a_handover_reaches_the_named_pod_though_another_is_ahead_in_the_queue() {
    let ns = Namespace::shared();
    let first = ns.holder_and_waiter("job", request("10s"), &worker().spec("restartPolicy", "Never"));
    ns.pod("third", &worker());
    ns.await_waiting("job", 2);
    ns.holdfast("handover", "job --to third --timeout 2m").ok();
    let third = ns.await_successor("job", &first);
    assert_eq!((&*third.pod, ns.await_exit("first")), ("third", 76));

    ns.delete(Kind::POD, "third");
    assert_eq!(ns.await_successor("job", &third).pod, "second");
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_suspended_lock_keeps_its_holder_and_gets_no_other() {
    let ns = Namespace::shared();
    let first = ns.holder_and_waiter("job", request("10s"), &worker());
    ns.patch(Kind::LOCK, "job", json!({"spec": {"suspend": true}}));
    until("the standby says why it waits", || ns.logs("second").contains("suspended"));
    ns.assert_lasts("job", &first, 11.0);
    ns.delete(Kind::POD, "first");
    ns.await_reason("job", "Held", "Suspended");
    throughout(seconds(3), || assert_eq!(ns.await_worker("job").pod, "first"));
    ns.patch(Kind::LOCK, "job", json!({"spec": {"suspend": false}}));
    assert_eq!(ns.await_successor("job", &first).pod, "second");
}

#[test]
fn a_holder_that_leaves_the_selector_is_stopped_before_its_successor_starts() {
    let ns = Namespace::shared();
    let first = ns.holder_and_waiter("job", request("10s"), &worker().spec("restartPolicy", "Never"));
    ns.patch(Kind::POD, "first", json!({"metadata": {"labels": {"app": "other"}}}));
    let second = ns.await_successor("job", &first);
    assert_eq!(ns.await_exit("first"), 76);
    ns.await_swept("job", "first");
    ns.assert_lasts("job", &second, 1.0);
}

#[test]
fn two_permits_let_two_of_three_pods_work() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"mode": "Request", "leaseDuration": "1h", "permits": 2}));
    ns.deploy("job", 3, &worker());
    until("two are labelled", || ns.labelled("job").len() == 2 && ns.turns("job").stints().len() == 2);
    ns.await_waiting("job", 1);
    ns.delete(Kind::POD, &ns.await_worker("job").pod);
    until("a third works", || ns.turns("job").stints().len() == 3);
    assert_eq!(ns.turns("job").most_at_once(), 2);
}

#[test]
fn run_says_why_it_did_not_get_the_lock() {
    let ns = Namespace::shared();
    ns.lock("job", request("1h"));
    ns.lock("elected", json!({"selector": {"matchLabels": {"app": "nobody"}}}));
    ns.lock("foreign", request("1h"));
    ns.pod("first", &worker());
    ns.await_worker("job");
    for (words, code, cause) in [
        ("job --wait 1s", 75, "first"),
        ("job --skip", 0, "skipped"),
        ("elected", 75, "Elect"),
        ("foreign", 75, "selector"),
        ("missing", 75, "missing"),
    ] {
        let said = ns.kubectl(&format!("exec first -- holdfast run {words} -- echo ran")).run();
        assert!(said.code == Some(code) && said.stderr.contains(cause) && said.stdout.is_empty(), "{said:?}");
    }
}

#[test]
fn under_an_elect_lock_run_follows_the_grant_file() {
    let ns = Namespace::shared();
    let worker = Worker::new("job", "holdfast run --grant-file /etc/pod/grant --", "work");
    let first = ns.holder_and_standby("job", json!({}), &worker.spec("restartPolicy", "Never"));
    assert_eq!(ns.get(Kind::POD, "first").grant("job").unwrap().token.0, first.token);
    ns.patch(Kind::POD, "first", json!({"metadata": {"labels": {"app": "other"}}}));
    let second = ns.await_successor("job", &first);
    assert_eq!(ns.await_exit("first"), 76);
    ns.assert_lasts("job", &second, 1.0);
}
