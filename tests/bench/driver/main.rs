//! The part of `make bench` that needs speed. Each verb but `work` prints one JSON object.

mod floor;
mod hold;
mod leases;
mod load;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use holdfast::grant::GrantSource;
use holdfast::lease::{Direct, Store};
use holdfast::{Guard, Locks, RedisConfig, Released, gateway};
use serde_json::Value;

const USAGE: &str = "work SOCKET NAME | holdfast SOURCE LOAD... | floor URL LOAD... | floor-renew URL SECONDS | \
                     leases NAMESPACE SECONDS | hold PLAN";

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [verb, target, rest @ ..] = &words[..] else { bail!(USAGE) };
    if let ("work", [name]) = (verb.as_str(), rest) {
        return work(target, name);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("{}", runtime.block_on(measure(verb, target, rest))?);
    Ok(())
}

async fn measure(verb: &str, target: &str, rest: &[String]) -> Result<Value> {
    match (verb, rest) {
        ("holdfast", _) => load::run(rest, async || Ok(Locks::from_source(hold::Counted(source(target)?)))).await,
        ("floor", _) => load::run(rest, async || floor::Bare::connect(target).await).await,
        ("floor-renew", [seconds]) => floor::Bare::connect(target).await?.renewals(seconds.parse()?).await,
        ("leases", [seconds]) => leases::updates(target, seconds.parse()?).await,
        ("hold", []) => hold::run(serde_json::from_slice(&std::fs::read(target)?)?).await,
        _ => bail!(USAGE),
    }
}

/// The work that a lock guards. The other end of the socket sees when it starts and ends, and its process ID.
fn work(socket: &str, name: &str) -> Result<()> {
    let mut watcher = UnixStream::connect(socket)?;
    watcher.write_all(name.as_bytes())?;
    watcher.read_to_end(&mut Vec::new())?;
    Ok(())
}

/// A Redis URL for the library, or the folder of a pod's holdfast volume for the operator.
fn source(target: &str) -> Result<Box<dyn GrantSource>> {
    Ok(if target.starts_with("redis://") {
        let mut config = RedisConfig::new(target)?;
        config.trust_new_redis = true;
        Box::new(Direct::new(Store::new(config)?))
    } else {
        Box::new(gateway::Client::new(target.into())?)
    })
}

impl load::Client for Locks {
    type Held = Guard;

    async fn lock(&self, key: &str) -> Result<Guard> {
        Ok(Locks::lock(self, key).await?)
    }

    async fn unlock(&self, held: Guard) -> Result<()> {
        let released = held.release().await;
        ensure!(released == Released::Yes, "a release ended as {released:?}");
        Ok(())
    }
}
