//! The Rust client. It and the operator run outside the cluster, with the token of a real pod.

use std::sync::atomic::{AtomicU64, Ordering};

use holdfast::gateway::Client;
use holdfast::{Acquisition, Denial, Error, Locks, Released};
use tempfile::TempDir;

use super::request;
use crate::support::api::block_on;
use crate::support::outside::{LoopbackRedis, free_port};
use crate::support::*;

struct Setting {
    locks: Locks,
    volume: TempDir,
    _operator: Running,
    redis: LoopbackRedis,
    ns: Namespace,
}

impl Setting {
    fn new() -> Self {
        let (ns, redis, volume) = (Namespace::unserved(), LoopbackRedis::start(), TempDir::new().unwrap());
        ns.lock("job", request("10s"));
        ns.idler("only", "job");
        let address = format!("127.0.0.1:{}", free_port());
        let operator = ns.operator_at(&redis, &address).arg(format!("--url=https://{address}")).start();
        let endpoint = ns.endpoint();
        for name in ["url", "ca.crt"] {
            std::fs::write(volume.path().join(name), endpoint.text(&format!("/data/{name}"))).unwrap();
        }
        std::fs::write(volume.path().join("token"), ns.token(Some("only"), "holdfast")).unwrap();
        let locks = block_on(async { Locks::from_source(Client::new(volume.path().into()).unwrap()) });
        until("the operator answers", || block_on(locks.holder("job")));
        Self { locks, volume, _operator: operator, redis, ns }
    }
}

#[test]
fn threads_of_one_pod_exclude_each_other() {
    let Setting { locks, .. } = &Setting::new();
    let count = AtomicU64::new(0);
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..25 {
                    let guard = block_on(locks.lock("job")).unwrap();
                    let seen = count.load(Ordering::SeqCst);
                    assert_eq!(block_on(locks.holder("job")).unwrap().unwrap().token, Some(guard.token()));
                    count.store(seen + 1, Ordering::SeqCst);
                    assert_eq!(block_on(guard.release()), Released::Yes);
                }
            });
        }
    });
    assert_eq!(count.into_inner(), 100);
}

#[test]
fn the_client_follows_the_token_in_its_volume_while_it_holds() {
    let Setting { locks, volume, ns, .. } = &Setting::new();
    let guard = block_on(locks.lock("job")).unwrap();
    let rotate = |audience| std::fs::write(volume.path().join("token"), ns.token(Some("only"), audience) + "\r\n");
    rotate("other").unwrap();
    until("it sends the new token", || matches!(block_on(locks.holder("job")), Err(Error::Refused(_))));
    rotate("holdfast").unwrap();
    throughout(seconds(11), || assert!(guard.is_held()));
    assert_eq!(block_on(guard.release()), Released::Yes);
}

#[test]
fn a_holder_takes_its_lease_back_from_a_redis_that_forgot() {
    let Setting { locks, redis, .. } = &Setting::new();
    let guard = block_on(locks.lock("job/item")).unwrap();
    Program::new("redis-cli").words(&format!("-u {} FLUSHALL", redis.url)).ok();
    throughout(seconds(12), || {
        let rival = block_on(locks.try_lock("job/item", seconds(0))).unwrap();
        assert!(matches!(rival, Acquisition::Denied(Denial::Recovering(_) | Denial::Held(_))), "{rival:?}");
        assert!(guard.is_held());
    });
    assert_eq!(block_on(locks.holder("job/item")).unwrap().unwrap().token, Some(guard.token()));
}
