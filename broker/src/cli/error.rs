//! Why a command failed.

use std::{io, path::PathBuf};

use gpubroker_launcher_shim::Failure;

use crate::{daemon::ServeError, discovery::DiscoveryError};

#[derive(Debug, thiserror::Error)]
pub(super) enum CliError {
    #[error(transparent)]
    Shim(#[from] Failure),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error(transparent)]
    Allocation(#[from] gpubroker_client::AllocationError),
    #[error(transparent)]
    Launch(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Replay(#[from] super::replay::ReplayError),
    #[error(transparent)]
    Job(#[from] super::background::JobError),
    #[error("give the ids of background jobs, or --allocation DIR to wait for an allocation's brokers")]
    NothingToWaitFor,
    #[error(
        "this node's broker is not part of an allocation; leave out --all-nodes, or pass --allocation DIR"
    )]
    NoAllocation,
    #[error("no answer from {0}; check those nodes and their brokers")]
    NoAnswer(String),
    #[error("gave up after {}: {obstacle}", humantime::format_duration(*.waited))]
    NotReady { waited: std::time::Duration, obstacle: String },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("cannot write to {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(
        "lease {lease} goes on until these end: {processes}; `gpubroker cancel {lease}` ends them, and \
         `gpubroker release --force {lease}` takes the GPUs from those that a job left behind"
    )]
    StillHeld { lease: String, processes: String },
    #[error(
        "process {0} ends with this command, and so would the lease; pass --pid $$, or save $BASHPID in a \
         variable outside the $(...)"
    )]
    FleetingHolder(u32),
    #[error("there is no waiter or lease {0}; it may have ended. The others were cancelled")]
    UnknownIds(String),
    #[error("the broker (pid {0}) agreed to stop, but has not exited; kill it")]
    DidNotExit(u32),
    /// The report has named them.
    #[error("problems were found")]
    ProblemsFound,
    #[error("nothing was captured, since discovery failed; deal with the driver's problem above")]
    NothingToCapture,
}

impl From<gpubroker_client::Error> for CliError {
    fn from(error: gpubroker_client::Error) -> Self {
        Self::Shim(error.into())
    }
}
