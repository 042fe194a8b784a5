//! The holder's program, container or pod ends.

use super::{request, restarts};
use crate::support::*;

/// Notes its own process and its `run`. Sharing a namespace keeps `run` from being PID 1, which nothing inside can kill.
fn mortal() -> Worker {
    let script = "echo $$ >/tmp/worker; cut -d' ' -f4 /proc/$PPID/stat >/tmp/run; work";
    Worker::run("job", "job", script).spec("shareProcessNamespace", true)
}

/// SIGKILL, with no chance to release, for "run worker". Gives the time just before.
fn kill(ns: &Namespace, holder: &Stint, victims: &str) -> f64 {
    // The kubelet's times are whole seconds, so it proves nothing of a container that ends in its first.
    ns.await_work_past("job", holder, holder.start + 1.5);
    let script = format!("cd /tmp; pids=$(cat {victims}); echo $EPOCHREALTIME; kill -KILL $pids");
    let said = ns.kubectl(&format!("exec {} -- sh -c", holder.pod)).arg(script).run();
    said.stdout.trim().parse().unwrap_or_else(|_| panic!("{said:?}"))
}

/// Gives the seconds from each kill to the successor's first turn.
fn fail_over(ns: &Namespace, victims: &str, rounds: usize) -> Vec<f64> {
    let mut holder = ns.holder_and_waiter("job", request("1h"), &mortal());
    let mut took = Vec::new();
    for round in 0..rounds {
        if round > 0 {
            // A fresh pod, since the kubelet delays repeated restarts.
            let pods = ns.list(Kind::POD, "");
            pods.iter().filter(|pod| pod.name() != holder.pod).for_each(|pod| ns.delete(Kind::POD, pod.name()));
            until("only the holder is left", || ns.list(Kind::POD, "").len() == 1);
            let name = format!("round-{round}");
            ns.pod(&name, &mortal());
            ns.await_ready(2);
            until("it waits", || ns.logs(&name).contains("waiting for job"));
        }
        let killed = kill(ns, &holder, victims);
        let successor = ns.await_successor("job", &holder);
        assert_ne!(successor.pod, holder.pod, "the waiter lost its turn");
        took.push(successor.start - killed);
        holder = successor;
    }
    assert_eq!(ns.turns("job").assert_exclusive().len(), rounds + 1);
    took
}

#[test]
fn a_killed_worker_has_a_successor_before_its_lease_ends() {
    fail_over(&Namespace::shared(), "worker", 1);
}

#[test]
fn a_killed_container_has_a_successor_before_its_lease_ends() {
    fail_over(&Namespace::shared(), "run worker", 1);
}

#[test]
fn the_end_of_a_container_does_not_free_the_grant_of_its_replacement() {
    let ns = Namespace::shared();
    ns.lock("job", request("1h"));
    ns.pod("first", &mortal());
    let before = ns.await_worker("job");
    kill(&ns, &before, "run worker");
    let after = ns.await_successor("job", &before);
    until("the kubelet reports the earlier end", || restarts(&ns.get(Kind::POD, "first")) == 1);

    ns.pod("second", &mortal());
    ns.await_waiting("job", 1);
    ns.assert_lasts("job", &after, 5.0);
}

#[test]
fn the_end_of_another_container_in_the_pod_frees_nothing() {
    let ns = Namespace::shared();
    let worker = Worker::run("job", "job", "work").env("HOLDFAST_CONTAINER", "worker");
    let main = &worker.template()["spec"]["containers"][0];
    let brief = json!({"name": "brief", "image": main["image"], "command": ["sleep", "4"]});
    ns.lock("job", request("1h"));
    ns.pod("first", &worker.clone().spec("containers", json!([main, brief])));
    let holder = ns.await_worker("job");
    ns.pod("second", &worker);
    ns.await_waiting("job", 1);
    until("the other container has ended", || restarts(&ns.get(Kind::POD, "first")) >= 1);
    ns.assert_lasts("job", &holder, 5.0);
}

#[test]
fn a_deleted_holder_keeps_the_lock_while_it_drains_and_then_releases() {
    let ns = Namespace::shared();
    let first = ns.holder_and_waiter("job", request("1h"), &Worker::run("job", "job", "work").env("DRAIN", 4));
    let deleted = now();
    ns.delete(Kind::POD, "first");
    assert_eq!(ns.await_successor("job", &first).pod, "second");
    assert!(ns.turns("job").assert_exclusive()[0].end > deleted + 2.0);
}

#[test]
fn a_force_deleted_holder_has_stopped_before_its_successor_starts() {
    let ns = Namespace::shared();
    let first = ns.holder_and_waiter("job", request("10s"), &Worker::run("job", "job", "work").env("DRAIN", 60));
    ns.force_delete("first");
    let second = ns.await_successor("job", &first);
    ns.assert_lasts("job", &second, 3.0);
}

mod long {
    use super::*;

    fn assert_within(bound: f64, victims: &str) {
        let took = fail_over(&Namespace::alone(), victims, 10);
        println!("successors after {took:.3?} s");
        assert!(took.iter().all(|it| *it <= bound));
    }

    #[test]
    fn a_killed_worker_has_a_working_successor_within_100_ms() {
        assert_within(0.1, "worker");
    }

    #[test]
    fn a_killed_container_has_a_working_successor_within_2_s() {
        assert_within(2.0, "run worker");
    }
}
