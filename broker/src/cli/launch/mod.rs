//! `gpubroker launch`: wait in the allocation's queue, then run the site's launcher on the reserved hosts.

mod brokers;
mod child;
mod error;
mod hostfile;
mod launcher;
mod running;
mod shim_options;
mod site;
mod slurm;
mod target;

use std::{
    convert::Infallible,
    env,
    ffi::OsString,
    path::PathBuf,
    time::{Duration, Instant},
};

pub(super) use brokers::{Helper, left_out, started_from_here};
use error::LaunchError;
use gpubroker_client::Location;
use gpubroker_launcher_shim::{
    Failure, InheritedSignals, Task,
    options::{self, CommandArgs},
};
use gpubroker_proto::v1;
use launcher::{Launcher, Tasks};
use shim_options::ShimOptions;
use target::Target;

use super::{CliError, print};
use crate::processes;

pub(super) const EXIT_CODES: &str = "The exit status is the launcher's. If the launcher did not run, it is 124 if \
    the wait ran out, 125 if the request was refused or cancelled or a broker failed, 126 if CMD cannot be run, \
    and 127 if CMD was not found.";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    command: CommandArgs,
    /// How many ranks to start, on all hosts together
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = options::positive)]
    ranks: u32,
    /// Give each host this many ranks, and the last host the rest [default: as many as fit, on as few hosts as
    /// possible]
    #[arg(long, value_name = "N", value_parser = options::positive)]
    ranks_per_node: Option<u32>,
    /// The launcher, with any arguments of your own, quoted as in a shell [default: the first of mpirun,
    /// mpiexec, srun and prun on PATH]
    #[arg(long, env = "GPUBROKER_LAUNCHER", value_name = "\"PROGRAM ARGS...\"")]
    launcher: Option<String>,
    /// Print the launcher's command line, and neither wait nor run it
    ///
    /// The nodes' brokers are still started, since they know the GPUs.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    shim: ShimOptions,
    #[command(flatten)]
    nodes: target::Args,
}

pub(super) fn run(args: Args, location: Location, signals: InheritedSignals) -> Result<(), CliError> {
    processes::allow_waiting();
    if args.command.words.iter().any(|word| word == ":") {
        return Err(LaunchError::SeveralPrograms.into());
    }
    if let Some(name) = args.command.words.first().and_then(|program| launcher::name_of(program.as_ref())) {
        return Err(LaunchError::LauncherAsProgram(name.to_owned()).into());
    }
    let launcher = Launcher::find(args.launcher.as_deref())?;
    let command = match launcher.changes_directory() {
        true => Task::elsewhere(args.command.words.clone()),
        false => Task::find(args.command.words.clone(), true)?,
    };
    let mut options = args.shim.seat.request()?.options.unwrap_or_default();
    let mut shim_words = args.shim.words;
    // A launcher knows nothing of the other jobs, and would bind them all to the same cores.
    if options.bind() == v1::Bind::Unspecified && launcher.is_told_not_to_bind() {
        options.set_bind(v1::Bind::Cores);
        shim_words.push("--bind=cores".into());
    }

    let (start, timeout) =
        (Instant::now(), options.timeout.and_then(|timeout| Duration::try_from(timeout).ok()));
    let target = Target::find(&args.nodes, location, &launcher, timeout)?;
    let spent = Duration::from_secs(start.elapsed().as_secs());
    options.timeout = timeout.and_then(|timeout| timeout.saturating_sub(spent).try_into().ok());
    let request = v1::ReserveRequest {
        ranks: args.ranks,
        ranks_per_node: args.ranks_per_node.unwrap_or(0),
        options: Some(options),
        command: command.describe(),
        dry_run: args.dry_run,
        ..Default::default()
    };
    child::runtime().map_err(Failure::NoRuntime)?.block_on(async {
        let reservation = target.reserve(request).await?;
        let words = [vec![beside_us("gpubroker-shim")], target.shim_words(), shim_words, args.command.words];
        let tasks = Tasks {
            hosts: reservation.hosts().iter().map(|host| (target.name_of(&host.name), host.ranks)).collect(),
            variables: reservation.environment().clone(),
            words: words.concat(),
        };
        let line = launcher.line_for_job(tasks, &target.batch, &target.scratch_dir()?);
        if args.dry_run {
            return print(&format!("{line}\n"));
        }
        let never: Infallible = child::run_to_end(line, signals, target.cancel(&reservation)).await?;
        match never {}
    })
}

/// By its full path, since another node's `PATH` may lack it.
fn beside_us(program: &str) -> OsString {
    let path: Option<PathBuf> = env::current_exe().ok().map(|us| us.with_file_name(program));
    path.filter(|path| path.is_file()).map_or(program.into(), PathBuf::into_os_string)
}
