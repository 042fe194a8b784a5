//! The `holdfast` command: a file for each verb.

mod check;
mod cluster;
mod copy_to;
mod doctor;
mod handover;
mod hold;
mod inject;
mod nested;
mod operator;
mod probe;
mod redis;
mod run;
mod status;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::grant::Error;
use crate::supervise::keeper;

const USAGE: u8 = 2;
const NOT_ACQUIRED: u8 = 75;
const LOST: u8 = 76;

/// Leader election and locks for Kubernetes, backed by Redis
#[derive(Parser)]
#[command(name = "holdfast", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run a command only while holding a lock
    ///
    /// Exits with the command's status, with 75 if the lock was not acquired, and with 76 if it was lost.
    /// The command gets HOLDFAST_FENCING_TOKEN.
    Run(Box<run::Args>),
    /// Exit 0 only under an unexpired grant of an Elect lock
    Check(check::Args),
    /// A container probe that passes on a standby, and makes the real check on the holder
    Probe(probe::Args),
    /// List locks, or explain one
    Status(status::Args),
    /// Move a lock to another pod
    Handover(handover::Args),
    /// Run a command while holding a lock of the cluster, with only a kubeconfig
    ///
    /// Exits like `run`.
    Hold(hold::Args),
    /// Check an installation, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Serve the cluster's DistributedLocks
    Operator(Box<operator::Args>),
    /// Print the CustomResourceDefinition
    Crd,
    /// Rewrite the workloads in a manifest to run under a lock, and print it
    Inject(Box<inject::Args>),
    /// Copy this program into a folder, from an init container
    CopyTo(copy_to::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the Request API's OpenAPI file
    #[command(hide = true)]
    Openapi,
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let outcome = match &arguments[..] {
        [_, verb, channel, command @ ..] if verb == keeper::VERB && !command.is_empty() => keep(channel, command),
        _ => dispatch(Cli::parse_from(arguments).verb),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        match error.downcast_ref() {
            Some(Error::Invalid(_)) => USAGE,
            Some(Error::Unavailable(_) | Error::Refused(_)) => NOT_ACQUIRED,
            None => 1,
        }
    }))
}

fn keep(channel: &OsString, command: &[OsString]) -> Result<u8> {
    keeper::keep(
        channel.to_str().and_then(|text| text.parse().ok()).context("only `holdfast run` starts a keeper")?,
        command,
    )?;
    Ok(0)
}

fn dispatch(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Run(args) => on_one_thread(run::run(*args)),
        Verb::Check(args) => check::run(&args),
        Verb::Probe(args) => on_one_thread(probe::run(args)),
        Verb::Status(args) => on_one_thread(status::run(args)),
        Verb::Handover(args) => on_one_thread(handover::run(args)),
        Verb::Hold(args) => on_one_thread(hold::run(args)),
        Verb::Doctor(args) => on_one_thread(doctor::run(args)),
        Verb::Operator(args) => operator::run(*args),
        Verb::Crd => print(serde_yaml::to_string(&crate::resource::crd())?),
        Verb::Inject(args) => inject::run(*args),
        Verb::CopyTo(args) => copy_to::run(&args),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "holdfast", &mut script);
            print(script)
        }
        Verb::Openapi => print(serde_json::to_string_pretty(&crate::gateway::openapi())? + "\n"),
    }
}

fn on_one_thread(verb: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(verb);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    status
}

/// A line for the user. Standard output belongs to the command, or to the result.
fn say(message: std::fmt::Arguments<'_>) {
    _ = std::io::stderr().write_all(format!("holdfast: {message}\n").as_bytes());
}

/// A reader that has had enough, such as `head`, is no failure.
fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written.map(|()| 0)?),
    }
}
