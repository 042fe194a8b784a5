//! The replicas' shared record of the leases that may be in force.

use crate::support::faults::unix;
use crate::support::outside::LoopbackRedis;
use crate::support::*;

#[test]
fn after_a_loss_a_replica_waits_out_a_lease_that_only_another_has_seen() {
    let (ns, redis) = (Namespace::unserved(), LoopbackRedis::start());
    let first = ns.operator(&redis).start();
    ns.lock("job", json!({"mode": "Request", "leaseDuration": "10m"}));
    ns.await_reason("job", "Ready", "Serving");
    first.signal(rustix::process::Signal::TERM);
    first.finish();

    ns.delete(Kind::LOCK, "job");
    ns.lock("job", json!({"mode": "Request", "leaseDuration": "1s"}));
    let _second = ns.operator(&redis).start();
    ns.await_reason("job", "Ready", "Serving");
    let flushed = now();
    redis.eval("return redis.call('FLUSHALL')");
    ns.await_reason("job", "Ready", "RedisRecovering");
    until("the wait is the former lease", || {
        let wait = unix(ns.status("job").text("/nextGrantAt")) - flushed;
        assert!(wait >= 600.0, "it waits for only {wait} s");
        wait < 900.0
    });
}

#[test]
fn a_lease_that_cannot_be_recorded_is_not_granted_and_the_lock_says_why() {
    let (ns, redis) = (Namespace::unserved(), LoopbackRedis::start());
    let _operator = ns.operator(&redis).start();
    ns.lock("old", json!({"holder": "someone"}));
    ns.await_reason("old", "Held", "Granted");
    let sound = ns.get(Kind::CONFIG_MAP, "holdfast-ledger")["data"].clone();
    ns.patch(Kind::CONFIG_MAP, "holdfast-ledger", json!({"data": {"ledger.json": "mangled"}}));

    ns.lock("new", json!({"holder": "someone"}));
    ns.await_explained("new", "Held", "LeaseNotRecorded", &["holdfast-ledger", "unreadable"]);
    let expiry = || ns.status("old").text("/expiresAt").to_owned();
    let before = expiry();
    until("the recorded lease is renewed", || expiry() > before);

    ns.patch(Kind::CONFIG_MAP, "holdfast-ledger", json!({"data": sound}));
    ns.await_reason("new", "Held", "Granted");
}

#[test]
fn a_replica_that_cannot_write_the_ledger_grants_what_is_already_in_it() {
    let (ns, redis) = (Namespace::unserved(), LoopbackRedis::start());
    let first = ns.operator(&redis).start();
    ns.lock("old", json!({"holder": "someone"}));
    ns.await_reason("old", "Held", "Granted");
    first.signal(rustix::process::Signal::TERM);
    first.finish();
    ns.patch(Kind::CONFIG_MAP, "holdfast-ledger", json!({"immutable": true}));
    ns.lock("new", json!({"holder": "someone"}));
    let expiry = || ns.status("old").text("/expiresAt").to_owned();
    let before = expiry();

    let _second = ns.operator(&redis).start();
    ns.await_explained("new", "Held", "LeaseNotRecorded", &["holdfast-ledger", "immutable"]);
    until("the recorded lease is renewed", || expiry() > before);
}
