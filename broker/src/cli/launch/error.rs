//! Why `launch` did not get as far as running its launcher.

use std::{io, path::PathBuf};

use crate::cli::CliError;

#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchError {
    #[error("no mpirun, mpiexec, srun or prun is on PATH; load your MPI module, or name one with --launcher")]
    NoLauncher,
    #[error("--launcher {0:?} is empty, or has a quote that is not closed; give a program and its arguments")]
    BadLauncher(String),
    #[error(
        "cannot tell from --version what {0:?} is; name Open MPI's or Hydra's mpirun, srun or prun with --launcher"
    )]
    UnknownLauncher(String),
    #[error("cannot run the launcher {program:?}: {source}; check --launcher and PATH")]
    CannotRun { program: String, source: io::Error },
    #[error("--launcher has {0}, but launch chooses the hosts and counts the ranks; drop it")]
    LauncherChooses(String),
    #[error(
        "--launcher has {0}, but launch chooses the GPUs and lets the steps overlap; drop it, and give launch \
         --gpus for each rank"
    )]
    LauncherChoosesGpus(String),
    #[error(
        "the launcher would take the argument \":\" for the start of another program; put the command in a script"
    )]
    SeveralPrograms,
    #[error(
        "launch runs {0} itself; name only your program, as in `gpubroker launch -n 2 ./solver`, and give {0} \
         and its options with --launcher"
    )]
    LauncherAsProgram(String),
    #[error("cannot read the host file {}: {source}; name a file with a host on each line", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {word:?} is not a host name; write one host on each line", path.display())]
    BadHost { path: PathBuf, line: usize, word: String },
    #[error("{} names no host; write one on each line", .0.display())]
    NoHosts(PathBuf),
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "launch would take GPUs outside the lease that it runs in, and might wait for that lease; run it outside \
         the lease, or divide the lease with `mpirun gpubroker-shim`"
    )]
    InsideLease,
    #[error("the nodes' brokers did not start: {0}")]
    NoBrokers(String),
}

impl From<LaunchError> for CliError {
    fn from(error: LaunchError) -> Self {
        Self::Launch(error.into())
    }
}

impl LaunchError {
    pub(super) fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}
