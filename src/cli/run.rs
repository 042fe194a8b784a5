//! `holdfast run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::nested::Held;
use super::redis::RedisArgs;
use super::{LOST, NOT_ACQUIRED, say};
use crate::grant::{Claim, Denial, Error, Lease, Moment, Released, parse_duration, show_duration};
use crate::lease::RedisConfig;
use crate::lock::{Acquisition, Guard, Locks, Options};
use crate::supervise::{Ended, GrantFile, Supervisor, grace_within};

/// The shortest Elect lease leaves little more than this between a late renewal and the expiry.
const GRANT_FILE_GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// In a pod, a DistributedLock in Request mode, or LOCK/ITEM; with --redis, the key
    #[arg(required_unless_present = "grant_file")]
    lock: Option<String>,
    /// Follow this mounted grant annotation of an Elect lock
    #[arg(long, value_name = "PATH", conflicts_with_all = ["lock", "skip", "once", "max_hold", "min_hold", "lease"])]
    grant_file: Option<PathBuf>,
    /// Give up after D [default: wait without limit]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Exit 0 if another holds the lock; implies --wait 0
    #[arg(long)]
    skip: bool,
    /// Record a success under ID, and exit 0 unrun if one is recorded
    #[arg(long, value_name = "ID")]
    pub(super) once: Option<String>,
    /// End the grant D after it began: a fixed lease time
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub(super) max_hold: Option<Duration>,
    /// After a success, leave the lock taken until D after it was acquired
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub(super) min_hold: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when the grant is ending [default: a fifth of the lease; 2s with --grant-file]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// With --redis: the lease that is renewed every third of its length [default: 30s]
    #[arg(long, value_name = "D", requires = "url")]
    lease: Option<Lease>,
    /// With --redis: draw tokens from the counter of Redisson's fenced lock, which is a lasting key
    #[arg(long, requires = "url")]
    shared_counter: bool,
    /// The command, after --
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    redis: RedisArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    ensure!(
        args.min_hold.unwrap_or_default() <= Claim::LONGEST_REST,
        Error::Invalid("--min-hold is at most 168h".into())
    );
    let mut supervisor = Supervisor::prepare(&args.command).context("cannot start the command's keeper")?;
    let status = match &args.grant_file {
        Some(path) => follow_file(&args, &super::check::grant_file(path), &mut supervisor).await,
        None => follow_lock(&args, &mut supervisor).await,
    };
    supervisor.finish(status.as_ref().ok().copied()).await;
    status
}

async fn follow_lock(args: &Args, supervisor: &mut Supervisor) -> Result<u8> {
    let locks = match args.redis.config()? {
        Some(config) => {
            let config =
                RedisConfig { lease: args.lease.unwrap_or_default(), shared_counter: args.shared_counter, ..config };
            if args.lease.is_some_and(|lease| lease > config.recovery_wait) {
                let wait = show_duration(config.recovery_wait.get());
                say(format_args!(
                    "without Redis the command is stopped after {wait}, not after the lease; \
                     to change that, raise --recovery-wait for every client of the key"
                ));
            }
            match supervisor.unless_signalled(Locks::connect_with(config)).await {
                Ok(locks) => locks?,
                Err(status) => return Ok(status),
            }
        }
        None => Locks::in_pod().map_err(|error| Error::Invalid(format!("{error}, or give --redis URL")))?,
    };
    let status = hold(args, &locks, supervisor).await;
    _ = tokio::time::timeout(Duration::from_millis(500), locks.settle()).await;
    status
}

async fn hold(args: &Args, locks: &Locks, supervisor: &mut Supervisor) -> Result<u8> {
    let name = args.lock.as_deref().unwrap_or_default();
    if let Some(status) = super::nested::reenter(args, name, locks, supervisor).await? {
        return Ok(status);
    }
    let denial = match supervisor.unless_signalled(acquire(args, name, locks)).await {
        Err(status) => return Ok(status),
        Ok(acquisition) => match acquisition? {
            Acquisition::Held(guard) => return work(args, guard, supervisor).await,
            Acquisition::Denied(denial) => denial,
        },
    };
    let skipped = denial == Denial::AlreadyDone || (args.skip && matches!(denial, Denial::Held(_)));
    say(format_args!("{} {name}: {denial}", if skipped { "skipped" } else { "did not get" }));
    Ok(if skipped { 0 } else { NOT_ACQUIRED })
}

