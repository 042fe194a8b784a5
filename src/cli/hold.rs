//! `holdfast hold`: a temporary `spec.holder` lock that contends for another's, renewed on this process's heartbeat.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use super::cluster::{ClusterArgs, PATIENCE, object_name};
use super::{NOT_ACQUIRED, say};
use crate::grant::{Error, Lease, Moment, Token, parse_duration, show_duration};
use crate::operator::world::Now;
use crate::operator::{follow_one, within};
use crate::resource::{DistributedLock, FINISHED, HEARTBEAT, HELD, Reason, Spec};
use crate::supervise::{Supervisor, grace_within};

/// As often as the status is written for a renewal.
const PULSE: Duration = Duration::from_secs(8);
/// `--wait 0` still needs one answer from the operator.
const FIRST_ANSWER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The DistributedLock, of either mode
    #[arg(value_parser = object_name)]
    lock: String,
    /// Stop the command D after it got the lock, at the latest; at least 5s
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    max_hold: Duration,
    /// Give up after D [default: wait without limit]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when the grant is ending [default: a fifth of the lease of 30s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// The command, after --
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Reads like the wall clock, but is never stepped. The operator writes the expiry in its terms.
#[derive(Clone, Copy)]
struct Clock(Now);

impl Clock {
    fn stamp(self) -> String {
        self.0.wall_at(Moment::now()).to_string()
    }

    fn moment_of(self, time: Timestamp) -> Moment {
        self.0.moment + time.duration_since(self.0.wall).try_into().unwrap_or_default()
    }
}

struct Claim {
    api: Api<DistributedLock>,
    name: String,
    uid: Option<String>,
    clock: Clock,
}

pub async fn run(args: Args) -> Result<u8> {
    ensure!(args.max_hold >= Duration::from_secs(5), Error::Invalid("--max-hold is at least 5s".into()));
    let cluster = args.cluster.connect().await?;
    let target = cluster.lock(&args.lock).await?;
    ensure!(target.spec.permits.unwrap_or(1) == 1, "{} has several permits; hold takes a lock with one", args.lock);
    let mut supervisor = Supervisor::prepare(&args.command).context("cannot start the command's keeper")?;
    let (api, clock) = (cluster.locks(), Clock(Now::read()));
    let created = within(PATIENCE, api.create(&PostParams::default(), &sibling(&target, &args, clock))).await?;
    let claim = Claim { api, name: created.name_any(), uid: created.uid(), clock };
    let status = tokio::select! {
        status = claim.work(&args, &mut supervisor) => status,
        never = claim.pulse() => never,
    };
    if let Err(error) = claim.finish().await {
        say(format_args!("could not delete the lock {}: {error}; its lease ends by itself", claim.name));
    }
    status
}

fn sibling(target: &DistributedLock, args: &Args, clock: Clock) -> DistributedLock {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let holder = std::env::var("USER").map_or(host.clone(), |user| format!("{user}@{host}"));
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-hold-", args.lock)),
        annotations: Some([(HEARTBEAT.into(), clock.stamp())].into()),
        owner_references: target.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let spec = Spec {
        holder: Some(holder),
        lock_ref: Some(target.spec.lock_ref.clone().unwrap_or_else(|| args.lock.clone())),
        max_hold_duration: Some(format!("{}s", args.max_hold.as_secs())),
        ..Spec::default()
    };
    DistributedLock { metadata, spec, status: None }
}

impl Claim {
    async fn beat(&self, text: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": self.uid, "annotations": {HEARTBEAT: text}}}));
        within(PULSE / 2, self.api.patch(&self.name, &PatchParams::default(), &patch)).await?;
        Ok(())
    }

    async fn pulse(&self) -> Result<u8> {
        loop {
            tokio::time::sleep(PULSE).await;
            while self.beat(&self.clock.stamp()).await.is_err() {
                tokio::time::sleep(PULSE / 8).await;
            }
        }
    }

    /// Only once the command is gone: the operator takes this as proof.
    async fn finish(&self) -> Result<()> {
        self.beat(FINISHED).await?;
        within(PULSE, self.api.delete(&self.name, &DeleteParams::default())).await?;
        Ok(())
    }

    fn grant(&self, lock: Option<&DistributedLock>) -> Option<(Token, Moment)> {
        let holding = &lock?.status.as_ref()?.holder;
        let end = self.clock.moment_of(holding.expires_at.as_ref()?.0);
        (holding.holder_uid == self.uid).then_some((holding.token()?, end))
    }

    async fn work(&self, args: &Args, supervisor: &mut Supervisor) -> Result<u8> {
        let grace = grace_within(Lease::default().get().min(args.max_hold), args.grace);
        let (token, latest) = match supervisor.unless_signalled(self.wait(args, grace)).await {
            Err(status) => return Ok(status),
            Ok(waited) => match waited? {
                Some(granted) => granted,
                None => return Ok(NOT_ACQUIRED),
            },
        };
        // What was promised stands, so a status without this grant changes nothing.
        let ends = futures::stream::unfold(latest, async |mut latest| {
            loop {
                latest.changed().await.ok()?;
                let grant = self.grant(latest.borrow_and_update().as_ref());
                if let Some((_, end)) = grant.filter(|(found, _)| *found == token.0) {
                    return Some((end, latest));
                }
            }
        });
        let ends = futures::StreamExt::chain(futures::stream::iter([token.1]), ends);
        Ok(super::run::status(supervisor.run(token.0, Vec::new(), grace, ends).await, &args.lock))
    }

    async fn wait(&self, args: &Args, grace: Duration) -> Result<Option<((Token, Moment), Latest)>> {
        let (started, mut said) = (Moment::now(), String::new());
        let give_up = args.wait.map_or(Moment::NEVER, |limit| started + limit);
        let mut latest = tokio::time::timeout(PATIENCE, follow_one(self.api.clone(), self.name.clone()))
            .await
            .context("cannot watch the lock")?;
        loop {
            let lock = latest.borrow_and_update().clone().context("the lock was deleted")?;
            if let Some(grant) = self.grant(Some(&lock)).filter(|(_, end)| end.remaining() > grace) {
                return Ok(Some((grant, latest)));
            }
            let held = lock.status.as_ref().and_then(|status| status.condition(HELD));
            if let Some(held) = held.filter(|held| held.message != said) {
                let hopeless =
                    [Reason::InvalidSpec, Reason::KeyNotAllowed, Reason::LockRefNotFound, Reason::MaxHoldReached];
                if hopeless.iter().any(|reason| reason.to_string() == held.reason) {
                    bail!("cannot hold {}: {}", args.lock, held.message);
                }
                said.clone_from(&held.message);
                say(format_args!("waiting for {}: {said}", args.lock));
            }
            let silent = said.is_empty();
            tokio::select! {
                changed = latest.changed() => changed?,
                () = (started + FIRST_ANSWER).reached(), if silent => {
                    said = format!("no operator has answered in {}; run `holdfast doctor`", show_duration(FIRST_ANSWER));
                    say(format_args!("{said}"));
                }
                () = give_up.reached(), if !silent => {
                    say(format_args!("did not get {}", args.lock));
                    return Ok(None);
                }
            }
        }
    }
}

type Latest = watch::Receiver<Option<DistributedLock>>;
