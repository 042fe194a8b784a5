//! The command's parent. It adopts the command's orphans, so it knows when all of them are gone.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, set_parent_process_death_signal, setsid, wait,
};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use serde::{Deserialize, Serialize};

use super::deadlines::Deadlines;
use super::tree::{processes, signal_descendants};
use crate::grant::Moment;

/// The hidden verb that starts a keeper.
pub const VERB: &str = "__keep";
/// Without "holdfast" in it, so that `pkill holdfast` leaves the keeper to clean up.
const PROCESS_NAME: &std::ffi::CStr = c"hf-keeper";
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Start { env: Vec<(String, String)>, grace: Duration, deadlines: Deadlines },
    Until(Deadlines),
    Forward(i32),
}

/// How the command ended. All of its processes are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ended {
    /// By itself, with this status as a shell would give it.
    Exited(u8),
    /// Because its grant was ending.
    Stopped,
}

/// What the keepers in this container are doing.
pub enum Duty {
    StandingBy,
    Working { since: Moment },
    NoKeeper,
}

pub fn duty() -> Duty {
    let all = processes();
    let keepers: Vec<_> = all
        .iter()
        .filter(|process| process.name.as_bytes() == PROCESS_NAME.to_bytes() && process.shares_my_cgroup())
        .collect();
    let commands = all.iter().filter(|process| keepers.iter().any(|keeper| keeper.pid == process.parent));
    match commands.map(|command| command.started).min() {
        Some(since) => Duty::Working { since },
        None if keepers.is_empty() => Duty::NoKeeper,
        None => Duty::StandingBy,
    }
}

/// The keeper's whole life. `channel` is the descriptor of a socket to the supervisor.
pub fn keep(channel: RawFd, command: &[OsString]) -> io::Result<()> {
    // SAFETY: the supervisor left this descriptor open for this process, and nothing else here uses it.
    let channel = unsafe { UnixStream::from_raw_fd(channel) };
    fcntl_setfd(&channel, FdFlags::CLOEXEC)?;
    super::signals::outlast()?;
    rustix::thread::set_name(PROCESS_NAME)?;
    set_child_subreaper(Some(getpid()))?;
    let (child_events, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, notifier)?;
    let mut orders = BufReader::new(&channel);
    let Some(Order::Start { env, grace, deadlines }) = next_order(&mut orders) else { return Ok(()) };
    let ended = if Moment::now() >= deadlines.terminate {
        Ended::Stopped
    } else {
        match spawn(command, env) {
            Ok(child) => {
                Watch { child, grace, deadlines, ended: None, kill_by: None }.follow(&mut orders, &child_events)?
            }
            Err(error) => {
                eprintln!("holdfast: cannot run {}: {error}", command[0].display());
                Ended::Exited(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
            }
        }
    };
    // A supervisor that has gone needs no report.
    _ = (&channel).write_all(&line(&ended));
    // Exiting takes time on a core that the release is waiting for.
    while next_order(&mut orders).is_some() {}
    Ok(())
}

pub(super) fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

fn next_order(orders: &mut impl BufRead) -> Option<Order> {
    let mut line = String::new();
    orders.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

fn spawn(words: &[OsString], env: Vec<(String, String)>) -> io::Result<Pid> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(env);
    // SAFETY: one system call, with no allocation and no lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let child = Pid::from_child(&command.spawn()?);
    // The command stays in the caller's group, for the terminal. The keeper leaves, to outlast Ctrl-Z and Ctrl-C.
    // It leaves the session too, or the command's end would orphan a daemon's group anew, and hang up on it.
    _ = setsid();
    Ok(child)
}

struct Watch {
    child: Pid,
    grace: Duration,
    deadlines: Deadlines,
    ended: Option<Ended>,
    /// Set once SIGTERM is sent.
    kill_by: Option<Moment>,
}

impl Watch {
    fn follow(mut self, orders: &mut BufReader<&UnixStream>, mut child_events: &UnixStream) -> io::Result<Ended> {
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        let mut supervised = true;
        while self.reap() {
            let wake_in =
                self.enforce(Moment::now()).remaining().clamp(Duration::from_micros(1), Duration::from_secs(3600));
            let it_value = Timespec::try_from(wake_in).map_err(io::Error::other)?;
            timerfd_settime(
                &timer,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_interval: Timespec::default(), it_value },
            )?;
            let mut buffered = !orders.buffer().is_empty();
            if !buffered {
                let channel = *orders.get_ref();
                let mut sources = [
                    PollFd::new(child_events, PollFlags::IN),
                    PollFd::new(&timer, PollFlags::IN),
                    PollFd::new(channel, PollFlags::IN),
                ];
                match poll(&mut sources[..if supervised { 3 } else { 2 }], None) {
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(error) => return Err(error.into()),
                }
                buffered = !sources[2].revents().is_empty();
                if !sources[0].revents().is_empty() {
                    _ = child_events.read(&mut [0; 64])?;
                }
            }
            if buffered {
                supervised = self.obey(next_order(orders));
            }
        }
        Ok(self.ended.unwrap_or(Ended::Stopped))
    }

    /// Says whether the supervisor is still there.
    fn obey(&mut self, order: Option<Order>) -> bool {
        match order {
            Some(Order::Until(deadlines)) => self.deadlines = deadlines,
            Some(Order::Forward(number)) => match (Signal::from_named_raw(number), self.ended) {
                (Some(signal), None) => _ = kill_process(self.child, signal),
                (Some(signal), Some(_)) => signal_descendants(signal),
                (None, _) => {}
            },
            Some(Order::Start { .. }) | None => {
                self.deadlines = Deadlines { terminate: Moment::BOOT, kill: Moment::BOOT };
                return false;
            }
        }
        true
    }

    /// Collects the dead, and says whether any process is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.child => {
                    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    self.ended.get_or_insert(Ended::Exited(code.unwrap_or(1) as u8));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Sends what is due, also to what the command left behind. Gives the time to look again.
    fn enforce(&mut self, now: Moment) -> Moment {
        let kill = self.deadlines.kill.min(self.kill_by.unwrap_or(Moment::NEVER));
        if now >= kill {
            self.ended.get_or_insert(Ended::Stopped);
            signal_descendants(Signal::KILL);
            return now + KILL_AGAIN_AFTER;
        }
        if self.kill_by.is_none() && (now >= self.deadlines.terminate || self.ended.is_some()) {
            self.ended.get_or_insert(Ended::Stopped);
            self.kill_by = Some(now + self.grace);
            signal_descendants(Signal::TERM);
        }
        self.kill_by.map_or(self.deadlines.terminate, |kill_by| kill_by.min(kill))
    }
}
