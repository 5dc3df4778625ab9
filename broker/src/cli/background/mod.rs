//! Background jobs: `run --detach`, `logs` and `wait`.
//!
//! The broker starts nothing. The job asks for its seat and execs as under any `run`, and its parent, the
//! supervisor, only notes how it ended. All that `logs` and `wait` need is in the job's directory.

mod directory;
mod error;
mod follow;
mod record;
mod start;
mod supervisor;

pub(super) use error::JobError;
pub(super) use follow::{LogsArgs, logs, wait};
pub(super) use start::{Side, detach};
pub(super) use supervisor::{SupervisorArgs, describe_exit, supervise};
