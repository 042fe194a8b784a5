//! The operator, or the chart's Redis, goes away.

use crate::support::*;

#[test]
fn a_holder_works_on_when_the_reconciling_replica_is_killed() {
    let ns = Namespace::unserved();
    let release = ns.install(json!({"replicas": 2}));
    let holder = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    release.await_ready();

    // Just before a heartbeat is the worst moment.
    let promised = ns.expiry("job", "first");
    until("it is renewed", || ns.expiry("job", "first") > promised);
    ns.await_work_past("job", &holder, now() + 8.0);
    release.kill(&ns, &release.reconciler());
    ns.assert_works_on("job", &holder);
}

#[test]
fn a_holder_a_waiter_and_a_lock_that_are_deleted_while_the_operator_is_down_are_caught_up_with() {
    let ns = Namespace::unserved();
    let release = ns.install(json!({}));
    for lock in ["job", "dropped"] {
        ns.lock(lock, json!({}));
        ns.pod(lock, &Worker::elect(lock));
    }
    let holder = ns.await_worker("job");
    ns.await_worker("dropped");
    ns.pod("standby", &Worker::elect("job"));
    ns.pod("favourite", &Worker::elect("job").annotation("holdfast.dev/priority", "10"));
    until("both wait", || ns.status("job")["waiting"] == 2);

    release.scale(0);
    ns.delete(Kind::LOCK, "dropped");
    assert_eq!(ns.find(Kind::LOCK, "dropped"), None, "a finalizer holds it");
    ns.kubectl("delete pod job favourite").ok();
    release.scale(1);

    assert_eq!(ns.await_successor("job", &holder).pod, "standby");
    ns.turns("job").assert_exclusive();
    until("status has caught up", || ns.status("job")["holderIdentity"] == "standby");
    ns.await_swept("dropped", "dropped");
    until("its lease has ended", || release.redis(&format!("EXISTS {}", operator::key(&ns.name, "dropped"))) == 0);
}

#[test]
fn when_redis_forgets_the_holder_works_on_with_its_token_and_nothing_new_is_granted_for_a_lease() {
    let ns = Namespace::unserved();
    let release = ns.install(json!({}));
    let holder = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    let flushed = now();
    release.redis("FLUSHALL");
    ns.lock("new", json!({"leaseDuration": "20s"}));
    ns.pod("new", &Worker::elect("new"));
    ns.await_explained("new", "Ready", "RedisRecovering", &["lost its data", "by itself"]);

    ns.assert_works_on("job", &holder);
    assert_eq!(release.redis(&format!("EXISTS {}", operator::key(&ns.name, "job"))), 1);
    assert!(ns.await_worker("new").start >= flushed + 20.0);
    ns.delete(Kind::POD, "first");
    ns.await_successor("job", &holder);
    ns.turns("job").assert_exclusive();
}

#[test]
fn while_redis_is_down_the_lock_says_so_and_it_recovers_unaided_on_an_empty_one() {
    let ns = Namespace::unserved();
    let release = ns.install(json!({}));
    let holder = ns.holder_and_standby("job", json!({"leaseDuration": "15s"}), &Worker::elect("job"));
    release.home.kubectl("scale statefulset holdfast-redis --replicas 0").ok();
    ns.await_explained("job", "Ready", "RedisUnreachable", &["holdfast-redis"]);
    let down = now();
    until("the grant has ended", || now() > down + 16.0);
    assert!(ns.await_worker("job").end < down + 15.0);

    let doctor = release.home.holdfast("doctor --wait 10m", "").start();
    until("doctor waits for Redis", || doctor.stderr().contains("to pass: Redis"));
    release.home.kubectl("scale statefulset holdfast-redis --replicas 1").ok();
    doctor.finish().ok();
    ns.await_successor("job", &holder);
    ns.await_reason("job", "Ready", "Serving");
    ns.turns("job").assert_exclusive();
}

mod long {
    use super::*;

    #[test]
    fn a_holder_works_on_with_its_token_when_the_charts_redis_is_replaced() {
        let ns = Namespace::unserved();
        let release = ns.install(json!({}));
        let holder = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
        release.home.kubectl("delete pod holdfast-redis-0").ok();
        ns.assert_works_on("job", &holder);
        ns.assert_works_on("job", &holder);
    }

    #[test]
    fn the_charts_redis_follows_a_new_password_in_its_secret() {
        let ns = Namespace::unserved();
        let release = ns.install(json!({}));
        ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
        release.api().patch(Kind::SECRET, "holdfast-redis", json!({"stringData": {"password": "a new one\n"}}));
        // The kubelet refreshes a pod's files when its annotations change, and else after a minute or so.
        release.home.kubectl("annotate pod holdfast-redis-0 refresh=1").ok();
        until("Redis restarts", || {
            release.api().get(Kind::POD, "holdfast-redis-0")["status"]["containerStatuses"][0]["restartCount"] == 1
        });
        let restarted = now();
        until("work goes on", || ns.await_worker("job").end > restarted + 31.0);
        ns.turns("job").assert_exclusive();
    }
}
