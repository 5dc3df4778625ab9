//! What runs inside each rank: read the launcher's variables, get a seat, and exec in place.

mod exec;
mod failure;
mod fence;
mod hooks;
pub mod launch;
mod multiplexer;
pub mod options;
mod preload;
mod seat;
mod signals;
mod values;

use std::ffi::OsString;

use clap::Parser;
pub use exec::Task;
pub use failure::{Failure, say};
use gpubroker_client::Location;
use gpubroker_proto::v1;
pub use preload::PmixArgs;
pub use seat::{Progress, acquire, block_on, describe_seat, time_until};
pub use signals::InheritedSignals;

use crate::options::{BrokerArgs, CommandArgs, LaunchArgs, SeatArgs};

/// Wait for GPUs, cores and a NIC for one rank of an MPI launch, then run CMD on them
///
/// Put it between the launcher and the program, as in `mpirun -n 4 gpubroker-shim ./solver`. It looks for CMD
/// on PATH and then in the working directory, and replaces itself with CMD. It writes nothing to stdout.
///
/// Hooks call it as `gpubroker-shim --hook CMD...` under Open MPI, and with --slurm-prolog under Slurm.
#[derive(Parser)]
#[command(name = "gpubroker-shim", version, after_help = options::EXIT_CODES)]
pub struct ShimArgs {
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    pmix: PmixArgs,
    #[command(flatten)]
    seat: SeatArgs,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// `arguments` start with the program's name. Returns only on failure, or after printing help.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let signals = InheritedSignals::save();
    if let Some(code) = hooks::run_if_asked(&arguments, signals) {
        return code;
    }
    match options::parse_from(arguments) {
        Ok(ShimArgs { command, pmix, seat, launch, broker }) => {
            run(command.words, &pmix, &seat, &launch, broker.location(), signals)
                .unwrap_or_else(|failure| failure.report())
        }
        Err(help) if !help.use_stderr() => {
            help.print().ok();
            0
        }
        Err(complaint) => {
            let launch = v1::Launch { claims: launch::claims(), ..Default::default() };
            let failure = "its gpubroker-shim was given bad options".to_owned();
            seat::fail_launch(launch, Location::find(), failure, || _ = complaint.print());
            Failure::EXIT_CODE
        }
    }
}

fn run(
    words: Vec<OsString>,
    pmix: &PmixArgs,
    options: &SeatArgs,
    launch: &LaunchArgs,
    location: Location,
    signals: InheritedSignals,
) -> Result<u8, Failure> {
    let launch = launch.describe()?;
    // mpirun looks in the working directory, but leaves that to its agent once there is one.
    let prepared = Task::find(words, true).and_then(|task| Ok((task.with_pmix(pmix)?, options.request()?)));
    let (task, request) = match prepared {
        Ok(prepared) => prepared,
        Err(failure) => {
            seat::fail_launch(launch, location, failure.to_string(), || say(&failure));
            return Ok(failure.exit_code());
        }
    };
    // These describe this launch, and would mislead one inside it.
    let task = task.without(&["GPUBROKER_RANKS", "GPUBROKER_LOCAL_RANK_VAR", "GPUBROKER_WORLD_SIZE"]);
    let request = v1::AcquireRequest { launch: Some(launch), ..request };
    match task.run_in_seat(request, location, options.verbose, signals)? {}
}
