//! The least that a lock made of scripts can ask of Redis: no token, no queue and no check for lost data.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};
use tokio::sync::Notify;

const LOCK: &str = "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', '30000') and 1 or 0";
const UNLOCK: &str = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";
const RENEW: &str = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], '30000') or 0";
const PIPELINE: usize = 256;

/// Stands for a message that costs nothing.
static RELEASED: Notify = Notify::const_new();

#[derive(Clone)]
pub struct Bare {
    connection: MultiplexedConnection,
    digests: std::rc::Rc<[String; 3]>,
}

fn call(digest: &str, key: &str) -> redis::Cmd {
    let mut command = redis::cmd("EVALSHA");
    command.arg(digest).arg(1).arg(key).arg("owner");
    command
}

impl Bare {
    pub async fn connect(url: &str) -> Result<Self> {
        let mut connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
        let mut digests = [LOCK, UNLOCK, RENEW].map(String::from);
        for script in &mut digests {
            *script = redis::Script::new(script).load_async(&mut connection).await?;
        }
        Ok(Self { connection, digests: digests.into() })
    }

    async fn run(&self, digest: &str, key: &str) -> Result<bool> {
        Ok(call(digest, key).query_async(&mut self.connection.clone()).await?)
    }

    pub async fn renewals(self, seconds: f64) -> Result<Value> {
        let [lock, _, renew] = &*self.digests;
        ensure!(self.run(lock, "floor").await?, "the key is taken");
        let mut pipeline = redis::pipe();
        for _ in 0..PIPELINE {
            pipeline.add_command(call(renew, "floor"));
        }
        let began = Instant::now();
        let stream = async || {
            let mut count = 0;
            while began.elapsed().as_secs_f64() < seconds {
                count += pipeline.query_async::<Vec<u64>>(&mut self.connection.clone()).await?.iter().sum::<u64>();
            }
            anyhow::Ok(count)
        };
        // Several, so that Redis never waits for the client.
        let count: u64 = futures::future::try_join_all((0..4).map(|_| stream())).await?.iter().sum();
        Ok(json!({"count": count, "seconds": began.elapsed().as_secs_f64(), "times": []}))
    }
}

impl crate::load::Client for Bare {
    type Held = String;

    async fn lock(&self, key: &str) -> Result<String> {
        while !self.run(&self.digests[0], key).await? {
            RELEASED.notified().await;
        }
        Ok(key.into())
    }

    async fn unlock(&self, key: String) -> Result<()> {
        ensure!(self.run(&self.digests[1], &key).await?, "{key} is another's");
        RELEASED.notify_waiters();
        Ok(())
    }
}
