//! Holds many locks, and counts what their watchdogs achieve.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use holdfast::grant::{Attempt, Claim, Grant, GrantSource, Moment, Parting, Renewal, Report};
use holdfast::{Holder, Locks, Options, Released};
use serde::Deserialize;
use serde_json::{Value, json};

const ACQUIRES_AT_ONCE: usize = 32;

static RENEWED: AtomicU64 = AtomicU64::new(0);
static FAILED: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
pub struct Plan {
    /// Each source, with the locks to take from it.
    holders: Vec<(String, Vec<String>)>,
    seconds: f64,
    renew_every_ms: Option<u64>,
}

/// Prints an empty line once every lock is held. The locks are left to expire.
pub async fn run(plan: Plan) -> Result<Value> {
    let mut options = Options::new().wait(Duration::from_secs(60));
    if let Some(interval) = plan.renew_every_ms {
        options = options.renew_every(Duration::from_millis(interval));
    }
    let mut wanted = Vec::new();
    for (source, names) in &plan.holders {
        let locks = Locks::from_source(Counted(crate::source(source)?));
        wanted.extend(names.iter().enumerate().map(|(turn, name)| (turn, locks.clone(), name)));
    }
    // The holders take turns, as pods that start together would.
    wanted.sort_by_key(|(turn, ..)| *turn);
    let options = &options;
    let acquires = futures::stream::iter(wanted).map(|(_, locks, name)| async move {
        locks.acquire(name, options).await?.held().with_context(|| format!("{name} was not granted"))
    });
    let guards: Vec<_> = acquires.buffer_unordered(ACQUIRES_AT_ONCE).try_collect().await?;
    println!();
    let (began, before) = (Instant::now(), RENEWED.load(Relaxed));
    tokio::time::sleep(Duration::try_from_secs_f64(plan.seconds)?).await;
    let (count, seconds) = (RENEWED.load(Relaxed) - before, began.elapsed().as_secs_f64());
    let missed = FAILED.load(Relaxed) + guards.iter().filter(|guard| !guard.is_held()).count() as u64;
    std::mem::forget(guards);
    Ok(json!({"count": count, "seconds": seconds, "times": [], "missed": missed}))
}

/// Passes every call on, and counts how the renewals end.
pub struct Counted(pub Box<dyn GrantSource>);

type Pending<'a, T> = BoxFuture<'a, holdfast::Result<T>>;

impl GrantSource for Counted {
    fn acquire<'a>(&'a self, claim: &'a Claim, deadline: Moment, report: Report<'a>) -> Pending<'a, Attempt> {
        self.0.acquire(claim, deadline, report)
    }

    fn renew<'a>(&'a self, claim: &'a Claim, grant: &'a Grant, holds: Option<u32>) -> Pending<'a, Renewal> {
        let count = |answer: &holdfast::Result<Renewal>| match answer {
            Ok(Renewal::Extended(_)) => _ = RENEWED.fetch_add(1, Relaxed),
            _ if FAILED.fetch_add(1, Relaxed) == 0 => eprintln!("the first failed renewal: {answer:?}"),
            _ => {}
        };
        self.0.renew(claim, grant, holds).inspect(count).boxed()
    }

    fn release<'a>(
        &'a self,
        claim: &'a Claim,
        grant: Option<&'a Grant>,
        parting: &'a Parting,
    ) -> Pending<'a, Released> {
        self.0.release(claim, grant, parting)
    }

    fn holder<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Holder>> {
        self.0.holder(name)
    }
}
