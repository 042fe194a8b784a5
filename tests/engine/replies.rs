//! Replies that are lost or late, calls that are cancelled, and waiters that die.

use std::time::{Duration, Instant};

use futures::future::join_all;
use holdfast::{Acquisition, Denial, Error, Options, Released};
use rustix::process::Signal;

use crate::command::Run;
use crate::harness::*;
use crate::proxy::{Admit, Proxy};
use crate::server::Server;

on_each_flavour!(
    a_call_whose_reply_was_dropped_counts_once,
    a_thousand_cancelled_acquires_leave_no_key_place_or_subscription,
);

async fn a_call_whose_reply_was_dropped_counts_once(redis: Server) {
    let proxy = Proxy::to(&redis);
    let locks = connect(&proxy.url()).await;
    // Loads the script, so that the replies to be dropped are those of calls that ran.
    let warm = locks.lock("warm").await.unwrap();
    warm.reenter().await.unwrap().release().await;
    warm.release().await;

    proxy.drop_next_reply();
    let outer = locks.try_lock("job", Duration::ZERO).await.unwrap().held().unwrap();
    assert_eq!((proxy.has_dropped_it(), hold_count_in(&redis, "job")), (true, Some(1)));
    proxy.drop_next_reply();
    let inner = outer.reenter().await.unwrap();
    assert_eq!((proxy.has_dropped_it(), hold_count_in(&redis, "job")), (true, Some(2)));
    proxy.drop_next_reply();
    assert_eq!(inner.release().await, Released::Yes);
    assert_eq!((proxy.has_dropped_it(), hold_count_in(&redis, "job")), (true, Some(1)));
    proxy.drop_next_reply();
    assert_eq!(outer.release().await, Released::Yes);
    assert_eq!((proxy.has_dropped_it(), hold_count_in(&redis, "job")), (true, None));

    let once = Options::new().once("monday");
    let guard = take(&locks, "job", once.clone()).await;
    proxy.drop_next_reply();
    assert_eq!((guard.finish(Duration::ZERO).await, proxy.has_dropped_it()), (Released::Yes, true));
    assert!(matches!(locks.acquire("job", &once).await, Ok(Acquisition::Denied(Denial::AlreadyDone))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_arrives_after_its_lease_is_not_reported_as_held() {
    let redis = Server::start();
    let proxy = Proxy::to(&redis);
    let locks = connect_leasing(&proxy.url(), "1s").await;
    locks.lock("warm").await.unwrap().release().await;
    proxy.delay_replies(ms(1200));
    assert!(matches!(locks.try_lock("job", Duration::ZERO).await, Err(Error::Unavailable(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_arrives_after_the_lease_revives_nothing() {
    let redis = Server::start();
    let proxy = Proxy::to(&redis);
    let guard = take_alert(&connect_leasing(&proxy.url(), "1s").await, "job").await;
    proxy.delay_replies(ms(1200));
    soon(guard.lost()).await;
    proxy.delay_replies(Duration::ZERO);
    succeed(&guard, &connect(&redis.url()).await).await.release().await;
    assert_eq!(guard.release().await, Released::Lost);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_and_a_waiter_ride_out_a_cut_and_a_frozen_redis() {
    let redis = Server::start();
    let proxy = Proxy::to(&redis);
    let locks = connect(&proxy.url()).await;
    let guard = take_alert(&locks, "job").await;
    let waiting = Waiting::start(&locks, "job").await;

    proxy.admit(Admit::Nobody);
    until(|| proxy.connections() > 5).await;
    proxy.admit(Admit::All);
    renewed(&guard).await;

    redis.freeze();
    let error = soon(locks.holder("job")).await.unwrap_err();
    assert!(error.to_string().contains("did not answer"), "{error}");
    redis.thaw();
    renewed(&guard).await;

    assert_eq!(token_in(&redis, "job"), Some(guard.token()));
    guard.release().await;
    waiting.guard().await.release().await;
    assert_woken_by_a_message(&locks, "job").await;
}

async fn a_thousand_cancelled_acquires_leave_no_key_place_or_subscription(redis: Server) {
    let locks = connect(&redis.url()).await;
    let taken = join_all((0..5).map(async |n| locks.lock(&format!("job/{n}")).await.unwrap())).await;
    // Each is cancelled at its own point: before it is sent, in flight, just granted, or in the queue.
    join_all((0..20).map(async |worker| {
        for round in 0..50 {
            let name = format!("job/{}", (worker + round) % 10);
            _ = tokio::time::timeout(Duration::from_micros(round * round * 8), locks.lock(&name)).await;
        }
    }))
    .await;
    soon(locks.settle()).await;
    assert_eq!(keys(&redis), ["holdfast:marker", "job/0", "job/1", "job/2", "job/3", "job/4"]);
    until(|| redis.ask::<Vec<String>>("PUBSUB CHANNELS").is_empty()).await;
    assert!(redis.ask::<String>("INFO commandstats").contains("cmdstat_subscribe"), "some did subscribe");
    drop(taken);
}

/// How long the sixth waiter takes once the lock is free.
async fn delay_by_five_killed_waiters() -> Duration {
    let redis = Server::start();
    let locks = connect(&redis.url()).await;
    let guard = locks.lock("job").await.unwrap();
    let doomed: Vec<_> = (0..5).map(|_| Run::on(&redis.url(), "job", "true")).collect();
    until(|| queue_length(&redis, "job") == 5).await;
    let sixth = Waiting::start(&locks, "job").await;
    for mut waiter in doomed {
        waiter.signal(Signal::KILL);
        waiter.exit().await;
    }
    let ((seconds, micros), places): ((u64, u64), Vec<(String, f64)>) =
        (redis.ask("TIME"), redis.ask("ZRANGE holdfast:deadlines:{job} 0 -1 WITHSCORES"));
    let in_three_seconds = ((seconds + 3) * 1_000_000 + micros) as f64;
    assert!(places.iter().all(|(_, ends)| *ends < in_three_seconds), "the places end together, not one after another");
    let freed = Instant::now();
    guard.release().await;
    let _guard = sixth.guard().await;
    freed.elapsed()
}

#[tokio::test(flavor = "multi_thread")]
async fn five_killed_waiters_lose_their_places_together() {
    delay_by_five_killed_waiters().await;
}

mod long {
    #[tokio::test(flavor = "multi_thread")]
    async fn five_killed_waiters_delay_the_next_by_at_most_three_seconds() {
        let delay = super::delay_by_five_killed_waiters().await;
        println!("delayed by {delay:?}");
        assert!(delay <= super::ms(3000));
    }
}
