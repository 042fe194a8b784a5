//! The core suite: what a lock does while Redis is well, on each kind of server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use holdfast::{Acquisition, Denial, Options, Released};
use parking_lot::Mutex;

use crate::harness::*;
use crate::proxy::{Admit, Proxy};
use crate::server::Server;

on_each_flavour!(
    a_scheduled_task_on_five_replicas_runs_once_per_tick,
    two_hundred_buyers_of_fifty_items_buy_fifty_and_hold_up_no_other_product,
    two_nodes_that_try_with_fixed_leases_never_overlap,
    a_task_longer_than_its_lease_keeps_the_lock,
    a_fixed_lease_ends_on_time,
    one_of_many_wins_a_dead_holders_lock_and_its_release_leaves_the_winner_alone,
    reentry_is_counted_and_the_last_release_frees,
    a_dropped_guard_releases,
    waiters_are_served_in_order_and_woken_by_a_message,
    a_release_reaches_only_the_client_that_is_next,
    several_locks_are_taken_all_or_nothing_without_deadlock,
    a_key_of_the_wrong_type_among_a_thousand_costs_only_its_own_lock,
    names_leave_no_key_but_a_shared_counter,
);

async fn a_scheduled_task_on_five_replicas_runs_once_per_tick(redis: Server) {
    let runs = Mutex::new(Vec::new());
    soon(join_all((0..5).map(async |replica| {
        let locks = connect(&redis.url()).await;
        for tick in 0..10 {
            // The replicas' clocks disagree, so some come when the work is long done.
            tokio::time::sleep(ms(replica * 5)).await;
            let options = Options::new().once(tick.to_string());
            if let Acquisition::Held(guard) = locks.acquire("report", &options).await.unwrap() {
                runs.lock().push(tick);
                assert_eq!(guard.finish(Duration::ZERO).await, Released::Yes);
            }
        }
    })))
    .await;
    assert_eq!(*runs.lock(), Vec::from_iter(0..10));
}

async fn two_hundred_buyers_of_fifty_items_buy_fifty_and_hold_up_no_other_product(redis: Server) {
    let shops = join_all((0..4).map(async |_| connect(&redis.url()).await)).await;
    let stock = Arc::new(AtomicU32::new(50));
    let doors_closed = shops[0].lock("stock/a").await.unwrap();
    let buy = |buyer: usize| {
        let (locks, stock) = (shops[buyer % 4].clone(), stock.clone());
        tokio::spawn(async move {
            let guard = locks.lock("stock/a").await.unwrap();
            let left = stock.load(Ordering::SeqCst);
            tokio::time::sleep(ms(1)).await;
            stock.store(left.saturating_sub(1), Ordering::SeqCst);
            guard.release().await;
            left > 0
        })
    };
    let buyers: Vec<_> = (0..200).map(buy).collect();
    until(|| queue_length(&redis, "stock/a") == 200).await;
    for shop in &shops {
        let other_product = shop.try_lock("stock/b", Duration::ZERO).await.unwrap();
        other_product.held().expect("no wait behind the 200").release().await;
    }
    doors_closed.release().await;
    let sales = soon(join_all(buyers)).await.into_iter().filter(|bought| *bought.as_ref().unwrap());
    assert_eq!(sales.count(), 50);
}

async fn two_nodes_that_try_with_fixed_leases_never_overlap(redis: Server) {
    let (inside, tokens) = (AtomicU32::new(0), Mutex::new(Vec::new()));
    soon(join_all([5000, 10_000].map(async |lease| {
        let (locks, mut turns) = (connect(&redis.url()).await, 0);
        let options = Options::new().wait(ms(1000)).max_hold(ms(lease));
        while turns < 10 {
            let Some(guard) = locks.acquire("job", &options).await.unwrap().held() else { continue };
            assert_eq!(inside.fetch_add(1, Ordering::SeqCst), 0);
            assert!(guard.remaining() <= ms(lease));
            tokens.lock().push(guard.token());
            tokio::time::sleep(ms(10)).await;
            inside.fetch_sub(1, Ordering::SeqCst);
            guard.release().await;
            turns += 1;
        }
    })))
    .await;
    assert!(tokens.lock().is_sorted_by(|a, b| a < b));
}

async fn a_task_longer_than_its_lease_keeps_the_lock(redis: Server) {
    let locks = connect_leasing(&redis.url(), "4s").await;
    let guard = locks.lock("job").await.unwrap();
    let rival = locks.try_lock("job", ms(4500)).await.unwrap();
    assert!(matches!(rival, Acquisition::Denied(Denial::Held(holder)) if holder.token == Some(guard.token())));
    assert_eq!(guard.release().await, Released::Yes);
}

