//! `holdfast check`

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::supervise::GrantFile;

/// Names the pod, so that a grant copied from another is ignored.
pub const POD_VARIABLE: &str = "HOLDFAST_POD_NAME";

#[derive(clap::Args)]
pub struct Args {
    /// The mounted grant annotation
    #[arg(long, value_name = "PATH")]
    grant_file: PathBuf,
}

pub fn grant_file(path: &Path) -> GrantFile {
    GrantFile { path: path.into(), pod: std::env::var(POD_VARIABLE).ok() }
}

pub fn run(args: &Args) -> Result<u8> {
    Ok(u8::from(grant_file(&args.grant_file).read()?.is_none()))
}
