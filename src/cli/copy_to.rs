//! `holdfast copy-to`

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A folder, such as an emptyDir that the workload's container mounts too
    dir: PathBuf,
}

pub fn run(args: &Args) -> Result<u8> {
    // Renamed into place, since an earlier copy may be running.
    let (partial, target) = (args.dir.join(".holdfast.partial"), args.dir.join("holdfast"));
    std::fs::copy("/proc/self/exe", &partial)
        .and_then(|_| std::fs::rename(&partial, &target))
        .with_context(|| format!("cannot write {}", target.display()))?;
    Ok(0)
}
