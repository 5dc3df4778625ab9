//! What `serve` was told. A private broker that restarts on demand is told the same.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use gpubroker_client::Location;
use serde::{Deserialize, Serialize};

use crate::{allocation, discovery::Source};

/// Paths in it are absolute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub source: Source,
    pub state_dir: Option<PathBuf>,
    pub pool: Option<String>,
    pub excluded_nics: Vec<String>,
    pub ignored_processes: Vec<String>,
    pub strict_queue: bool,
    pub idle_limit: Option<Duration>,
    pub metrics: Option<SocketAddr>,
    pub max_gpus_per_user: Option<u32>,
    pub max_time: Option<std::time::Duration>,
    /// The socket of another broker of this node, whose drains hold here too.
    pub drains_from: Option<PathBuf>,
    pub allocation: Option<allocation::Membership>,
}

impl Settings {
    /// The defaults for the node that a location names.
    pub fn for_location(location: &Location) -> Self {
        let source = Source {
            simulate: location.simulate.clone(),
            sysfs_root: location.sysfs_root.clone(),
            topology: None,
        };
        Self { source, ..Self::default() }
    }
}
