//! Running kubectl, helm, `holdfast` and other programs.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::until;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn kubectl(words: &str) -> Program {
    Program::new("kubectl").words(words)
}

pub fn helm(words: &str) -> Program {
    Program::new("helm").words(words)
}

pub fn holdfast(words: &str) -> Program {
    Program::new(env!("CARGO_BIN_EXE_holdfast")).words(words)
}

/// A command that will run in the repository's root.
#[must_use]
pub struct Program(Command);

impl Program {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.current_dir(ROOT).stdin(Stdio::null());
        Self(command)
    }

    /// Adds arguments, split at white space.
    pub fn words(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::arg)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn input(mut self, text: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
        self.0.stdin(file);
        self
    }

    pub fn start(mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let name = format!("{:?}", self.0);
        let child = self.0.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn();
        Running { child: child.unwrap_or_else(|error| panic!("{name}: {error}")), name, stdout, stderr }
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }

    /// Its standard output; it must succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        self.run().ok()
    }
}

/// A program in the background, killed when dropped.
pub struct Running {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn stdout(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status =
            until(&format!("{} ends", self.name), || self.child.try_wait().unwrap().ok_or_else(|| self.stderr()));
        Outcome { command: self.name.clone(), code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(Some(_))) {
            return;
        }
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}{}", self.name, self.stdout(), self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.code == Some(0), "{} gave {:?}:\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout
    }

    /// All that it printed; it must have failed.
    #[track_caller]
    pub fn refused(self) -> String {
        assert!(self.code != Some(0), "{} succeeded:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}
