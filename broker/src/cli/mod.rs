//! The `gpubroker` command.

mod admin;
mod all_nodes;
mod ask_pmix;
mod background;
mod controls;
mod doctor;
mod error;
mod history;
mod launch;
mod lease;
mod manuals;
mod metrics;
mod plan;
mod queue_mode;
mod reference;
mod replay;
mod report;
mod run;
mod serve;
mod shell;
mod status;
mod status_view;
mod table;
mod timeline;
mod topo;
pub mod topo_view;
mod wait;

use std::io::{self, Write};

use background::JobError;
use clap::{Parser, Subcommand};
use error::CliError;
use gpubroker_client::{Client, Location, Stub};
use gpubroker_launcher_shim::{
    InheritedSignals, block_on,
    options::{self, BrokerArgs},
    say,
};
use tonic::{Response, Status};

/// One ledger of GPU locks per node, so concurrent launches and jobs never collide.
///
/// Put gpubroker-shim before the program under mpirun or srun, and `gpubroker run` before any other
/// command. A private broker starts on first use.
#[derive(Parser)]
#[command(name = "gpubroker", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Wait for GPUs, then run a standalone command on them
    #[command(after_help = options::EXIT_CODES)]
    Run(run::Args),
    /// Print the output of a job that was started with `run --detach`
    Logs(background::LogsArgs),
    /// Wait for background jobs, and exit with their status. Without an ID: until an allocation's brokers are ready
    #[command(after_help = wait::EXIT_CODES)]
    Wait(wait::Args),
    /// For `run --detach`: wait for the job, and note how it ended
    #[command(hide = true)]
    Supervise(background::SupervisorArgs),
    /// Wait for GPUs on any of the job's nodes, then start an MPI job there with mpirun or srun
    #[command(after_help = options::EXIT_CODES)]
    Launch(Box<launch::Args>),
    #[command(subcommand, hide = true)]
    LaunchHelper(launch::Helper),
    /// Show who holds each GPU, who waits and why
    Status(status::Args),
    /// Show the node's GPUs, NICs, CPUs and distances. Needs no broker
    Topo(topo::Args),
    /// Check that jobs will work on this machine, and say what to do if not
    #[command(after_help = doctor::EXIT_CODES)]
    Doctor(doctor::Args),
    /// Show what an mpirun launch would get, and why, without taking it
    Plan(plan::Args),
    /// Take a lease for a shell: eval "$(gpubroker acquire --gpus 2 --pid $$)"
    Acquire(lease::AcquireArgs),
    /// Restart the clock of a lease that has a time to live
    Renew(lease::RenewArgs),
    /// Give up a lease
    Release(lease::ReleaseArgs),
    /// Withdraw waiters, and end running jobs: SIGTERM, then SIGKILL after 30 s
    Cancel(controls::CancelArgs),
    /// Move a waiter among your own. Root and the broker's owner move it among all users'
    Priority(controls::PriorityArgs),
    /// Show who held what, when, and how long they waited
    History(history::Args),
    /// Show GPU-hours held and used, and waits, by user and by name
    Report(report::Args),
    /// Print the node's state in Prometheus's text format
    Metrics,
    /// Try a queue on a job log, with a virtual clock. Needs no broker
    Replay(replay::Args),
    /// Run the broker
    Serve(Box<serve::Args>),
    /// Stop handing out some GPUs. Running jobs keep them
    Drain(admin::DrainArgs),
    /// Hand drained GPUs out again
    Resume(admin::ResumeArgs),
    /// Fail the waiters and end the broker. Running jobs keep their GPUs
    Stop(admin::StopArgs),
    /// Write shell completions or man pages
    #[command(subcommand)]
    Generate(manuals::Command),
    /// For the shim: ask the PMIx server about the calling rank
    #[command(hide = true)]
    AskPmix,
}

/// Returns the exit code.
pub fn main() -> u8 {
    let signals = InheritedSignals::save();
    let code = match options::parse(std::env::args_os()) {
        Ok(Cli { command, broker }) => {
            dispatch(command, broker.location(), signals).map_or_else(report, |()| 0)
        }
        Err(code) => code,
    };
    if code != 0 {
        lease::fail_the_shell(code);
    }
    io::stdout().flush().ok();
    code
}

fn dispatch(command: Command, location: Location, signals: InheritedSignals) -> Result<(), CliError> {
    match command {
        Command::Run(args) => run::run(args, location, signals),
        Command::Logs(args) => background::logs(&args)?.map_err(CliError::Output),
        Command::Wait(args) => wait::run(args),
        Command::Supervise(args) => Ok(background::supervise(&args, location)?),
        Command::Launch(args) => launch::run(*args, location, signals),
        Command::LaunchHelper(helper) => helper.run(),
        Command::Status(args) => status::run(&args, location),
        Command::Topo(args) => topo::run(args, &location),
        Command::Doctor(args) => doctor::run(&args, &location),
        Command::Plan(args) => plan::run(&args, location),
        Command::Acquire(args) => lease::acquire(&args, location),
        Command::Renew(args) => lease::renew(args, location),
        Command::Release(args) => lease::release(args, location),
        Command::Cancel(args) => controls::cancel(args, location),
        Command::Priority(args) => controls::priority(args, location),
        Command::History(args) => history::run(&args, location),
        Command::Report(args) => report::run(&args, location),
        Command::Metrics => metrics::run(location),
        Command::Replay(args) => print(&replay::report(&args)?),
        Command::Serve(args) => serve::run(*args, &location),
        Command::Drain(args) => admin::drain(args, location),
        Command::Resume(args) => admin::resume(&args, location),
        Command::Stop(args) if args.nodes.all_nodes => all_nodes::stop(&args.nodes, location),
        Command::Stop(args) => admin::stop(&args, location),
        Command::Generate(command) => manuals::run(command),
        Command::AskPmix => ask_pmix::run(),
    }
}

fn report(error: CliError) -> u8 {
    match error {
        // Whoever was reading has seen enough.
        CliError::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        CliError::ProblemsFound => 1,
        CliError::Shim(failure) => failure.report(),
        CliError::Job(JobError::Failed(status)) => status,
        error @ (CliError::NotReady { .. } | CliError::Job(JobError::StillRuns { .. })) => {
            say(error);
            124
        }
        error => {
            say(error);
            gpubroker_launcher_shim::Failure::EXIT_CODE
        }
    }
}

/// Makes one call to the broker.
fn call<M: Clone, T>(
    location: Location,
    message: M,
    call: impl AsyncFn(Stub, M) -> Result<Response<T>, Status>,
) -> Result<T, CliError> {
    Ok(block_on(async { Client::at(location)?.call(|stub| call(stub, message.clone())).await })??)
}

fn print(text: &str) -> Result<(), CliError> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(CliError::Output)
}
