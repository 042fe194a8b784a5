//! What the tests share: waiting, clients, and the checks that several of them make.

use std::time::{Duration, Instant};

use holdfast::grant::Owner;
use holdfast::lease::Record;
use holdfast::{Acquisition, Denial, Guard, Locks, Options, RedisConfig, Released, Token};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::server::{PATIENCE, Server};

/// How often a waiter asks unbidden, with the default lease.
pub const POLL: Duration = Duration::from_secs(1);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Fails where `work` hangs.
#[track_caller]
pub fn soon<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move { tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("{caller}: waited in vain")) }
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition() {
            tokio::time::sleep(ms(20)).await;
        }
    })
}

/// The defaults, without the wait for a new Redis.
pub fn trusting(url: &str) -> RedisConfig {
    let mut config = RedisConfig::new(url).unwrap();
    config.trust_new_redis = true;
    config
}

/// The defaults, with a short lease and a wait to match.
pub fn wary(url: &str, lease: &str) -> RedisConfig {
    let mut config = RedisConfig::new(url).unwrap();
    (config.lease, config.recovery_wait) = (lease.parse().unwrap(), lease.parse().unwrap());
    config
}

pub async fn connect_with(config: RedisConfig) -> Locks {
    Locks::connect_with(config).await.unwrap()
}

pub async fn connect(url: &str) -> Locks {
    connect_with(trusting(url)).await
}

pub async fn connect_leasing(url: &str, lease: &str) -> Locks {
    let mut config = trusting(url);
    config.lease = lease.parse().unwrap();
    connect_with(config).await
}

pub async fn take(locks: &Locks, name: &str, options: Options) -> Guard {
    soon(locks.acquire(name, &options)).await.unwrap().held().expect("a grant")
}

/// A holder that notices a fault at once, however long its lease.
pub async fn take_alert(locks: &Locks, name: &str) -> Guard {
    take(locks, name, Options::new().renew_every(ms(100))).await
}

/// Why one try is denied. It is made again while Redis gives no answer.
pub async fn denial(locks: &Locks, name: &str) -> Denial {
    soon(async {
        loop {
            match locks.try_lock(name, Duration::ZERO).await {
                Ok(Acquisition::Denied(denial)) => return denial,
                Ok(Acquisition::Held(guard)) => panic!("{guard:?} was granted"),
                Err(holdfast::Error::Unavailable(_)) => tokio::time::sleep(ms(50)).await,
                Err(error) => panic!("{error}"),
            }
        }
    })
    .await
}

/// Waits for the lock, and checks both promises against the holder before.
pub async fn succeed(former: &Guard, locks: &Locks) -> Guard {
    let next = soon(locks.lock(former.name())).await.unwrap();
    assert!(!former.is_held(), "two holders: {former:?} and {next:?}");
    assert!(next.token() > former.token(), "the token went back: {former:?}, then {next:?}");
    next
}

/// Resolves once a renewal has counted that was sent after this call.
pub async fn renewed(guard: &Guard) {
    let end = || Instant::now() + guard.remaining();
    for _ in 0..2 {
        let before = end();
        until(|| !guard.is_held() || end() > before + ms(50)).await;
    }
    assert!(guard.is_held(), "{guard:?} was lost");
}

pub fn token_in(redis: &Server, name: &str) -> Option<Token> {
    let fields: Vec<String> = redis.try_ask(&format!("HKEYS {name}")).ok()?;
    Some(Record::parse(fields.first()?)?.token)
}

pub fn hold_count_in(redis: &Server, name: &str) -> Option<u32> {
    redis.ask::<Vec<u32>>(&format!("HVALS {name}")).pop()
}

pub fn queue_length(redis: &Server, name: &str) -> usize {
    redis.ask(&format!("ZCARD holdfast:queue:{{{name}}}"))
}

pub fn keys(redis: &Server) -> Vec<String> {
    let mut keys: Vec<String> = redis.ask("KEYS *");
    keys.sort();
    keys
}

/// A wait for a lock, in the background. Dropping it cancels the wait.
pub struct Waiting {
    tries: watch::Receiver<(u32, Instant)>,
    task: AbortOnDropHandle<Guard>,
}

impl Waiting {
    /// Returns once it has a place in the queue and has asked again, as it does when it has subscribed.
    pub async fn start(locks: &Locks, name: &str) -> Self {
        let (sender, mut tries) = watch::channel((0, Instant::now()));
        let options = Options::new().on_wait(move |_| sender.send_modify(|last| *last = (last.0 + 1, Instant::now())));
        let (locks, name) = (locks.clone(), name.to_owned());
        let task = AbortOnDropHandle::new(tokio::spawn(async move { take(&locks, &name, options).await }));
        soon(tries.wait_for(|(count, _)| *count >= 2)).await.expect("the lock is taken, so it waits");
        Self { tries, task }
    }

    pub async fn guard(self) -> Guard {
        self.task.await.unwrap()
    }

    /// Takes and releases the lock. Says whether it came sooner after the last try than a `poll` could have brought it.
    pub async fn was_woken(self, poll: Duration) -> bool {
        let guard = self.task.await.unwrap();
        let woken = self.tries.borrow().1.elapsed() < poll * 4 / 5;
        guard.release().await;
        woken
    }
}

/// A loaded machine may make a woken waiter look slow, but no machine makes a poll early.
pub async fn assert_woken_by_a_message(locks: &Locks, name: &str) {
    for _ in 0..10 {
        let guard = soon(locks.lock(name)).await.unwrap();
        let waiting = Waiting::start(locks, name).await;
        guard.release().await;
        if waiting.was_woken(POLL).await {
            return;
        }
    }
    panic!("the waiter only ever polled");
}

/// Uses every call but the one for taking back, and a subscription, on the lock `name`.
pub async fn work_out(locks: &Locks, name: &str) {
    let once = Options::new().once(Owner::random().as_str());
    let guard = take(locks, name, once.clone()).await;
    assert_eq!(guard.reenter().await.unwrap().release().await, Released::Yes);
    assert_eq!(locks.holder(name).await.unwrap().unwrap().token, Some(guard.token()));
    assert!(matches!(denial(locks, name).await, Denial::Held(_)));
    assert_eq!(guard.finish(ms(50)).await, Released::Yes);
    assert!(matches!(locks.acquire(name, &once).await, Ok(Acquisition::Denied(Denial::AlreadyDone))));
    assert_woken_by_a_message(locks, name).await;
}
