//! Other clients' locks on the same key.

use holdfast::{Denial, Holder, Locks};

use crate::command::{Run, program};
use crate::harness::*;
use crate::server::{Server, tool};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine/peers");

fn redisson(redis: &Server) -> Run {
    let mut node = program("node");
    node.arg(format!("{SCRIPTS}/redisson.js")).arg(redis.port.number.to_string());
    Run::start(node.env("NODE_PATH", tool("node/node_modules")))
}

async fn ask(peer: &mut Run, verb: &str) -> String {
    peer.send(&format!("{verb}\n")).await;
    peer.line().await
}

async fn assert_exclusion(peer: &mut Run, locks: &Locks) {
    assert_eq!(ask(peer, "try").await, "locked");
    assert!(matches!(denial(locks, "job").await, Denial::Held(Holder { token: None, remaining: Some(_), .. })));
    let waiting = Waiting::start(locks, "job").await;
    assert_eq!(ask(peer, "unlock").await, "unlocked");
    let guard = waiting.guard().await;
    assert_eq!(ask(peer, "try").await, "denied");
    guard.release().await;
    assert_eq!(ask(peer, "try").await, "locked");
}

#[tokio::test(flavor = "multi_thread")]
async fn node_redisson_and_holdfast_exclude_each_other() {
    let redis = Server::start();
    assert_exclusion(&mut redisson(&redis), &connect(&redis.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_py_and_holdfast_exclude_each_other() {
    let redis = Server::start();
    let mut python = program(tool("python/bin/python"));
    let mut peer = Run::start(python.arg(format!("{SCRIPTS}/redis_py.py")).arg(redis.url()));
    assert_exclusion(&mut peer, &connect(&redis.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holdfast_wakes_node_redisson() {
    let redis = Server::start();
    let mut peer = redisson(&redis);
    // Without a message, the peer would sleep for this lease.
    let guard = connect_leasing(&redis.url(), "1h").await.lock("job").await.unwrap();
    peer.send("lock\n").await;
    until(|| redis.ask::<(String, u32)>("PUBSUB NUMSUB redisson_lock__channel:{job}").1 == 1).await;
    guard.release().await;
    assert_eq!(peer.line().await, "locked");
}

#[tokio::test(flavor = "multi_thread")]
async fn node_redisson_wakes_holdfast() {
    let redis = Server::start();
    let (mut peer, locks) = (redisson(&redis), connect(&redis.url()).await);
    for _ in 0..50 {
        assert_eq!(ask(&mut peer, "lock").await, "locked");
        let waiting = Waiting::start(&locks, "job").await;
        peer.send("unlock\n").await;
        // The first waiter polls ten times as often for another client's lock.
        if waiting.was_woken(POLL / 10).await {
            return;
        }
        assert_eq!(peer.line().await, "unlocked");
    }
    panic!("the waiter only ever polled");
}