async fn a_fixed_lease_ends_on_time(redis: Server) {
    let locks = connect(&redis.url()).await;
    let guard = take(&locks, "job", Options::new().max_hold(ms(1500)).renew_every(ms(50))).await;
    let ends_at: u64 = redis.ask::<i64>("PEXPIRETIME job").try_into().unwrap_or_default();
    assert!(guard.remaining() <= ms(1500) && ends_at <= guard.token().0 / 1000 + 2500);
    let next = succeed(&guard, &locks).await;
    assert!(next.token().0 - guard.token().0 >= 1_499_000, "it ended early");
    soon(guard.lost()).await;
    assert_eq!(guard.release().await, Released::Lost);
}

async fn one_of_many_wins_a_dead_holders_lock_and_its_release_leaves_the_winner_alone(redis: Server) {
    let proxy = Proxy::to(&redis);
    let dead = connect_leasing(&proxy.url(), "1s").await.lock("job").await.unwrap();
    proxy.admit(Admit::Nobody);
    let racers = join_all((0..20).map(async |_| connect(&redis.url()).await)).await;
    until(|| keys(&redis) == ["holdfast:marker"]).await;
    let tries = join_all(racers.iter().map(|locks| locks.try_lock("job", Duration::ZERO))).await;
    let winners: Vec<_> = tries.into_iter().filter_map(|tried| tried.unwrap().held()).collect();
    let [winner] = &winners[..] else { panic!("{winners:?}") };
    assert!(!dead.is_held() && winner.token() > dead.token());

    proxy.admit(Admit::All);
    assert_eq!(dead.release().await, Released::Lost);
    assert_eq!(token_in(&redis, "job"), Some(winner.token()));
}

async fn reentry_is_counted_and_the_last_release_frees(redis: Server) {
    let locks = connect(&redis.url()).await;
    let outer = locks.lock("job").await.unwrap();
    let inner = outer.reenter().await.unwrap();
    assert_eq!((inner.token(), inner.hold_count(), hold_count_in(&redis, "job")), (outer.token(), 2, Some(2)));
    assert_eq!(outer.release().await, Released::Yes);
    assert_eq!((inner.is_held(), hold_count_in(&redis, "job")), (true, Some(1)));
    let holder = locks.holder("job").await.unwrap().unwrap();
    assert!(holder.identity.starts_with(&format!("process {} on ", std::process::id())), "{holder:?}");
    assert_eq!(inner.release().await, Released::Yes);
    assert_eq!(locks.holder("job").await, Ok(None));
}

async fn a_dropped_guard_releases(redis: Server) {
    let locks = connect(&redis.url()).await;
    let guard = locks.lock("job").await.unwrap();
    let owner = tokio::spawn(async move {
        let _guard = guard;
        std::future::pending::<()>().await;
    });
    owner.abort();
    assert!(owner.await.unwrap_err().is_cancelled());
    soon(locks.settle()).await;
    assert_eq!(keys(&redis), ["holdfast:marker"]);
}

async fn waiters_are_served_in_order_and_woken_by_a_message(redis: Server) {
    let locks = connect(&redis.url()).await;
    let mut guard = locks.lock("job").await.unwrap();
    let mut queue = Vec::new();
    for _ in 0..5 {
        queue.push(Waiting::start(&connect(&redis.url()).await, "job").await);
    }
    for next in queue {
        guard.release().await;
        assert!(matches!(denial(&locks, "job").await, Denial::Queued | Denial::Held(_)), "a newcomer waits its turn");
        // Out of order, a later waiter would have the lock and keep it.
        guard = next.guard().await;
    }
    guard.release().await;
    assert_woken_by_a_message(&locks, "job").await;
}

async fn a_release_reaches_only_the_client_that_is_next(redis: Server) {
    let clients = join_all((0..8).map(async |_| connect(&redis.url()).await)).await;
    let _guard = clients[0].lock("job").await.unwrap();
    let _waiting = join_all(clients.iter().map(|locks| Waiting::start(locks, "job"))).await;
    let _also_waiting = join_all(clients.iter().map(|locks| Waiting::start(locks, "job"))).await;
    let channels = || redis.ask::<Vec<String>>("PUBSUB CHANNELS");
    // Two clients fall into one group once in 65,536 times.
    until(|| channels().len() >= clients.len() - 2).await;
    assert!(channels().len() <= clients.len(), "a client's waiters share a channel");
    assert!(channels().iter().all(|channel| channel.starts_with("holdfast:wake:{job}:")), "{:?}", channels());
}

async fn several_locks_are_taken_all_or_nothing_without_deadlock(redis: Server) {
    let locks = connect(&redis.url()).await;
    let blocker = locks.lock("c").await.unwrap();
    let tried = locks.acquire_all(["a", "b", "c"], &Options::new().wait(ms(50))).await.unwrap();
    assert!(matches!(tried, Acquisition::Denied(Denial::Held(_))));
    assert_eq!(keys(&redis), ["c", "holdfast:marker"]);
    blocker.release().await;

    let inside = AtomicU32::new(0);
    soon(join_all([["a", "b"], ["b", "c"], ["c", "a"], ["b", "a"]].map(async |names| {
        for _ in 0..10 {
            let guards = locks.acquire_all(names, &Options::new()).await.unwrap().held().unwrap();
            assert_eq!((guards.len(), inside.fetch_add(1, Ordering::SeqCst)), (2, 0));
            tokio::time::sleep(ms(1)).await;
            inside.fetch_sub(1, Ordering::SeqCst);
        }
    })))
    .await;
}

