//! Nodes whose clocks are wrong, or whose heartbeats stop.

use jiff::SignedDuration;

use crate::support::node::PuppetNode;
use crate::support::*;

const LEASE: i64 = 20;

/// A lease after one of the stamps, or a second less, since the operator keeps a margin and rounds down.
fn follows(expiry: i64, stamps: &[i64]) -> bool {
    stamps.iter().any(|stamp| (LEASE - 1..=LEASE).contains(&(expiry - stamp)))
}

fn assert_grants_follow_a_clock_that_is_ahead_by(hours: i64) {
    let ns = Namespace::shared();
    let node = PuppetNode::new(&ns, SignedDuration::from_hours(hours));
    node.pod("skewed", &Worker::elect("job"));
    ns.lock("job", json!({"leaseDuration": format!("{LEASE}s")}));
    let mut stamps = Vec::new();
    let first = until("the pod has a grant", || {
        stamps.push(node.beat());
        ns.get(Kind::POD, "skewed").grant("job")
    });
    assert!(follows(first.expiry, &stamps), "{first} is not a lease after one of {stamps:?}");

    ns.pod("sound", &Worker::elect("job"));
    until("it is renewed", || {
        stamps.push(node.beat());
        ns.expiry("job", "skewed") > first.expiry as f64
    });
    // The heartbeats stop here. On the true clock, the pod may believe in its grant until:
    let mut believed = 0;
    let second = until("another works", || {
        if let Some(grant) = ns.get(Kind::POD, "skewed").grant("job") {
            assert!(follows(grant.expiry, &stamps) && grant.token == first.token, "{grant}");
            believed = grant.expiry - hours * 3600;
        }
        ns.turns("job").stints().pop()
    });
    assert!(second.start >= believed as f64 && second.token > first.token.0, "{second:?} began before {believed}");
}

#[test]
fn a_node_whose_clock_is_an_hour_ahead_is_granted_in_its_own_time() {
    assert_grants_follow_a_clock_that_is_ahead_by(1);
}

#[test]
fn a_node_whose_clock_is_an_hour_behind_is_granted_in_its_own_time() {
    assert_grants_follow_a_clock_that_is_ahead_by(-1);
}

#[test]
fn a_ready_pod_on_a_node_with_no_heartbeat_is_not_elected_until_it_beats() {
    let ns = Namespace::shared();
    let node = PuppetNode::new(&ns, SignedDuration::ZERO);
    node.pod("stranded", &Worker::elect("job"));
    ns.lock("job", json!({}));
    ns.await_explained("job", "Held", "NodeHeartbeatStale", &["kubelet"]);
    assert_eq!(ns.get(Kind::POD, "stranded").grant("job"), None);
    until("the pod has a grant", || {
        node.beat();
        ns.get(Kind::POD, "stranded").grant("job")
    });
}