async fn acquire(args: &Args, name: &str, locks: &Locks) -> crate::Result<Acquisition> {
    let mut options = Options::new().margin(args.grace.unwrap_or_default()).on_wait(narrator(name.into()));
    if let Some(limit) = args.wait_limit() {
        options = options.wait(limit);
    }
    if let Some(limit) = args.max_hold {
        options = options.max_hold(limit);
    }
    if let Some(id) = &args.once {
        options = options.once(id);
    }
    // A waiter that is ahead may be dead, and then nobody would run: a skip needs a real holder.
    let give_up = Moment::now() + Duration::from_secs(4);
    loop {
        match locks.acquire(name, &options).await? {
            Acquisition::Denied(Denial::Queued) if args.skip && Moment::now() < give_up => {
                options = options.wait(Duration::from_millis(50));
            }
            acquisition => return Ok(acquisition),
        }
    }
}

/// Says why the wait goes on, each time that the reason changes.
fn narrator(name: String) -> impl Fn(Result<&Denial, &Error>) + Send + Sync {
    let said = Mutex::new(String::new());
    move |why| {
        let text = why.map_or_else(Error::to_string, Denial::to_string);
        let topic = if matches!(why, Ok(Denial::Recovering(_))) { "recovering" } else { &text };
        if why != Ok(&Denial::Queued) && std::mem::replace(&mut *said.lock(), topic.into()) != topic {
            say(format_args!("waiting for {name}: {text}"));
        }
    }
}

async fn work(args: &Args, guard: Guard, supervisor: &mut Supervisor) -> Result<u8> {
    let (name, validity) = (guard.name().to_owned(), guard.validity());
    let grant = validity.borrow().grant().clone();
    let grace = grace_within(if grant.last { guard.remaining() } else { grant.lease }, args.grace);
    if args.grace.is_some_and(|wished| wished > grace) {
        say(format_args!("--grace does not fit into the grant; using {}", show_duration(grace)));
    }
    let ends = futures::stream::unfold((validity, true), |(mut validity, first)| async move {
        if !first {
            validity.changed().await.ok()?;
        }
        let end = validity.borrow_and_update().valid_until();
        Some((end, (validity, false)))
    });
    let env = Held::of(args, &guard).to_env();
    let ended = supervisor.run(guard.token(), env, grace, ends).await;
    let succeeded = ended == Ended::Exited(0);
    let released =
        if succeeded { guard.finish(args.min_hold.unwrap_or_default()).await } else { guard.release().await };
    match released {
        Released::Lost | Released::Unknown if succeeded && args.once.is_some() => {
            say(format_args!("the success under {name} may not be recorded, so the command may run again"));
        }
        Released::Unknown => say(format_args!("could not release {name}; it is free when its lease ends")),
        _ => {}
    }
    Ok(status(ended, &name))
}

async fn follow_file(args: &Args, file: &GrantFile, supervisor: &mut Supervisor) -> Result<u8> {
    let (grace, path) = (args.grace.unwrap_or(GRANT_FILE_GRACE), file.path.display());
    let needed = grace + Duration::from_millis(500);
    let limit = args.wait_limit().unwrap_or(Duration::MAX);
    if !limit.is_zero() && file.read()?.is_none_or(|(_, end)| end.remaining() <= needed) {
        say(format_args!("waiting for a grant of more than {} in {path}", show_duration(needed)));
    }
    match supervisor.unless_signalled(tokio::time::timeout(limit, file.granted(needed))).await {
        Err(status) => Ok(status),
        Ok(Err(_)) => {
            say(format_args!("{path} holds no grant"));
            Ok(NOT_ACQUIRED)
        }
        Ok(Ok(token)) => {
            let token = token?;
            Ok(status(supervisor.run(token, Vec::new(), grace, file.ends(token)).await, path))
        }
    }
}

pub(super) fn status(ended: Ended, lock: impl std::fmt::Display) -> u8 {
    match ended {
        Ended::Exited(status) => status,
        Ended::Stopped => {
            say(format_args!("lost {lock}: the grant was not renewed, so the command was stopped"));
            LOST
        }
    }
}

impl Args {
    pub(super) fn source(&self) -> String {
        self.redis.config().ok().flatten().map(|config| config.url.to_string()).unwrap_or_default()
    }

    fn wait_limit(&self) -> Option<Duration> {
        self.wait.or(self.skip.then_some(Duration::ZERO))
    }
}
