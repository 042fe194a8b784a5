//! The holder's node fails.

use crate::support::faults::Undo;
use crate::support::*;

type Fault = for<'a> fn(&'a Namespace, &str) -> Undo<'a>;

/// Fails the node of two holders, one of which is then force-deleted and remade elsewhere.
/// Gives the seconds from the fault to the later successor.
fn fail_over(fault: Fault, lease: u8) -> f64 {
    let ns = Namespace::alone();
    let [doomed, safe] = worker::nodes();
    let locks = ["left", "remade"];
    for lock in locks {
        ns.lock(lock, json!({"leaseDuration": format!("{lease}s")}));
        ns.pod(lock, &Worker::elect(lock).on(&doomed));
    }
    let firsts = locks.map(|lock| ns.await_worker(lock));
    ns.pod("standby", &Worker::elect("left").on(&safe));
    ns.await_ready(3);

    // Just after a renewal is the worst moment.
    let promised = ns.expiry("left", "left");
    until("it is renewed", || ns.expiry("left", "left") > promised);
    let failed = now();
    let fault = fault(&ns, &doomed);
    ns.force_delete("remade");
    ns.pod("remade", &Worker::elect("remade").on(&safe));
    let successors = [0, 1].map(|index| ns.await_successor(locks[index], &firsts[index]));
    drop(fault);

    ns.await_swept("left", "left");
    for (lock, successor) in locks.iter().zip(&successors) {
        ns.await_work_past(lock, successor, now());
        assert_eq!(ns.turns(lock).assert_exclusive().len(), 2);
    }
    successors[0].start.max(successors[1].start) - failed
}

#[test]
fn a_holder_whose_node_is_cut_off_has_stopped_before_its_successor_starts() {
    fail_over(Namespace::cut_off, 15);
}

mod long {
    use super::*;

    fn assert_within_a_lease_and_a_second(fault: Fault, lease: u8) {
        let took = fail_over(fault, lease);
        println!("successor after {took:.2} s, with a lease of {lease} s");
        assert!(took <= f64::from(lease) + 1.0);
    }

    #[test]
    fn when_a_node_is_powered_off_a_successor_works_within_a_lease_and_a_second() {
        assert_within_a_lease_and_a_second(Namespace::power_off, 30);
    }

    #[test]
    fn when_a_node_is_cut_off_a_successor_works_within_a_lease_and_a_second() {
        assert_within_a_lease_and_a_second(Namespace::cut_off, 15);
    }

    #[test]
    fn while_the_api_server_is_frozen_work_stops_at_the_expiry_and_then_resumes() {
        let ns = Namespace::alone();
        ns.holder_and_standby("job", json!({"leaseDuration": "20s"}), &Worker::elect("job"));
        let frozen = ns.freeze("kube-apiserver");
        let since = now();
        throughout(seconds(40), || assert!(ns.await_worker("job").end < since + 20.0));
        drop(frozen);
        until("work resumes", || ns.await_worker("job").end > since + 40.0);
        ns.turns("job").assert_exclusive();
    }
}
