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
mod ranks_flag;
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

const COMMON_RULES: &str = "Many options can also be set by a variable, such as GPUBROKER_GPUS for --gpus. An option \
    overrides its variable, and an empty variable counts as unset. Any one of --gpus, --gpu-memory and \
    --ranks-per-gpu overrides the variables of all three.\n\n\
    A command that fails exits with 125, or with 124 if a wait ran out or the broker does not answer.";

/// Hand out a node's GPUs, so that jobs which run at the same time never get the same one
///
/// Put gpubroker-shim before the program under mpirun or srun, and `gpubroker run` before any other command. A
/// private broker starts on first use.
#[derive(Parser)]
#[command(name = "gpubroker", version, after_long_help = COMMON_RULES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Wait for GPUs, then run a command on them
    ///
    /// It looks for CMD only on PATH, and replaces itself with CMD unless you pass --detach. It ignores
    /// launchers' rank variables, so each worker of a task farm can call it.
    #[command(after_help = options::EXIT_CODES)]
    Run(run::Args),
    /// Print the output of a job that was started with `run --detach`
    Logs(background::LogsArgs),
    /// Wait for background jobs, and exit with their status
    ///
    /// Without an ID, wait until the brokers of an allocation are ready.
    #[command(after_help = wait::EXIT_CODES)]
    Wait(wait::Args),
    /// For `run --detach`: wait for the job, and note how it ended
    #[command(hide = true)]
    Supervise(background::SupervisorArgs),
    /// Wait for GPUs on any of a job's nodes, then start an MPI job there with mpirun or srun
    ///
    /// The time limit, the timeout, the priority and the name are the whole job's. The other options of
    /// gpubroker-shim apply to each rank. Unlike the shim, launch refuses `--gpus all`, and ranks share GPUs
    /// only if you ask for that.
    #[command(after_help = launch::EXIT_CODES)]
    Launch(Box<launch::Args>),
    #[command(subcommand, hide = true)]
    LaunchHelper(launch::Helper),
    /// Show who holds each GPU, who waits, and why
    Status(status::Args),
    /// Show the node's GPUs, NICs and CPUs, and the distances between them
    ///
    /// It needs no broker.
    Topo(topo::Args),
    /// Check that jobs will work on this machine, and say what to do if not
    #[command(after_help = doctor::EXIT_CODES)]
    Doctor(doctor::Args),
    /// Show what an mpirun launch would get, and why, without taking it
    Plan(plan::Args),
    /// Wait for GPUs for the calling shell, and print the commands that set its variables
    ///
    /// Use it as `eval "$(gpubroker acquire --gpus 2 --pid $$)"`.
    Acquire(lease::AcquireArgs),
    /// Extend a lease that was taken with --ttl
    Renew(lease::RenewArgs),
    /// Give up a lease
    Release(lease::ReleaseArgs),
    /// Remove waiting jobs from the queue, and end running ones
    ///
    /// A running job gets SIGTERM, and SIGKILL 30 seconds later.
    Cancel(controls::CancelArgs),
    /// Change a waiting job's priority
    ///
    /// It orders the job among your own. For root and the broker's owner, it orders the job among all users'.
    Priority(controls::PriorityArgs),
    /// List ended jobs: who held which GPUs, when, and how long they waited
    History(history::Args),
    /// Show GPU-hours held and used, and waits, by user and by job name
    Report(report::Args),
    /// Print the node's state in Prometheus's text format
    Metrics,
    /// Run a job log through the queue on a virtual clock, and show the waits
    ///
    /// It needs no broker.
    Replay(replay::Args),
    /// Run the broker
    ///
    /// You need it only to give the broker options, since any command starts a private broker by itself.
    Serve(Box<serve::Args>),
    /// Stop handing out some GPUs. Running jobs keep them
    Drain(admin::DrainArgs),
    /// Hand drained GPUs out again
    Resume(admin::ResumeArgs),
    /// End the broker. Running jobs keep their GPUs, and waiting jobs fail
    Stop(admin::StopArgs),
    /// Write shell completions, man pages or the manual's page of commands
    #[command(subcommand)]
    Generate(manuals::Command),
    /// For the shim: ask the PMIx server about the calling rank
    #[command(hide = true)]
    AskPmix,
}

/// Returns the exit code.
pub fn main() -> u8 {
    let signals = InheritedSignals::save();
    let code = match options::parse(ranks_flag::accepting_np(std::env::args_os().collect())) {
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
