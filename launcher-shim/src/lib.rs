//! What runs inside each rank: read the launcher's variables, get a seat, and exec in place.

mod exec;
mod failure;
mod fence;
mod hooks;
pub mod launch;
pub mod options;
mod seat;
mod values;

use clap::Parser;
pub use exec::{SigpipeGuard, Task};
pub use failure::{Failure, say};
pub use seat::{acquire, block_on, describe_seat};

use crate::options::{BrokerArgs, CommandArgs, LaunchArgs, SeatArgs};

/// Be one rank of a launch: get GPUs, the nearest NIC and cores from the node's broker, then run CMD.
///
/// Example: mpirun -n 4 gpubroker-shim ./solver
///
/// For launchers to call: `--hook CMD...` as Open MPI's agent, `--slurm-prolog` as Slurm's task prolog.
#[derive(Parser)]
#[command(name = "gpubroker-shim", version, after_help = options::EXIT_CODES)]
pub struct ShimArgs {
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    seat: SeatArgs,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// Returns only on failure, or after printing help.
pub fn main() -> u8 {
    let sigpipe = SigpipeGuard::ignore();
    if let Some(code) = hooks::run_if_asked(sigpipe) {
        return code;
    }
    match options::parse::<ShimArgs>() {
        Ok(args) => run(args, sigpipe).unwrap_or_else(|failure| failure.report()),
        Err(code) => code,
    }
}

fn run(args: ShimArgs, sigpipe: SigpipeGuard) -> Result<u8, Failure> {
    // mpirun looks in the working directory, but leaves that to its agent once there is one.
    let task = Task::find(args.command.words, true)?;
    let mut request = args.seat.request()?;
    request.launch = Some(args.launch.describe()?);
    task.run_in_seat(request, args.broker.location(), args.seat.verbose, sigpipe).map(|never| match never {})
}
