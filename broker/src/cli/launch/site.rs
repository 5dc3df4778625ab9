//! The batch job that the command runs in.

use std::{env, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::slurm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Batch {
    None,
    Slurm(slurm::Job),
    Pbs { id: String, nodefile: PathBuf },
}

impl Batch {
    pub fn find() -> Self {
        let pbs = || {
            let nodefile = env::var_os("PBS_NODEFILE").filter(|path| !path.is_empty())?.into();
            Some(Self::Pbs { id: env::var("PBS_JOBID").unwrap_or_default(), nodefile })
        };
        // Slurm can set PBS's variables too.
        slurm::Job::find().map(Self::Slurm).or_else(pbs).unwrap_or(Self::None)
    }

    /// The one that has the job's id.
    pub fn variable(&self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Slurm(_) => Some("SLURM_JOB_ID"),
            Self::Pbs { .. } => Some("PBS_JOBID"),
        }
    }

    pub fn id(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Slurm(slurm::Job { id, .. }) | Self::Pbs { id, .. } => Some(id),
        }
    }
}

pub(super) fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Without its domain.
pub(super) fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}
