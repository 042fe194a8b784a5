//! A node, the API server or a replica of the operator fails.

use super::{request, restarts};
use crate::support::faults::{Undo, local_tool};
use crate::support::*;

/// Gives the seconds from the loss of the holder's node to its successor's first turn.
fn power_off_the_holder() -> f64 {
    let ns = Namespace::alone();
    let [doomed, safe] = worker::nodes();
    // The first in the queue dies too, and must not hold up the second.
    let worker = Worker::run("job", "job", "work");
    let first = ns.holder_and_waiter("job", request("3s"), &worker.clone().on(&doomed));
    ns.pod("third", &worker.on(&safe));
    ns.await_waiting("job", 2);
    let failed = now();
    let _off = ns.power_off(&doomed);
    let successor = ns.await_successor("job", &first);
    assert_eq!(successor.pod, "third");
    until("the label has moved", || ns.labelled("job") == ["third"]);
    ns.turns("job").assert_exclusive();
    successor.start - failed
}

/// The holder works for `period` seconds of a freeze, and is then killed.
fn freeze_the_api_server(period: f64) {
    let ns = Namespace::alone();
    let [node, _] = worker::nodes();
    // No order can come through the API server.
    let script = "(until rm /turns/$POD_NAMESPACE.kill 2>&-; do sleep 0.2; done; kill -KILL $$) & work";
    let first = ns.holder_and_waiter("job", request("5s"), &Worker::run("job", "job", script).on(&node));
    let frozen = ns.freeze("kube-apiserver");
    ns.assert_lasts("job", &first, period);
    let disks = local_tool("directory").ok();
    std::fs::write(format!("{}/{node}/log/turns/{}.kill", disks.trim(), ns.name), "").unwrap();
    let second = ns.await_successor("job", &first);
    assert_eq!(second.pod, "second");
    ns.assert_lasts("job", &second, 2.0);
    drop(frozen);

    until("status and label catch up", || {
        ns.status("job")["holderIdentity"] == "second" && ns.labelled("job") == ["second"]
    });
    ns.assert_lasts("job", &second, 1.0);
    println!("gap: {:.3?} s", ns.turns("job").gaps());
}

/// Enough holders and standbys that each replica has some. None may notice `disturbance`.
fn assert_unnoticed(ns: &Namespace, node: &str, disturbance: impl FnOnce()) {
    let locks = ["a", "b", "c", "d", "e", "f"];
    for lock in locks {
        ns.lock(lock, request("10s"));
        ns.deploy(lock, 2, &Worker::run(lock, lock, "work").on(node));
    }
    let holders = locks.map(|lock| ns.await_worker(lock));
    ns.await_ready(2 * locks.len());
    disturbance();
    ns.assert_lasts(locks[0], &holders[0], 10.0);
    for (lock, holder) in locks.iter().zip(&holders) {
        ns.assert_lasts(lock, holder, 0.0);
    }
    assert!(ns.list(Kind::POD, "").iter().all(|pod| restarts(pod) == 0));
}

#[test]
fn a_holder_whose_node_is_powered_off_has_a_successor() {
    power_off_the_holder();
}

#[test]
fn work_and_failover_go_on_while_the_api_server_is_frozen() {
    freeze_the_api_server(7.0);
}

#[test]
fn no_holder_is_interrupted_when_the_operator_is_rolled() {
    let (ns, stage) = (Namespace::alone(), Release::stage());
    assert_unnoticed(&ns, &worker::nodes()[0], || {
        let old = stage.pods();
        kubectl("rollout restart --namespace holdfast deployment/holdfast").ok();
        until("the old replicas are gone", || old.iter().all(|pod| stage.api().find(Kind::POD, pod.name()).is_none()));
        stage.await_ready();
    });
}

mod long {
    use super::*;

    #[test]
    fn when_a_node_is_powered_off_a_successor_works_within_a_lease_and_half_a_second() {
        let took = [(); 3].map(|()| power_off_the_holder());
        println!("successors after {took:.2?} s, with a lease of 3 s");
        assert!(took.iter().all(|it| *it <= 3.5));
    }

    #[test]
    fn work_and_failover_go_on_while_the_api_server_is_frozen_for_a_minute() {
        freeze_the_api_server(60.0);
    }

    #[test]
    fn no_holder_is_interrupted_when_the_node_of_a_replica_is_lost() {
        let (ns, stage) = (Namespace::alone(), Release::stage());
        let upgrade = |words: &str| {
            stage.upgrade().words(words).arg("--wait").ok();
            stage.await_ready();
        };
        let _back = Undo::with(|| upgrade(""));
        upgrade(r#"--set-json nodeSelector={"holdfast.test/role":"worker"}"#);
        let doomed = stage.api().get(Kind::POD, &stage.reconciler()).text("/spec/nodeName").to_owned();
        let safe = worker::nodes().into_iter().find(|node| *node != doomed).unwrap();
        assert!(stage.pods().iter().any(|pod| pod["spec"]["nodeName"] == safe), "the replicas are not spread");

        assert_unnoticed(&ns, &safe, || {
            let _off = ns.power_off(&doomed);
            // Until then the Service sends half of all new connections to the dead replica.
            until("Kubernetes notices", || stage.pods().iter().any(|pod| !pod.is_ready()));
        });
    }
}
