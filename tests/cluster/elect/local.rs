//! What locks cost the API server.

use crate::support::audit::Audit;
use crate::support::*;

#[test]
fn a_held_lock_costs_a_fifth_of_a_request_a_second_and_one_with_no_candidates_nothing() {
    let held = Namespace::shared();
    let vacant = held.sibling();
    vacant.lock("no-pods", json!({}));
    vacant.lock("job", json!({}));
    vacant.pod("unready", &Worker::elect("job").gated());
    held.lock("job", json!({}));
    held.deploy("job", 5, &Worker::elect("job"));
    let holder = held.await_worker("job");
    held.await_ready(5);
    until("all are counted", || held.status("job")["waiting"] == 4);
    until("the unready pod runs", || vacant.get(Kind::POD, "unready")["status"]["phase"] == "Running");
    vacant.await_reason("job", "Held", "NoReadyCandidates");

    // From just after one renewal, so that no window holds more than its share of heartbeats.
    let renewed = || held.status("job").text("/expiresAt").to_owned();
    let before = renewed();
    until("it is renewed", || renewed() != before);
    let (audit, start) = (Audit::from_now(), now());
    held.await_work_past("job", &holder, start + 45.0);
    let (requests, elapsed) = (audit.requests(&held.name), now() - start);
    println!("{} requests in {elapsed:.1} s", requests.len());
    assert!(!requests.is_empty() && requests.len() as f64 <= 0.2 * elapsed, "in {elapsed:.1} s: {requests:#?}");
    assert_eq!(audit.requests(&vacant.name), [""; 0]);
}
