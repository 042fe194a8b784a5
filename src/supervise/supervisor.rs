use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait, waitpid};
use signal_hook::consts::SIGINT;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::deadlines::Deadlines;
use super::keeper::{Ended, Order, VERB, line};
use super::signals::{self, Caught};
use super::tree::{self, signal_descendants};
use crate::grant::{Moment, Token};

/// A command that is ready to start. Made before the wait for a grant, so that a successor starts at once.
pub struct Supervisor {
    keeper: UnixStream,
    signals: UnboundedReceiver<Caught>,
    interrupted: Arc<AtomicBool>,
    keeper_gone: oneshot::Receiver<()>,
    childless: oneshot::Receiver<()>,
}

impl Supervisor {
    pub fn prepare(command: &[OsString]) -> io::Result<Self> {
        tree::check_visible()?;
        set_child_subreaper(Some(getpid()))?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        // Before any handler is set, so that the command inherits the caller's ignored signals.
        let mut keeper = std::process::Command::new("/proc/self/exe");
        keeper.arg0("hf-keeper").arg(VERB).arg(theirs.as_raw_fd().to_string()).args(command);
        let keeper = Pid::from_child(&keeper.spawn()?);
        let ((collected, keeper_gone), (all_collected, childless)) = (oneshot::channel(), oneshot::channel());
        // Collects the keeper and, as PID 1, every orphan of the container.
        std::thread::spawn(move || {
            let mut collected = Some(collected);
            // While the keeper lives it adopts the orphans, and any other child is a kubeconfig's credential plugin.
            if !getpid().is_init() {
                _ = retry_on_intr(|| waitpid(Some(keeper), WaitOptions::empty()));
                collected = None;
            }
            loop {
                match wait(WaitOptions::empty()) {
                    Ok(Some((pid, _))) if pid == keeper => drop(collected.take()),
                    Err(Errno::CHILD) => return drop(all_collected),
                    _ => {}
                }
            }
        });
        ours.set_nonblocking(true)?;
        let (signals, interrupted) = (signals::catch()?, signals::note(SIGINT)?);
        Ok(Self { keeper: UnixStream::from_std(ours)?, signals, interrupted, keeper_gone, childless })
    }

    /// Collects the keeper, which a container's first process might never do. Then dies of SIGINT where that ended
    /// the run, since a shell goes on with its script after any plain exit.
    pub async fn finish(self, status: Option<u8>) {
        drop(self.keeper);
        _ = tokio::time::timeout(Duration::from_secs(2), self.keeper_gone).await;
        if status == Some(128 + SIGINT as u8) && self.interrupted.load(Ordering::SeqCst) {
            signals::die_of(SIGINT);
        }
    }

    /// Waits for `work`, unless a signal says to quit: that gives the exit status.
    pub async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                Some(caught) = self.signals.recv() => if caught.asks_to_quit() { return Err(128 + caught.number as u8) },
                done = &mut work => return Ok(done),
            }
        }
    }

    /// Runs the command while the grant lasts. `ends` gives the grant's end, at once and then on each change.
    pub async fn run(
        &mut self,
        token: Token,
        mut env: Vec<(String, String)>,
        grace: Duration,
        ends: impl Stream<Item = Moment>,
    ) -> Ended {
        let mut ends = pin!(ends.fuse());
        let mut deadlines = Deadlines::NONE.following(ends.next().await.unwrap_or(Moment::BOOT), grace, Moment::now());
        env.push(("HOLDFAST_FENCING_TOKEN".into(), token.to_string()));
        let mut order = Some(Order::Start { env, grace, deadlines });
        let (reports, orders) = self.keeper.split();
        let mut reports = BufReader::new(reports).lines();
        _ = orders.writable().await;
        let report = loop {
            if order.take().is_some_and(|order| {
                orders.try_write(&line(&order)).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            }) {
                break None;
            }
            tokio::select! {
                biased;
                report = reports.next_line() => break report.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()),
                Some(end) = ends.next() => {
                    deadlines = deadlines.following(end, grace, Moment::now());
                    order = Some(Order::Until(deadlines));
                }
                Some(caught) = self.signals.recv() => order = (!caught.from_terminal).then_some(Order::Forward(caught.number)),
                () = (deadlines.kill + Duration::from_millis(10)).reached() => break None,
            }
        };
        match report {
            Some(ended) => ended,
            None => self.kill_all(Moment::now() >= deadlines.terminate).await,
        }
    }

    /// For a keeper that is dead or stuck.
    async fn kill_all(&mut self, grant_ended: bool) -> Ended {
        loop {
            signal_descendants(Signal::KILL);
            if tokio::time::timeout(Duration::from_millis(2), &mut self.childless).await.is_ok() {
                return if grant_ended { Ended::Stopped } else { Ended::Exited(128 + Signal::KILL.as_raw() as u8) };
            }
        }
    }
}
