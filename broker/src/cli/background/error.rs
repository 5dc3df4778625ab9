//! Why a background job cannot be started, found or read.

use std::{io, path::PathBuf, time::Duration};

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("you have no home directory to keep background jobs in; set HOME or XDG_STATE_HOME")]
    NoHome,
    #[error(
        "cannot keep background jobs in {}: {source}; set XDG_STATE_HOME to a directory of yours in which files \
         can be written and locked",
        path.display()
    )]
    Directory { path: PathBuf, source: io::Error },
    #[error("cannot write to {}: {source}; give --output a file in a directory of yours", path.display())]
    CannotWrite { path: PathBuf, source: io::Error },
    #[error("cannot read the output of job {id} in {}: {source}", path.display())]
    CannotRead { id: String, path: PathBuf, source: io::Error },
    #[error("cannot start a background job: {0}; check your limits on processes and open files")]
    CannotStart(#[from] io::Error),
    #[error("{}", gpubroker_client::OLDER_BROKER)]
    OlderBroker,
    #[error(
        "you have no background job {id:?} in {}; give the id that `gpubroker run --detach` printed",
        jobs.display()
    )]
    Unknown { id: String, jobs: PathBuf },
    #[error("several of your background jobs start with {prefix}: {matches}; give more digits")]
    Ambiguous { prefix: String, matches: String },
    #[error("gave up after {}: job {id} has not ended", humantime::format_duration(*.waited))]
    StillRuns { id: String, waited: Duration },
    /// The user has been told why.
    #[error("the job ended with status {0}")]
    Failed(u8),
}
