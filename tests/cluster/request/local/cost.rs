//! What Request locks cost the API server.

use super::super::caller::{item_proof, proof};
use super::super::request;
use super::two_pods;
use crate::support::audit::Audit;
use crate::support::*;

#[test]
fn renewals_and_items_cost_no_request_but_a_status_write_in_ten_seconds() {
    let ns = Namespace::shared();
    let [one, two] = two_pods(&ns, "1m");
    let grant = one.post("job/acquire", json!({})).ok();
    ns.await_event("job", "Granted");
    until("it is shown", || ns.labelled("job") == ["one"] && ns.status("job")["holderIdentity"] == "one");

    let (audit, start, mut calls) = (Audit::from_now(), now(), 0);
    throughout(seconds(20), || {
        for item in ["a", "b", "c"] {
            one.post("job/renew", proof(&grant)).ok();
            two.post("job/release", item_proof(&two.post("job/acquire", json!({"item": item})).ok(), item)).ok();
            calls += 3;
        }
    });
    let (requests, elapsed) = (audit.requests(&ns.name), now() - start);
    println!("{calls} calls in {elapsed:.1} s cost {requests:?}");
    assert!(requests.iter().all(|it| it == "patch distributedlocks/job/status"), "{requests:#?}");
    assert!(requests.len() as f64 <= 1.0 + elapsed / 10.0, "in {elapsed:.1} s: {requests:#?}");
    assert!(!audit.requests("").iter().any(|it| it.contains("review")));
}

#[test]
fn the_holders_of_a_busy_lock_are_shown_at_a_bounded_rate() {
    let ns = Namespace::shared();
    let callers = two_pods(&ns, "1m");
    ns.await_reason("job", "Held", "Idle");
    let (audit, start, mut grants) = (Audit::from_now(), now(), 0);
    throughout(seconds(20), || {
        for caller in callers.iter().cycle().take(10) {
            caller.post("job/release", proof(&caller.post("job/acquire", json!({})).ok())).ok();
            grants += 1;
        }
    });
    let (requests, elapsed) = (audit.requests(&ns.name), now() - start);
    println!("{grants} grants in {elapsed:.1} s cost {} requests", requests.len());
    let quiet = ["patch distributedlocks/job/status", "patch pods/", "create events"];
    assert!(requests.iter().all(|it| quiet.iter().any(|start| it.starts_with(start))), "{requests:#?}");
    assert!(requests.len() as f64 <= 10.0 + elapsed, "in {elapsed:.1} s: {requests:#?}");
}

#[test]
fn a_holder_with_a_short_lease_and_its_standby_cost_nothing() {
    let ns = Namespace::shared();
    let holder = ns.holder_and_waiter("job", request("10s"), &Worker::run("job", "job", "work"));
    ns.await_event("job", "Granted");
    until("it is labelled", || ns.labelled("job") == ["first"]);
    let audit = Audit::from_now();
    ns.assert_lasts("job", &holder, 20.0);
    assert_eq!(audit.requests(&ns.name), [""; 0]);
}
