//! What the drivers say, in the ledger's terms.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    ids::{Mark, Process, Uid},
    inventory::GpuIndex,
};

/// What the node's drivers can be asked. The default is a simulated node's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drivers {
    pub sensors: BTreeSet<Sensor>,
    pub unavailable_checks: BTreeMap<GpuIndex, Vec<String>>,
    pub nvidia_version: Option<String>,
    /// Whether other brokers may serve the same GPUs.
    pub has_locks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensor {
    Gpu(GpuIndex),
    /// The link state of all NICs.
    Nics,
}

#[derive(Clone, Debug)]
pub enum Reading {
    Usage(Usage),
    Lost,
    /// An error that says nothing about what runs on the GPU.
    Failed(String),
    /// Each NIC's active ports.
    Ports(Vec<Vec<u8>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub occupants: Vec<Occupant>,
    pub memory_bytes: Option<u64>,
    /// The part of that which no listed process holds.
    pub unlisted_bytes: u64,
    pub utilization_percent: Option<u32>,
}

/// A process with a context on a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Occupant {
    pub pid: u32,
    pub name: String,
    /// `None` when `/proc` does not show it: it is gone, hidden, or in another pid namespace.
    pub identity: Option<(Process, Uid)>,
    pub marks: Vec<Mark>,
    /// It makes a mark count though the process has another uid, as one in a container may.
    pub proof: Option<u64>,
    /// The broker may not read its variables, and so cannot tell which lease it was started in.
    pub is_in_a_closed_container: bool,
    pub memory_bytes: Option<u64>,
    pub computes: bool,
    pub draws: bool,
}

/// It lasts until `resume` or a reboot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: String,
    /// Whether the driver has lost the GPU, and so may no longer count it.
    pub is_lost: bool,
}

impl Fault {
    pub fn lost() -> Self {
        Self { reason: "the driver lost it".to_owned(), is_lost: true }
    }
}

impl Sensor {
    pub fn gpu(self) -> Option<GpuIndex> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            Self::Nics => None,
        }
    }
}
