//! The loads that every lock client is put under. `peers/load.js` and `peers/load.py` do the same.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};

/// Long enough for the waiter to be waiting: a new etcd watch takes up to 100 ms to catch up.
const SETTLE: Duration = Duration::from_millis(110);

pub trait Client: Clone + 'static {
    type Held;
    async fn lock(&self, key: &str) -> Result<Self::Held>;
    async fn unlock(&self, held: Self::Held) -> Result<()>;
}

/// Runs `LOAD KEY SECONDS TASKS CLIENTS`, and gives its counts and times.
pub async fn run<C: Client>(words: &[String], connect: impl AsyncFn() -> Result<C>) -> Result<Value> {
    let [load, key, seconds, tasks, clients] = words else { bail!("give LOAD KEY SECONDS TASKS CLIENTS") };
    let (span, tasks) = (Duration::try_from_secs_f64(seconds.parse()?)?, tasks.parse()?);
    let mut connected = Vec::new();
    for _ in 0..clients.parse()? {
        let client = connect().await?;
        client.unlock(client.lock(key).await?).await?;
        connected.push(client);
    }
    let clients: Vec<C> = connected.into_iter().cycle().take(tasks).collect();
    match (load.as_str(), &clients[..]) {
        ("separate", _) => LocalSet::new().run_until(separate(clients, key, span)).await,
        ("contend", _) => LocalSet::new().run_until(contend(clients, key, span)).await,
        ("handoff", [first, second]) => handoff([first, second], key, span).await,
        _ => bail!("LOAD is separate, contend, or handoff with two tasks"),
    }
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

async fn separate<C: Client>(clients: Vec<C>, key: &str, span: Duration) -> Result<Value> {
    let began = Instant::now();
    let tasks = clients.into_iter().enumerate().map(|(task, client)| {
        let key = format!("{key}-{task}");
        spawn_local(async move {
            let mut pairs = 0u64;
            while began.elapsed() < span {
                client.unlock(client.lock(&key).await?).await?;
                pairs += 1;
            }
            anyhow::Ok(pairs)
        })
    });
    let count = try_join_all(tasks).await?.into_iter().sum::<Result<u64>>()?;
    Ok(json!({"count": count, "seconds": began.elapsed().as_secs_f64(), "times": []}))
}

#[derive(Default)]
struct Contest {
    holder: Cell<Option<usize>>,
    handovers: Cell<u64>,
    waits: RefCell<Vec<f64>>,
}

async fn contend<C: Client>(clients: Vec<C>, key: &str, span: Duration) -> Result<Value> {
    let (began, contest) = (Instant::now(), std::rc::Rc::new(Contest::default()));
    let tasks = clients.into_iter().enumerate().map(|(task, client)| {
        let (key, contest) = (key.to_owned(), contest.clone());
        spawn_local(async move {
            while began.elapsed() < span {
                let asked = Instant::now();
                let held = client.lock(&key).await?;
                contest.waits.borrow_mut().push(millis(asked.elapsed()));
                if contest.holder.replace(Some(task)) != Some(task) {
                    contest.handovers.update(|count| count + 1);
                }
                client.unlock(held).await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
    Ok(
        json!({"count": contest.handovers.get(), "seconds": began.elapsed().as_secs_f64(), "times": contest.waits.take()}),
    )
}

async fn handoff<C: Client>(mut clients: [&C; 2], key: &str, span: Duration) -> Result<Value> {
    let (began, mut times) = (Instant::now(), Vec::new());
    let mut held = clients[0].lock(key).await?;
    while began.elapsed() < span {
        let release = async {
            tokio::time::sleep(SETTLE).await;
            let released = Instant::now();
            clients[0].unlock(held).await.map(|()| released)
        };
        let wait = async { clients[1].lock(key).await.map(|held| (held, Instant::now())) };
        let (released, (next, granted)) = tokio::try_join!(release, wait)?;
        ensure!(granted > released, "the lock was granted while it was held");
        times.push(millis(granted - released));
        held = next;
        clients.reverse();
    }
    clients[0].unlock(held).await?;
    Ok(json!({"count": times.len(), "seconds": began.elapsed().as_secs_f64(), "times": times}))
}
