//! `holdfast inject`

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{print, say};
use crate::grant::{Claim, Error, parse_duration, show_duration};
use crate::inject::{Settings, inject};

#[derive(clap::Args)]
pub struct Args {
    /// The manifest, in YAML or JSON; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    filename: PathBuf,
    /// A DistributedLock in Request mode, or LOCK/ITEM [default: the workload's name]
    #[arg(long)]
    lock: Option<String>,
    /// Rewrite only this workload [default: all]
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The container or init container to wrap [default: the only container]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Holdfast's image, which the binary is copied from [default: holdfast:VERSION]
    #[arg(long, env = "HOLDFAST_IMAGE")]
    image: Option<String>,
    /// The image's command, after --, for a container that has none in the manifest
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Passed on to `holdfast run`")]
struct RunOptions {
    /// Give up after D
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Exit 0 if another holds the lock
    #[arg(long)]
    skip: bool,
    /// Run once for this ID, in which the kubelet expands $(VARIABLE)
    #[arg(long, value_name = "ID")]
    once: Option<String>,
    /// End the grant D after it began
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    max_hold: Option<Duration>,
    /// After a success, leave the lock taken until D after it was acquired
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    min_hold: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when the grant is ending
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    grace: Option<Duration>,
}

impl RunOptions {
    fn words(&self) -> Vec<String> {
        let spans =
            [("wait", self.wait), ("max-hold", self.max_hold), ("min-hold", self.min_hold), ("grace", self.grace)];
        let spans = spans.into_iter().filter_map(|(name, span)| Some(format!("--{name}={}", show_duration(span?))));
        let once = self.once.iter().map(|id| format!("--once={id}"));
        self.skip.then(|| "--skip".into()).into_iter().chain(once).chain(spans).collect()
    }
}

pub fn run(args: Args) -> Result<u8> {
    let Args { filename, lock, workload, container, image, command, run } = args;
    Claim::check_terms(run.once.as_deref(), run.max_hold)?;
    let settings = Settings { lock, workload, container, image, options: run.words(), command };
    let injected = read(&filename)
        .with_context(|| format!("cannot read {}", filename.display()))
        .and_then(|manifest| inject(&manifest, &settings))
        .map_err(|error| Error::Invalid(format!("{error:#}")))?;
    injected.notes.iter().for_each(|note| say(format_args!("{note}")));
    print(injected.manifest)
}

fn read(path: &std::path::Path) -> std::io::Result<String> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    std::io::read_to_string(
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source),
    )
}
