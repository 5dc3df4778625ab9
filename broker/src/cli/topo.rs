//! `gpubroker topo`.

use std::path::PathBuf;

use gpubroker_client::Location;

use super::{CliError, print, table::Screen, topo_view};
use crate::{
    daemon::{Settings, remembered_settings},
    discovery::discover,
    view::{json, topology::topology},
};

/// For a pipe, which has no width of its own.
const DEFAULT_WIDTH: usize = 100;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Correct the node's locality from this hwloc or NCCL XML file [default: the private broker's]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args, location: &Location) -> Result<(), CliError> {
    let mut source = Settings::for_location(location).source;
    source.topology = args.topology.or_else(|| remembered_settings(location).source.topology);
    let inventory = discover(&source)?.inventory;
    let simulated = source.simulate.unwrap_or_default();
    print(&match args.json {
        true => json::to_pretty(&topology(&inventory, &simulated)),
        false => topo_view::render(
            &inventory,
            &simulated,
            Screen::of_stdout().width.map_or(DEFAULT_WIDTH, usize::from),
        ),
    })
}
