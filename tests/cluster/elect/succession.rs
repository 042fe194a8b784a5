//! When the holder goes.

use axum::http::Method;

use crate::support::*;

#[test]
fn a_holder_that_is_deleted_evicted_or_completes_gives_the_lock_up_at_once() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"leaseDuration": "1h"}));
    for name in ["a", "b", "c", "d"] {
        ns.pod(name, &Worker::elect("job").spec("restartPolicy", "Never"));
    }
    let deleted = ns.await_worker("job");
    ns.delete(Kind::POD, &deleted.pod);

    let evicted = ns.await_successor("job", &deleted);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.pod}});
    let path = ns.path(Kind::POD, &format!("/{}/eviction", evicted.pod));
    ns.request(Method::POST, &path, "application/json", &eviction).unwrap();

    let completed = ns.await_successor("job", &evicted);
    ns.order(&completed.pod, "complete");

    let last = ns.await_successor("job", &completed);
    assert_eq!(ns.turns("job").assert_exclusive().len(), 4);
    ns.await_swept("job", &completed.pod);
    ns.await_event("job", "Released");
    until("status names the last", || ns.status("job")["holderIdentity"] == last.pod);
}

#[test]
fn a_holder_that_drains_for_longer_than_its_lease_keeps_the_lock_until_it_exits() {
    let ns = Namespace::shared();
    // Its grant file freezes once it terminates, so it finishes its work without looking.
    let draining = Worker::new("job", "", "trap 'stop_at=$((EPOCHSECONDS + 30)) OVERRUN=99' TERM; elect");
    let worker = draining.spec("terminationGracePeriodSeconds", 90);
    let first = ns.holder_and_standby("job", json!({"leaseDuration": "20s"}), &worker);
    let deleted = now();
    ns.delete(Kind::POD, "first");
    assert_eq!(ns.await_successor("job", &first).pod, "second");
    assert!(ns.turns("job").assert_exclusive()[0].end > deleted + 25.0);
}

#[test]
fn after_a_force_deletion_a_pod_of_the_same_name_inherits_nothing() {
    let ns = Namespace::shared();
    let [here, there] = worker::nodes();
    ns.lock("job", json!({"leaseDuration": "20s"}));
    ns.pod("job-0", &Worker::elect("job").env("DRAIN", 60).on(&here));
    let first = ns.await_worker("job");
    let promised = ns.expiry("job", "job-0");
    ns.force_delete("job-0");
    let namesake = ns.pod("job-0", &Worker::elect("job").on(&there));

    let second = ns.await_successor("job", &first);
    assert!(second.uid == namesake.uid() && second.start >= promised, "{second:?} began before {promised}");
    ns.turns("job").assert_exclusive();
    ns.await_event("job", "Expired");
}

#[test]
fn a_crash_looping_holder_loses_the_lock_and_a_service_on_the_label_follows() {
    let ns = Namespace::shared();
    let worker = Worker::new("job", "", "echo $POD_NAME >/tmp/index.html; httpd -p 8080 -h /tmp; elect");
    ns.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: job},
          spec: {selector: {held.holdfast.dev/job: 'true'}, ports: [{port: 8080}]}}",
    );
    ns.pod("client", &Worker::elect("none"));
    ns.lock("job", json!({"leaseDuration": "20s"}));
    ns.pod("first", &worker);
    let first = ns.await_worker("job");
    ns.pod("second", &worker);
    ns.await_ready(3);
    let ask = |times: u8| {
        let script = format!("for _ in $(seq {times}); do timeout 3 wget -qO- http://job:8080; done");
        ns.kubectl("exec client -- sh -c").arg(script).run().stdout
    };
    let assert_only_reaches = |pod: &str| {
        until("the Service answers", || ask(1).trim() == pod);
        assert_eq!(ask(10), format!("{pod}\n").repeat(10));
    };
    assert_only_reaches("first");

    ns.order("first", "crash");
    until("the label moves", || {
        let labelled = ns.labelled("job");
        assert!(labelled.len() <= 1, "{labelled:?}");
        labelled == ["second"]
    });
    assert_eq!(ns.await_successor("job", &first).pod, "second");
    assert_only_reaches("second");
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_holder_that_is_not_ready_is_renewed_again_only_if_it_recovers_in_time() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"leaseDuration": "35s"}));
    ns.pod("first", &Worker::elect("job").gated());
    ns.set_ready("first", true);
    let first = ns.await_worker("job");
    ns.pod("second", &Worker::elect("job"));
    let unready = |ns: &Namespace| {
        ns.set_ready("first", false);
        now()
    };

    unready(&ns);
    let promised = ns.expiry("job", "first");
    ns.set_ready("first", true);
    until("it is renewed", || ns.expiry("job", "first") > promised);

    // No word that it has lost the lock needs to reach it: it stops by its own clock.
    let last_renewal = unready(&ns);
    let second = until("another works", || {
        let grant = ns.get(Kind::POD, "first").grant("job");
        assert!(grant.is_none_or(|it| it.expiry as f64 <= last_renewal + 35.0 + 1.0), "it was renewed");
        ns.turns("job").stints().into_iter().find(|it| it.start > first.start)
    });
    assert_eq!(second.pod, "second");
    ns.turns("job").assert_exclusive();
}
