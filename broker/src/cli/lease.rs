//! `gpubroker acquire`, `renew` and `release`: leases for a shell.

use std::{
    env, fs,
    io::{self, IsTerminal},
    process,
    time::Duration,
};

use clap::CommandFactory;
use gpubroker_client::{Location, cpus_of};
use gpubroker_launcher_shim::{
    Failure, block_on,
    options::{self, SeatArgs},
};
use gpubroker_proto::v1::{self, acquire_request::Holder, release_request::Target};
use rustix::process::{Pid, getuid};

use super::{CliError, call, print, shell::Shell, status_view};
use crate::{environment, ids::Uid, processes, view::json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holder").required(true))]
pub(super) struct AcquireArgs {
    /// Keep the lease while this process, or one that it starts, runs
    #[arg(long, group = "holder", value_parser = options::positive)]
    pid: Option<u32>,
    /// Keep the lease for this long after the grant, and after each `gpubroker renew`
    #[arg(long, group = "holder", value_name = "DURATION", value_parser = options::duration)]
    ttl: Option<Duration>,
    /// Print the grant as JSON, not as shell commands
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    seat: SeatArgs,
}

#[derive(clap::Args)]
pub(super) struct RenewArgs {
    /// The lease id
    #[arg(env = environment::LEASE, hide_env_values = true)]
    lease: String,
    /// A new time to live [default: the last one]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
pub(super) struct ReleaseArgs {
    /// The lease id
    #[arg(env = environment::LEASE, hide_env_values = true)]
    lease: String,
    /// Free the GPUs although processes still run in the lease. They get no signal
    #[arg(long)]
    force: bool,
}

pub(super) fn acquire(args: &AcquireArgs, location: Location) -> Result<(), CliError> {
    let (shell, for_eval) = (Shell::find(), is_for_eval());
    if !for_eval {
        return print(&take_lease(args, location, &shell, for_eval)?);
    }
    // If we are killed while we wait, this is all that the shell gets.
    print(&shell.failure(Failure::EXIT_CODE))?;
    let commands = take_lease(args, location, &shell, for_eval);
    print(&format!("{}{}", shell.disarm(), commands.as_deref().unwrap_or_default()))?;
    commands.map(drop)
}

/// Returns the grant as the user asked to have it.
fn take_lease(
    args: &AcquireArgs,
    location: Location,
    shell: &Shell,
    for_eval: bool,
) -> Result<String, CliError> {
    if let Some(pid) = args.pid.filter(|&pid| ends_with_this_command(pid, for_eval)) {
        return Err(CliError::FleetingHolder(pid));
    }
    let mut request = args.seat.request()?;
    request.holder = args
        .pid
        .map(Holder::Pid)
        .or(args.ttl.map(|ttl| Holder::TimeToLive(ttl.try_into().unwrap_or_default())));
    request.holder_is_job =
        args.pid.is_some_and(|pid| !processes::is_interactive_shell(pid, Uid(getuid().as_raw())));
    (request.reader_pid, request.reader_is_shell) = (shell.pid, !args.json);
    request.command =
        args.pid.and_then(processes::snapshot).map_or_else(|| "acquire".to_owned(), |holder| holder.name);
    let lease = block_on(gpubroker_launcher_shim::acquire(request, location.clone(), args.seat.verbose))??;
    let grant = lease.grant();

    if let Some(pid) = args.pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
        cpus_of(grant).map(|cpus| rustix::thread::sched_setaffinity(Some(pid), &cpus));
    }
    Ok(if args.json { json::to_pretty(grant) } else { shell.enter(grant, &location) })
}

/// Inside `$(...)`, `$BASHPID` is this process or a subshell that only waits for it. The shell that
/// reads our output has another stdout.
fn ends_with_this_command(pid: u32, for_eval: bool) -> bool {
    let stdout = |pid: u32| fs::read_link(format!("/proc/{pid}/fd/1")).ok();
    let own = process::id();
    let mut subshells = processes::lineage(own)
        .skip(1)
        .take_while(|ancestor| ancestor.is_bare_fork && stdout(ancestor.process.pid) == stdout(own));
    pid == own || for_eval && subshells.any(|subshell| subshell.process.pid == pid)
}

/// `eval` drops our exit status, and a script must not go on without its GPUs.
pub(super) fn fail_the_shell(code: u8) {
    if is_for_eval() {
        print(&format!("{}\n", Shell::find().failure(code))).ok();
    }
}

/// It reads the raw arguments, because they may be what failed to parse.
fn is_for_eval() -> bool {
    let cli = super::Cli::command();
    let subcommand = env::args_os().skip(1).find(|word| cli.find_subcommand(word).is_some());
    subcommand.is_some_and(|word| word == "acquire")
        && !io::stdout().is_terminal()
        && !env::args_os().any(|word| word == "--json")
}

pub(super) fn renew(args: RenewArgs, location: Location) -> Result<(), CliError> {
    let request =
        v1::RenewRequest { lease_id: args.lease, time_to_live: args.ttl.and_then(|ttl| ttl.try_into().ok()) };
    call(location, request, async |mut stub, request| stub.renew(request).await).map(drop)
}

pub(super) fn release(args: ReleaseArgs, location: Location) -> Result<(), CliError> {
    let request = v1::ReleaseRequest { target: Some(Target::LeaseId(args.lease.clone())), force: args.force };
    let response = call(location, request, async |mut stub, request| stub.release(request).await)?;
    match response.remaining.as_slice() {
        [] => Ok(()),
        remaining => Err(CliError::StillHeld {
            lease: args.lease,
            processes: status_view::processes(remaining.iter()),
        }),
    }
}
