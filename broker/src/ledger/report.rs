//! The ledger's state at one moment, as plain data for `status` and its like.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bytesize::ByteSize;

use super::{
    lease::Lease,
    reading::{Drivers, Usage},
};
use crate::{
    environment::Intent,
    ids::{LeaseId, Moment, Uid},
    inventory::GpuIndex,
    placement::{Node, Placement, Share},
    text,
};

#[derive(Debug)]
pub struct Listing {
    pub node: Arc<Node>,
    /// Oldest first.
    pub leases: Vec<Arc<Lease>>,
}

#[derive(Debug)]
pub struct Status {
    pub listing: Listing,
    pub drivers: Arc<Drivers>,
    pub gpus: Vec<GpuCondition>,
    /// Free GPUs that are kept for a waiter, and which that is.
    pub kept: BTreeMap<GpuIndex, String>,
    /// The first few of `waiter_count`.
    pub waiters: Vec<WaiterSummary>,
    pub waiter_count: usize,
    pub has_sequencer: bool,
    pub max_time: Option<std::time::Duration>,
    pub max_gpus_per_user: Option<crate::placement::Share>,
}

#[derive(Debug)]
pub struct Plan {
    pub node: Arc<Node>,
    pub intent: Arc<Intent>,
    pub seats: Vec<Placement>,
    /// Why the launch would wait. The seats are then those of an idle node.
    pub would_wait: Option<String>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaiterSummary {
    pub name: String,
    pub label: String,
    pub uid: Uid,
    pub priority: i32,
    pub time_limit: Option<Duration>,
    pub ranks: u32,
    pub wants: String,
    pub since: Moment,
    pub parent: Option<LeaseId>,
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// `None` while a launch is being gathered.
    pub id: Option<LeaseId>,
    /// From 1, in the order of turns as it is now. 0 outside the queue.
    pub position: u32,
    pub reason: String,
    /// An estimate.
    pub expected_start: Option<Moment>,
}

#[derive(Debug)]
pub struct GpuCondition {
    pub taken: Share,
    pub leases: Vec<LeaseId>,
    pub outage: Option<Outage>,
    pub intruders: Vec<Intruder>,
    /// `None` unless the driver is answering.
    pub usage: Option<Usage>,
}

/// Why a GPU is not handed out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outage {
    /// By a fault, by hand, or both.
    Drained(String),
    Unresponsive(String),
    Intruded(Intruder),
    /// Processes that the driver does not list hold this many bytes.
    Filled(u64),
    /// Another broker holds it, for this user if it has granted it yet.
    Locked(Option<String>),
    /// For a waiter that is at another broker, or needs more from one.
    Kept,
}

/// A process that computes on a GPU without a lease for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intruder {
    pub pid: u32,
    pub name: String,
    /// Its lease on other GPUs, if it has one.
    pub lease: Option<LeaseId>,
}

/// It follows "GPU 0 is".
impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drained(reason) => write!(f, "drained ({})", text::plain(reason)),
            Self::Unresponsive(reason) => write!(f, "unresponsive ({})", text::plain(reason)),
            Self::Intruded(Intruder { pid, name, lease: Some(lease) }) => {
                write!(
                    f,
                    "in use by {} (pid {pid}), whose lease {lease} is for other GPUs",
                    text::plain(name)
                )
            }
            Self::Intruded(Intruder { pid, name, lease: None }) => {
                write!(f, "in use by {} (pid {pid}), which has no lease", text::plain(name))
            }
            Self::Locked(Some(user)) => write!(f, "leased to {} by another broker", text::plain(user)),
            Self::Locked(None) => write!(f, "reserved by another broker"),
            Self::Kept => write!(f, "kept for the oldest request at any of the node's brokers"),
            Self::Filled(bytes) => {
                write!(
                    f,
                    "in use by processes that the driver does not list, which hold {}",
                    ByteSize(*bytes)
                )
            }
        }
    }
}
