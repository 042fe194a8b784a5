//! Starts `holdfast` and other programs, and talks to them.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::harness::soon;

pub const HOLDFAST: &str = env!("CARGO_BIN_EXE_holdfast");
/// Says its process ID, and ends when it is sent a line.
pub const WORKER: &str = "echo $$; read line";

/// A program with none of the developer's Holdfast settings. In a script, `$HOLDFAST` is the binary under test.
pub fn program(path: impl AsRef<std::ffi::OsStr>) -> Command {
    // Tests that are started in the background or under `nohup` would pass an ignored signal on.
    let mut command = Command::new("/usr/bin/env");
    command.arg("--default-signal").arg(path);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOLDFAST", HOLDFAST);
    command
}

/// `holdfast WORDS -- sh -c SCRIPT`
pub fn holdfast(words: &str, script: &str) -> Command {
    let mut command = program(HOLDFAST);
    command.args(words.split(' ')).args(["--", "sh", "-c", script]);
    command
}

/// A bash script in which `$RUN` is `holdfast run` on the Redis at `url`.
pub fn shell(url: &str, script: &str) -> Command {
    let mut command = program("bash");
    command.args(["-c", script]);
    with_redis(&mut command, url);
    command
}

pub fn with_redis<'a>(command: &'a mut Command, url: &str) -> &'a mut Command {
    command.env("HOLDFAST_REDIS_URL", url).env("RUN", format!("{HOLDFAST} run --trust-new-redis"))
}

/// A running program, killed when dropped.
pub struct Run {
    child: Child,
    input: Option<ChildStdin>,
    output: Lines<BufReader<ChildStdout>>,
    errors: BufReader<ChildStderr>,
}

#[derive(Debug)]
pub struct Exit {
    /// Negative where a signal ended it.
    pub status: i32,
    pub output: String,
    pub errors: String,
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { input: child.stdin.take(), output, errors: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// `holdfast run WORDS` on a Redis that it trusts.
    pub fn on(url: &str, words: &str, script: &str) -> Self {
        Self::start(with_redis(&mut holdfast(&format!("run --trust-new-redis {words}"), script), url))
    }

    pub async fn line(&mut self) -> String {
        match soon(self.output.next_line()).await.unwrap() {
            Some(line) => line.trim_end().into(),
            None => panic!("no more output: {:?}", self.exit().await),
        }
    }

    pub async fn pid_line(&mut self) -> i32 {
        self.line().await.parse().unwrap()
    }

    pub async fn skip_to(&mut self, ending: &str) {
        while !self.line().await.ends_with(ending) {}
    }

    pub async fn error_line(&mut self) -> String {
        let mut line = String::new();
        soon(self.errors.read_line(&mut line)).await.unwrap();
        line
    }

    pub async fn send(&mut self, text: &str) {
        self.input.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    pub fn pid(&self) -> i32 {
        self.child.id().unwrap().try_into().unwrap()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Also waits for every process that shares its output.
    pub async fn exit(&mut self) -> Exit {
        let (mut output, mut errors) = (String::new(), String::new());
        let (stdout, stderr) = (self.output.get_mut(), &mut self.errors);
        let ended = async {
            tokio::try_join!(self.child.wait(), stdout.read_to_string(&mut output), stderr.read_to_string(&mut errors))
        };
        let (status, ..) = soon(ended).await.unwrap();
        Exit { status: status.code().unwrap_or_else(|| -status.signal().unwrap()), output, errors }
    }
}

impl Exit {
    #[track_caller]
    pub fn is(&self, status: i32, output: &str) -> &Self {
        assert_eq!((self.status, self.output.as_str()), (status, output), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.errors.contains(words), "{words:?} is not in {self:?}");
        self
    }

    /// The command did not run, and one line says why.
    #[track_caller]
    pub fn refuses(&self, status: i32, words: &str) -> &Self {
        assert_eq!(self.is(status, "").says(words).errors.lines().count(), 1, "{self:?}");
        self
    }
}

pub async fn finish(command: &mut Command) -> Exit {
    Run::start(command).exit().await
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// The state letter of a process, if there is one.
pub fn state(pid: i32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn is_alive(pid: i32) -> bool {
    state(pid).is_some_and(|state| !"ZX".contains(state))
}
