//! A standalone Redis that loses its data.

use holdfast::grant::{Moment, Owner};
use holdfast::lease::{Ask, Key, Outcome, Place, RecoveryWait, Request, Store, Terms};
use holdfast::{Acquisition, Denial, Options, Released};

use crate::harness::*;
use crate::proxy::{Admit, Proxy};
use crate::server::Server;

on_each_flavour!(
    no_grants_overlap_after_an_empty_restart,
    no_grants_overlap_after_a_restart_from_an_old_snapshot,
    no_grants_overlap_after_a_flush,
    no_grants_overlap_after_an_eviction,
    a_holder_works_on_with_its_token_through_each_kind_of_loss,
    a_new_token_for_a_lease_that_outlived_a_loss_never_shortens_it,
);

fn flush(redis: &mut Server) {
    redis.run("FLUSHALL");
    redis.run("SCRIPT FLUSH");
}

fn evict(redis: &mut Server) {
    redis.run("CONFIG SET maxmemory-policy volatile-ttl maxmemory 1");
    while redis.ask::<bool>("EXISTS job") {}
    redis.run("CONFIG SET maxmemory 0");
}

/// The holder is cut off, so it works to the end of a grant that Redis no longer knows of.
async fn survive(mut redis: Server, prepare: fn(&Server), lose: fn(&mut Server)) {
    let proxy = Proxy::to(&redis);
    let mut config = wary(&proxy.url(), "2s");
    config.trust_new_redis = true;
    let locks = connect_with(config).await;
    prepare(&redis);
    let holder = locks.lock("job").await.unwrap();
    proxy.admit(Admit::Nobody);
    lose(&mut redis);
    assert_eq!(token_in(&redis, "job"), None);
    succeed(&holder, &connect_with(wary(&redis.url(), "2s")).await).await.release().await;
}

async fn no_grants_overlap_after_an_empty_restart(redis: Server) {
    survive(redis, |_| {}, Server::restart).await;
}

async fn no_grants_overlap_after_a_restart_from_an_old_snapshot(redis: Server) {
    survive(redis, |redis| (age_marker(redis), redis.run("SAVE")).1, Server::restart).await;
}

async fn no_grants_overlap_after_a_flush(redis: Server) {
    survive(redis, |_| {}, flush).await;
}

async fn no_grants_overlap_after_an_eviction(redis: Server) {
    survive(redis, age_marker, evict).await;
}

/// As on a Redis long in use, so that only the noticing of the loss makes the successor wait.
fn age_marker(redis: &Server) {
    redis.run("HSET holdfast:marker since 1");
}

async fn a_holder_works_on_with_its_token_through_each_kind_of_loss(mut redis: Server) {
    let locks = connect(&redis.url()).await;
    let guard = take_alert(&locks, "job").await;
    let inner = guard.reenter().await.unwrap();
    for lose in [Server::restart, flush, evict] {
        lose(&mut redis);
        until(|| token_in(&redis, "job") == Some(guard.token())).await;
        renewed(&guard).await;
        assert_eq!(hold_count_in(&redis, "job"), Some(2));
        assert!(matches!(denial(&locks, "another").await, Denial::Recovering(_)));
    }
    assert_eq!((inner.release().await, guard.release().await), (Released::Yes, Released::Yes));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_that_was_looked_up_before_a_loss_gives_way_to_the_longest() {
    let redis = Server::start();
    let (store, key) = (Store::new(wary(&redis.url(), "1s")).unwrap(), Key::new("job").unwrap());
    let minutes_to_wait = async |looked_up| {
        let recovery_wait = RecoveryWait { span: ms(600_000), looked_up: Some((looked_up, looked_up)) };
        match store.call(&key, &Request::Inspect { recovery_wait }).await.unwrap() {
            Outcome::Recovering { opens, .. } => (opens.remaining().as_secs_f64() / 60.0).round(),
            other => panic!("{other:?}"),
        }
    };
    store.probe().await.unwrap();
    let before = Moment::now();
    assert_eq!(minutes_to_wait(before).await, 10.0);
    redis.run("FLUSHALL");
    assert_eq!([minutes_to_wait(before).await, minutes_to_wait(before).await], [60.0; 2]);
    assert_eq!(minutes_to_wait(Moment::now()).await, 10.0);
}

async fn a_new_token_for_a_lease_that_outlived_a_loss_never_shortens_it(redis: Server) {
    let (store, key, owner) = (Store::new(trusting(&redis.url())).unwrap(), Key::new("job").unwrap(), Owner::random());
    let acquire = async |lease| loop {
        let terms = Terms { lease: ms(lease), max_hold: None, recovery_wait: RecoveryWait::fixed(ms(50)) };
        let place = Place { id: owner.clone(), patience: ms(0), priority: 0 };
        let ask = Ask { owner: owner.clone(), details: "".into(), terms, place, once: None, announce: false };
        match store.call(&key, &Request::Acquire(ask)).await.unwrap() {
            Outcome::Granted(confirmed) => break confirmed.token(),
            _ => tokio::time::sleep(ms(20)).await,
        }
    };
    let first = soon(acquire(600_000)).await;
    let promised: u64 = redis.ask("PEXPIRETIME job");
    redis.run("DEL holdfast:marker");
    let second = soon(acquire(1000)).await;
    assert!(second > first && token_in(&redis, "job") == Some(second));
    assert!(redis.ask::<u64>("PEXPIRETIME job") >= promised);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_displaces_the_earlier_one_that_a_snapshot_brings_back() {
    let mut redis = Server::start();
    let locks = connect(&redis.url()).await;
    let earlier = locks.lock("job").await.unwrap();
    redis.run("SAVE");
    earlier.release().await;
    let guard = take_alert(&locks, "job").await;
    redis.restart();
    until(|| token_in(&redis, "job") == Some(guard.token())).await;
    renewed(&guard).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_redis_grants_nothing_for_thirty_seconds_by_default() {
    let redis = Server::start();
    let locks = holdfast::Locks::connect(&redis.url()).await.unwrap();
    let Denial::Recovering(left) = denial(&locks, "job").await else { panic!("not recovering") };
    assert!((ms(15_000)..=ms(30_001)).contains(&left), "{left:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_success_is_recorded_although_redis_forgot_the_lease() {
    let mut redis = Server::start();
    let (locks, once) = (connect(&redis.url()).await, Options::new().once("monday"));
    let guard = take(&locks, "job", once.clone()).await;
    flush(&mut redis);
    assert_eq!(guard.finish(ms(0)).await, Released::Yes);
    assert!(matches!(soon(locks.acquire("job", &once)).await, Ok(Acquisition::Denied(Denial::AlreadyDone))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_whose_key_was_deleted_learns_that_it_is_lost() {
    let redis = Server::start();
    let guard = take_alert(&connect(&redis.url()).await, "job").await;
    redis.run("DEL job");
    soon(guard.lost()).await;
    assert!(guard.reenter().await.is_none());
    assert_eq!(token_in(&redis, "job"), None);
}
