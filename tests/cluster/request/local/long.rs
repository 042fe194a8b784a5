//! One pod overdoes it, and another must not suffer. Also a CronJob in two real clusters.

use std::time::Instant;

use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};

use super::super::caller::{Caller, Reply, item_proof, proof};
use super::super::examples::{assert_a_tick_runs_once, example};
use super::super::request;
use crate::support::api::{Api, block_on};
use crate::support::faults::{Undo, local_tool};
use crate::support::outside::{LoopbackRedis, Relay, free_port};
use crate::support::*;

/// Runs `excess` as a pod that holds "job". Meanwhile that pod renews, another takes items from the same replica, and
/// a third works under a lease of 3 s.
fn assert_harmless(excess: impl FnOnce(&Caller) + Send) {
    let ns = Namespace::alone();
    ns.lock("job", request("1h"));
    ns.lock("work", request("3s"));
    ns.pod("worker", &Worker::run("work", "work", "work"));
    let [greedy, modest] = ["greedy", "modest"].map(|name| {
        ns.idler(name, "job");
        ns.callers(name, "job")[0].clone()
    });
    let (holder, grant) = (ns.await_worker("work"), greedy.post("job/acquire", json!({})).ok());
    let mut took = Vec::new();
    std::thread::scope(|threads| {
        let flood = threads.spawn(|| excess(&greedy));
        while !flood.is_finished() {
            let start = Instant::now();
            let item = modest.post("job/acquire", json!({"item": "modest"})).ok();
            took.push(start.elapsed());
            modest.post("job/release", item_proof(&item, "modest")).ok();
            greedy.post("job/renew", proof(&grant)).ok();
            std::thread::sleep(seconds(1) / 20);
        }
    });
    ns.assert_lasts("work", &holder, 3.0);
    took.sort();
    let (median, longest) = (took[took.len() / 2], took[took.len() - 1]);
    println!("the other pod's {} acquires: median {median:.1?}, longest {longest:.1?}", took.len());
    assert!(longest < seconds(1));
}

/// How many were answered with 200, of replies that are otherwise refusals naming `limit`.
fn count_admitted(replies: &[Reply], limit: &str) -> usize {
    let refused = replies.iter().filter(|reply| reply.status != 200);
    replies.len() - refused.inspect(|reply| reply.assert_refused(429, "TooMany", limit)).count()
}

#[test]
fn a_pod_that_asks_for_ten_times_its_waiters_starves_nobody() {
    assert_harmless(|greedy| {
        block_on(async {
            let greedy = greedy.multiplexed();
            let mut calls = FuturesUnordered::new();
            for _ in 0..10_000 {
                calls.push(greedy.call("job/acquire", json!({"waitMs": 600_000})));
                if calls.len() == 1_032 {
                    calls.next().await.unwrap().assert_refused(429, "TooMany", "1000 acquires waiting");
                }
            }
        });
        until("those that hung up have left the queue", || greedy.get("job").ok()["waiting"] == 0);
        greedy.post("job/acquire", json!({"item": "free"})).ok();
    });
}

#[test]
fn a_pod_that_asks_for_ten_times_its_items_starves_nobody() {
    assert_harmless(|greedy| {
        let take = |item: usize| greedy.call("job/acquire", json!({"item": item.to_string()}));
        let mut replies: Vec<_> = block_on(stream::iter(0..100_000).map(take).buffered(32).collect());
        // Those that are under way when the limit is reached still get theirs.
        assert!((10_000..10_032).contains(&count_admitted(&replies, "this pod")));
        greedy.post("job/release", item_proof(&replies.swap_remove(0).ok(), "0")).ok();
    });
}

#[test]
fn a_pod_that_asks_as_fast_as_it_can_starves_nobody() {
    assert_harmless(|greedy| {
        let start = Instant::now();
        let statuses = std::thread::scope(|threads| {
            [(); 10].map(|()| threads.spawn(|| greedy.flood("job", 100))).map(|flood| flood.join().unwrap()).concat()
        });
        assert!(statuses.iter().all(|status| [200, 429].contains(status)));
        let admitted = statuses.iter().filter(|status| **status == 200).count();
        let elapsed = start.elapsed().as_secs_f64();
        println!("{admitted} of 100000 admitted in {elapsed:.1} s");
        assert!(admitted < 100_000 && admitted as f64 <= 5_000.0 * (1.0 + elapsed));
    });
}

#[test]
fn the_cron_job_runs_once_for_a_tick_across_two_clusters() {
    /// In either cluster, the control-plane host as its pods reach it.
    const HUB: &str = "10.77.0.1";
    let here = Namespace::unserved();
    let second = |words: &str| local_tool(words).env("HOLDFAST_CLUSTER", &here.name);
    let _down = Undo::with(|| drop(second("down").ok()));
    second("up 1").ok();
    second("image --bare localhost/holdfast:bare")
        .arg(format!("{}/holdfast", local_tool("directory").ok().trim()))
        .ok();
    second("run kubectl create --filename crds/distributedlock.yaml").ok();
    second("run kubectl wait crd --all --for condition=Established").ok();
    let [tool, first] = ["HOLDFAST_CLUSTER_TOOL", "HOLDFAST_CLUSTER"].map(|name| std::env::var(name).unwrap());
    let name = format!("HOLDFAST_CLUSTER={}", here.name);
    let relay = Relay::to(second("kubeconfig").ok().trim(), &["env", &name, &tool, "run"]);
    let there = Api::connect(relay.kubeconfig().to_str().unwrap()).create_namespace(&here.name);

    let (redis, address) = (LoopbackRedis::start(), format!("{HUB}:{}", free_port()));
    let port = redis.url.rsplit(':').next().unwrap();
    let to_redis =
        format!("run busybox nc -ll -p {port} -e env HOLDFAST_CLUSTER={first} {tool} run busybox nc 127.0.0.1 {port}");
    let options = format!(
        "operator --namespace {0} --allow-key {0}=shared/ --redis {1} --trust-new-redis --https {address}",
        here.name, redis.url
    );
    let _running = [
        second(&to_redis),
        here.operator_at(&redis, &address).arg(format!("--url=https://{address}")),
        second("run").arg(env!("CARGO_BIN_EXE_holdfast")).words(&options).arg(format!("--url=https://{address}")),
    ]
    .map(Program::start);

    let manifest = holdfast("inject --image localhost/holdfast:bare").input(&example("cronjob")).ok();
    here.apply(&manifest);
    there.apply(&manifest);
    assert_a_tick_runs_once([&here, &there]);
}
