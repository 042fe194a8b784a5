//! The driver's loads on `rslock URL RETRY_MS LOAD...` and on `etcd ADDRESS LOAD...`.

mod etcd;
#[path = "../../driver/load.rs"]
mod load;

use std::time::Duration;

use anyhow::{Result, bail};
use rslock::{Lock, LockManager};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let report = match &words[..] {
        [peer, url, retry, load @ ..] if peer == "rslock" => {
            let retry = Duration::from_millis(retry.parse()?);
            let connect = async || {
                let mut manager = LockManager::new(vec![url.as_str()]);
                manager.set_retry(u32::MAX, retry);
                Ok(manager)
            };
            load::run(load, connect).await?
        }
        [peer, address, load @ ..] if peer == "etcd" => {
            load::run(load, async || etcd::Etcd::connect(address).await).await?
        }
        _ => bail!("rslock URL RETRY_MS LOAD... | etcd ADDRESS LOAD..."),
    };
    println!("{report}");
    Ok(())
}

impl load::Client for LockManager {
    type Held = Lock;

    async fn lock(&self, key: &str) -> Result<Lock> {
        Ok(LockManager::lock(self, key, Duration::from_secs(30)).await?)
    }

    async fn unlock(&self, held: Lock) -> Result<()> {
        LockManager::unlock(self, &held).await;
        Ok(())
    }
}
