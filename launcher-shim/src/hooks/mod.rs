//! Seats for tasks that have no shim on their command line. The first argument chooses the hook.

mod agent;
mod flux;
mod handover;
mod library;
mod skip;
mod slurm;

use std::ffi::OsString;

use clap::Parser;
use gpubroker_client::{Lease, Location};
use gpubroker_proto::v1::{self, options::Amount};

use crate::{
    Failure, InheritedSignals, acquire, launch,
    options::{self, SeatArgs},
};

#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error(transparent)]
    Shim(#[from] Failure),
    #[error("{}", first_paragraph(.0))]
    Options(#[from] clap::Error),
    #[error("this is for {0} to call; see Hooks in docs/reference/launchers.md")]
    NotCalledBy(&'static str),
    #[error("Slurm cannot pass on {0}, whose value has a line break or is too long; change that")]
    CannotExport(String),
    #[error(
        "this process keeps the seat that it has, which does not meet these options ({0}); give them to the \
         first call, or to the shim"
    )]
    SeatTooSmall(String),
}

/// A hook's options all come from the `GPUBROKER_*` variables.
#[derive(Parser)]
struct HookArgs {
    #[command(flatten)]
    seat: SeatArgs,
}

/// What a hook asks for on a task's behalf.
#[derive(Clone)]
struct HookRequest {
    request: v1::AcquireRequest,
    verbose: bool,
}

/// The exit code, if this process was started as a hook and did not become the task.
pub(crate) fn run_if_asked(arguments: &[OsString], signals: InheritedSignals) -> Option<u8> {
    let hook: fn(Vec<OsString>, InheritedSignals) -> u8 = match arguments.get(1)?.to_str()? {
        "--hook" => |words, signals| report(agent::run(words, signals).map(|never| match never {})),
        "--slurm-prolog" => |_, _| slurm::run(),
        "--flux-plugin" => |words, _| flux::run(words),
        "--for-library" => |words, _| library::run(words),
        _ => return None,
    };
    Some(hook(arguments[2..].to_vec(), signals))
}

fn report(outcome: Result<(), HookError>) -> u8 {
    match outcome {
        Ok(()) => 0,
        Err(HookError::Shim(failure)) => failure.report(),
        Err(error) => {
            crate::say(&error);
            error.exit_code()
        }
    }
}

/// The rest is advice for a command line.
fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    format!("{}; check the options and the GPUBROKER_* variables", cause.trim())
}

impl HookError {
    fn exit_code(&self) -> u8 {
        match self {
            Self::Shim(failure) => failure.exit_code(),
            _ => Failure::EXIT_CODE,
        }
    }
}

impl HookRequest {
    /// Every rank passes through a hook, so `GPUBROKER_RANKS` does not apply.
    fn from_environment() -> Result<Self, HookError> {
        let HookArgs { seat } = options::parse_from([OsString::from("gpubroker-shim")])?;
        let launch = Some(v1::Launch { claims: launch::claims(), ..Default::default() });
        let request = v1::AcquireRequest { launch, from_hook: true, ..seat.request()? };
        Ok(Self { request, verbose: seat.verbose })
    }

    /// `None` if the task may use no GPU, and is to be left as it is.
    async fn run(self, location: Location) -> Result<Option<Lease>, Failure> {
        let amount = self.request.options.as_ref().and_then(|options| options.amount);
        let lease = acquire(self.request, location, self.verbose).await?;
        if lease.gpus().is_empty() && amount != Some(Amount::Gpus(0)) {
            lease.release().await?;
            return Ok(None);
        }
        Ok(Some(lease))
    }
}
