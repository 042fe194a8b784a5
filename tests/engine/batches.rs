//! Calls that are made together share a run of the script.

use futures::future::join_all;
use holdfast::{Guard, Released};

use crate::harness::*;
use crate::server::Server;

on_each_flavour!(calls_share_a_run_and_one_that_is_refused_fails_alone, waiters_of_one_batch_keep_their_order);

/// On one thread, so that every call is made before the first is sent.
fn together<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(move || runtime.block_on(soon(work()))).join().unwrap())
}

async fn calls_share_a_run_and_one_that_is_refused_fails_alone(redis: Server) {
    redis.run("SET redisson_lock_token:{job/7} 9007199254740992");
    together(async || {
        let mut config = trusting(&redis.url());
        config.shared_counter = true;
        let locks = connect_with(config).await;
        redis.run("CONFIG RESETSTAT");
        let mut results = join_all((0..20).map(async |n| locks.lock(&format!("job/{n}")).await)).await;
        assert!(redis.ask::<String>("INFO commandstats").contains("cmdstat_time:calls=1,"));
        assert!(results.remove(7).unwrap_err().to_string().contains("counter is too high"));

        let guards: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert!(guards.iter().all(|guard| token_in(&redis, guard.name()) == Some(guard.token())));
        let last: u64 = redis.ask("HGET holdfast:marker last");
        assert_eq!(guards.iter().map(|guard| guard.token().0).max(), Some(last));
        assert_eq!(join_all(guards.into_iter().map(Guard::release)).await, [Released::Yes; 19]);
    });
}

async fn waiters_of_one_batch_keep_their_order(redis: Server) {
    let tokens = together(async || {
        let locks = connect(&redis.url()).await;
        join_all((0..20).map(async |_| locks.lock("job").await.unwrap().token())).await
    });
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}