async fn a_key_of_the_wrong_type_among_a_thousand_costs_only_its_own_lock(redis: Server) {
    let locks = connect(&redis.url()).await;
    let options = Options::new().renew_every(ms(1000));
    let mut guards = join_all((0..1000).map(async |n| take(&locks, &format!("job/{n}"), options.clone()).await)).await;
    redis.run("SET job/500 text");
    let spoiled = guards.remove(500);
    soon(spoiled.lost()).await;
    let first_end = Instant::now() + ms(30_000);
    until(|| guards.iter().all(|guard| Instant::now() + guard.remaining() > first_end)).await;
    assert_eq!(spoiled.release().await, Released::Lost);
    assert_eq!(redis.ask::<String>("GET job/500"), "text");
    assert!(join_all(guards.into_iter().map(holdfast::Guard::release)).await.iter().all(|how| *how == Released::Yes));
}

async fn take_and_release(redis: &Server, names: usize) {
    let locks = connect(&redis.url()).await;
    join_all((0..50).map(async |worker| {
        for name in (worker..names).step_by(50) {
            assert_eq!(locks.lock(&format!("order/{name}")).await.unwrap().release().await, Released::Yes);
        }
    }))
    .await;
    assert_eq!(keys(redis), ["holdfast:marker"]);
}

async fn names_leave_no_key_but_a_shared_counter(redis: Server) {
    take_and_release(&redis, 1000).await;
    let mut config = trusting(&redis.url());
    config.shared_counter = true;
    let locks = connect_with(config).await;
    let first = locks.lock("job").await.unwrap().token();
    let redissons: u64 = redis.ask("INCRBY redisson_lock_token:{job} 9000000000");
    assert_eq!(redissons, first.0 + 9_000_000_000);
    assert_eq!(locks.lock("job").await.unwrap().token().0, redissons + 1);
    locks.settle().await;
    assert_eq!(keys(&redis), ["holdfast:marker", "redisson_lock_token:{job}"]);
}

/// The scripts parse the field that they find in a lock. Half of these are near misses of a Holdfast holder's.
async fn leave_fuzzed_fields_alone(cases: u32) {
    let redis = Server::start();
    let (locks, mut admin, mut random) =
        (connect(&redis.url()).await, redis.connection().unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..cases {
        let mut field = b"holdfast 1799087186657277 an-owner words".to_vec();
        for _ in 0..random.u8(..4) {
            let (at, byte) = (random.usize(..field.len()), random.u8(..));
            let new = vec![if random.bool() { byte } else { b"9 -%"[usize::from(byte % 4)] }; random.usize(..30)];
            field.splice(at..=at, new);
        }
        redis::pipe().del("job").hset("job", &field, 1).exec(&mut admin).unwrap();
        let tried = locks.try_lock("job", Duration::ZERO).await;
        assert!(matches!(tried, Ok(Acquisition::Denied(Denial::Held(_)))), "{}: {tried:?}", field.escape_ascii());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_field_in_a_lock_is_another_holder() {
    leave_fuzzed_fields_alone(500).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_redis_grants_nothing_and_renews_its_holders() {
    let redis = Server::start();
    let locks = connect(&redis.url()).await;
    let guard = take_alert(&locks, "job").await;
    let _inner = guard.reenter().await.unwrap();
    redis.run("CONFIG SET maxmemory 1");
    let error = locks.try_lock("other", Duration::ZERO).await.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");
    renewed(&guard).await;
}

mod long {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn any_of_many_fields_in_a_lock_is_another_holder() {
        leave_fuzzed_fields_alone(100_000).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_million_names_leave_no_key() {
        take_and_release(&Server::start(), 1_000_000).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_fixed_lease_passes_on_within_a_quarter_of_a_second() {
        let redis = Server::start();
        let locks = connect(&redis.url()).await;
        let guard = take(&locks, "job", Options::new().max_hold(ms(5000))).await;
        let held_for = Duration::from_micros(succeed(&guard, &locks).await.token().0 - guard.token().0);
        assert!((ms(4999)..ms(5250)).contains(&held_for), "{held_for:?}");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_default_lease_is_thirty_seconds_renewed_every_ten() {
        let redis = Server::start();
        let guard = connect(&redis.url()).await.lock("job").await.unwrap();
        let end = || redis.ask::<u64>("PEXPIRETIME job");
        let first = end();
        assert!(first.abs_diff(guard.token().0 / 1000 + 30_000) < 50);
        until(|| end() > first).await;
        assert!((9900..10_500).contains(&(end() - first)));
    }
}
