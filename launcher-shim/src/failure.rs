//! Why the command did not run, and the exit codes that say so, as in `timeout(1)`.

use std::{
    ffi::{OsStr, OsString},
    fmt::Display,
    io::{self, Write},
    thread,
    time::Duration,
};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Broker(#[from] gpubroker_client::Error),
    #[error("{0} and {1} both say how much of a GPU to take; give only one")]
    Conflict(&'static str, &'static str),
    #[error("{name}={value:?} is not valid: {cause}")]
    BadVariable { name: String, value: String, cause: String },
    #[error(
        "--local-rank-var names {0:?}, which is not set; name the variable that holds each rank's number on its node"
    )]
    NoRankVariable(String),
    #[error(
        "PMIX_RANK says that this is a rank, but PMIx does not say of which launch ({0}); pass --ranks with the \
         number of ranks on this node, or use `gpubroker run` for a command that stands alone"
    )]
    UnknownLaunch(String),
    #[error(
        "--pmix has nowhere to put its library ({0}); set TMPDIR to a directory that programs can run from"
    )]
    CannotPreload(String),
    #[error("{:?}: command not found; {}", .0, remedy_for_missing(.0))]
    NotFound(OsString),
    #[error("cannot run {command:?}: {cause}; check that it is an executable file")]
    CannotRun { command: OsString, cause: io::Error },
    #[error("cannot bind to CPUs {cpus}: {cause}; pass --bind none")]
    CannotBind { cpus: String, cause: io::Error },
    #[error(
        "cannot fence the command ({0}); that needs Linux 5.19 or later with Landlock enabled, so drop --fence here"
    )]
    CannotFence(String),
    #[error(
        "deepspeed would not stay on this lease's GPUs ({0}); drop its --include, ask for as many GPUs as its \
         --num_gpus, or add --fence"
    )]
    DeepSpeedLeavesLease(String),
    #[error(
        "a {program} server already runs, and it would start the command outside this lease; ask inside the \
         window, as in `{remedy}`"
    )]
    ServerRuns { program: &'static str, remedy: &'static str },
    #[error("cannot start: {0}; check the limit on open files")]
    NoRuntime(io::Error),
}

/// No shell reads the command, though it is often written as if one did.
fn remedy_for_missing(command: &OsStr) -> &'static str {
    match command.to_string_lossy() {
        text if text.contains(' ') => "leave out the quotes around it, or put `sh -c` before it",
        text if text.contains('=') => "to set a variable for the command, put `env` before it",
        _ => "check the name and PATH",
    }
}

impl Failure {
    pub const EXIT_CODE: u8 = 125;

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Broker(error) if error.is_timeout() => 124,
            Self::CannotRun { .. } => 126,
            Self::NotFound(_) => 127,
            _ => Self::EXIT_CODE,
        }
    }

    /// Tells the user, unless another rank does, and returns the exit code.
    pub fn report(&self) -> u8 {
        match self {
            Self::Broker(error) if error.is_repeated() => let_another_rank_speak(),
            _ => say(self),
        }
        self.exit_code()
    }
}

/// Launchers kill all ranks once one has failed, so those with nothing to say must not be the first.
pub(crate) fn let_another_rank_speak() {
    thread::sleep(Duration::from_secs(1));
}

/// One write, so that the lines of many ranks do not mix. Stdout is the command's.
pub fn say(message: impl Display) {
    io::stderr().write_all(format!("gpubroker: {message}\n").as_bytes()).ok();
}
