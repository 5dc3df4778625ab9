//! `gpubroker run`: the shim for a command that is no rank, whatever variables it inherits.

use std::{
    cell::RefCell,
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use gpubroker_client::{Client, Location};
use gpubroker_launcher_shim::{
    InheritedSignals, Task, block_on,
    options::{CommandArgs, SeatArgs},
    say,
};
use gpubroker_proto::v1;

use super::{
    CliError,
    background::{self, Side},
    print,
};
use crate::ids::IdPrefix;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    command: CommandArgs,
    /// Print the job's id and return, while CMD waits and runs in the background
    ///
    /// See `gpubroker logs`, `gpubroker wait` and `gpubroker cancel`.
    #[arg(short, long)]
    detach: bool,
    /// With --detach, the file for CMD's stdout and stderr [default: a private one in
    /// ~/.local/state/gpubroker/jobs]
    #[arg(short, long, value_name = "FILE", requires = "detach")]
    output: Option<PathBuf>,
    /// Run on the GPUs of a lease that you hold, beside what runs there. With --gpus, take only a part of them
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    lease: Option<String>,
    /// Have the kernel stop CMD and its children from opening other GPUs
    ///
    /// It needs Linux 5.19. Put a whole MPI launch inside one fence, not each rank.
    #[arg(long, env = "GPUBROKER_FENCE", value_parser = BoolishValueParser::new())]
    fence: bool,
    #[command(flatten)]
    seat: SeatArgs,
}

pub(super) fn run(args: Args, location: Location, signals: InheritedSignals) -> Result<(), CliError> {
    let task = Task::find(args.command.words, false)?;
    let mut request = args.seat.request()?;
    let options = request.options.get_or_insert_default();
    (options.fence, options.lease) = (args.fence, args.lease.unwrap_or_default());
    if !args.detach {
        if let Some(prefix) = IdPrefix::parse(&options.lease) {
            block_on(await_lease(prefix, options, &location))??;
        }
        match task.run_in_seat(request, location, args.seat.verbose, signals)? {}
    }
    match background::detach(args.output.as_deref(), &location)? {
        Side::Starter(id) => print(&format!("{id}\n")),
        Side::Job(job) => {
            let job = RefCell::new(job);
            let Err(failure) =
                task.run_observed(request, location, args.seat.verbose, signals, &|progress| {
                    job.borrow_mut().note(progress)
                });
            job.into_inner().return_to_starter();
            Err(failure.into())
        }
    }
}

/// Returns once no waiter has that id, and leaves in `options` what remains of the timeout.
async fn await_lease(id: IdPrefix, options: &mut v1::Options, location: &Location) -> Result<(), CliError> {
    let (client, start, mut has_spoken) = (Client::at(location.clone())?, Instant::now(), false);
    let timeout = options.timeout.and_then(|timeout| Duration::try_from(timeout).ok());
    let is_named = |waiter: &v1::Waiter| waiter.id.parse().is_ok_and(|whole| id.ids().contains(&whole));
    while let Some(waiter) = client.status().await?.waiters.into_iter().find(is_named) {
        let obstacle = format!("{} has no GPUs yet: {}", waiter.id, waiter.reason);
        if let Some(waited) = timeout.filter(|&timeout| start.elapsed() >= timeout) {
            return Err(CliError::NotReady { waited, obstacle });
        }
        if !std::mem::replace(&mut has_spoken, true) {
            say(format_args!("waiting: {obstacle}"));
        }
        tokio::time::sleep(LOOK_EVERY).await;
        options.timeout = timeout.and_then(|timeout| timeout.saturating_sub(start.elapsed()).try_into().ok());
    }
    Ok(())
}
