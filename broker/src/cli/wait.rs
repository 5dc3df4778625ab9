//! `gpubroker wait`: for background jobs, or without an id for an allocation's brokers.

use std::{path::PathBuf, time::Duration};

use gpubroker_launcher_shim::options;

use super::{CliError, all_nodes, background, controls};

const FOR_AN_ALLOCATION: Duration = Duration::from_secs(120);

pub(super) const EXIT_CODES: &str = "The exit status is 0 if all the jobs succeeded, and otherwise that of the first ID \
                                     that failed, with 128 + N for signal N. It is 124 if the wait ran out, and \
                                     125 for an unknown ID.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Ids that `gpubroker run --detach` printed. Any unique prefix will do
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Give up after this long [default: no limit for jobs, and 2m for an allocation]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    timeout: Option<Duration>,
    /// Without an ID, the directory that was given to `serve --allocation`
    #[arg(long, env = "GPUBROKER_ALLOCATION", value_name = "DIR")]
    allocation: Option<PathBuf>,
    /// Without an ID, how many nodes to wait for [default: as many as the launcher started brokers on]
    #[arg(long, value_name = "N", value_parser = options::positive, conflicts_with = "ids")]
    nodes: Option<u32>,
}

pub(super) fn run(args: Args) -> Result<(), CliError> {
    let ids = Vec::from_iter(controls::each_id(&args.ids));
    match args.allocation.filter(|_| args.ids.is_empty()) {
        Some(dir) => all_nodes::wait(&dir, args.nodes, args.timeout.unwrap_or(FOR_AN_ALLOCATION)),
        None if ids.is_empty() => Err(CliError::NothingToWaitFor),
        None => Ok(background::wait(&ids, args.timeout)?),
    }
}
