//! What `launch`, the keeper and the agents tell each other, as lines of JSON. They are all one program.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Write},
    path::PathBuf,
};

use gpubroker_client::{Location, Origin};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::cli::launch::{launcher::Launcher, site::Batch};

/// Finds a message among a launcher's own output, and behind its prefixes.
const MARKER: &str = "gpubroker-message ";

/// From each `launch` to the keeper, which carries out the first.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    /// The processes that the brokers must outlast.
    pub users: Vec<u32>,
    pub launcher: Launcher,
    pub batch: Batch,
    /// Empty for all of a Slurm job's nodes.
    pub hosts: Vec<String>,
    pub shared_dir: Option<PathBuf>,
    pub private: PrivateBroker,
    /// The socket that other commands use, if it is not the private broker's.
    pub service: Option<PathBuf>,
}

pub(super) type Answer = Result<Started, String>;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::cli::launch) struct Started {
    pub dir: PathBuf,
    /// On every node, this leads to its broker.
    pub socket: PathBuf,
    pub batch: Batch,
    /// The launcher's name for each node that has another.
    pub names: BTreeMap<String, String>,
    pub notices: Vec<String>,
}

/// From the keeper to the agents, through the directory.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub hosts: Vec<String>,
    pub private: PrivateBroker,
    pub service: Option<PathBuf>,
    /// The agent makes it a link to its broker's socket.
    pub socket: PathBuf,
}

/// From an agent to the keeper, through the launcher. Each sends both, in this order.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Arrived {
        /// The launcher's name for the node.
        host: String,
        /// How many agents `srun` has started.
        agents: Option<usize>,
    },
    Done {
        node: String,
        /// The launcher's name for the node, or why it has no broker.
        outcome: Result<String, String>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PrivateBroker {
    pub socket: PathBuf,
    simulate: Option<String>,
    sysfs_root: Option<PathBuf>,
}

impl From<Location> for PrivateBroker {
    fn from(Location { socket, simulate, sysfs_root, .. }: Location) -> Self {
        Self { socket, simulate, sysfs_root }
    }
}

impl From<PrivateBroker> for Location {
    fn from(PrivateBroker { socket, simulate, sysfs_root }: PrivateBroker) -> Self {
        let origin = Origin::Private(socket.parent().unwrap_or(&socket).into());
        Self { socket, origin, simulate, sysfs_root }
    }
}

pub(super) fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    out.write_all(format!("{MARKER}{}\n", serde_json::to_string(message)?).as_bytes())?;
    out.flush()
}

pub(super) fn receive<T: DeserializeOwned>(input: impl BufRead) -> Option<T> {
    parse(&input.lines().next()?.ok()?)
}

pub(super) fn parse<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::Deserializer::from_str(line.split_once(MARKER)?.1).into_iter().next()?.ok()
}
