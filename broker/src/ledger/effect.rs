//! What the ledger asks its owner to do.

use std::{collections::BTreeSet, sync::Arc};

use super::{CallId, Lease, LeaseId, Mark, Moment, Process, Refusal, Sensor, Ticket, Uid};
use crate::{
    inventory::GpuIndex,
    placement::{Device, Node, Placement},
    sequencer::{News, PartId},
};

#[derive(Debug)]
pub enum Effect {
    Reply(CallId, Reply),
    /// Report the process's end, at once if it is already gone.
    Watch(Process),
    Unwatch(Process),
    Search(Search),
    Survey(Sensor),
    TellSequencer(PartId, News),
    Event(Event),
}

#[derive(Debug)]
pub enum Reply {
    Waiting {
        position: u32,
        reason: String,
        announce: bool,
    },
    /// The call's last reply, unless the lease is bound to it.
    Granted(Box<Granted>),
    Refused(Refusal),
    /// The lease that was bound to the call has been released.
    Released,
}

#[derive(Debug)]
pub struct Granted {
    pub node: Arc<Node>,
    pub lease: LeaseId,
    pub parent: Option<LeaseId>,
    pub mark: Mark,
    pub rank: u32,
    pub placement: Placement,
    /// The launch's devices, each once: every rank's first, and then the rest.
    pub launch_devices: Arc<[Device]>,
    /// How many earlier ranks of the launch are on the same device.
    pub rank_on_device: u32,
    /// Set for one rank, so that what concerns the whole launch is said once.
    pub speaks_for_launch: bool,
    /// What the launch should know of its seats.
    pub notices: Vec<String>,
    /// A GPU that failed may have dropped out of the vendor's numbering.
    pub node_has_faults: bool,
    /// The only GPUs that the kernel will let it open, if it is fenced.
    pub fence: Option<BTreeSet<GpuIndex>>,
}

/// Find the live processes of `uid` that carry `mark`, and report them.
#[derive(Clone, Debug)]
pub struct Search {
    pub mark: Mark,
    pub uid: Uid,
    /// Look at these too, though they may be older than the grant.
    pub known: Vec<Process>,
    /// These do not count: they asked for the release.
    pub spared: Vec<Process>,
}

#[derive(Debug)]
pub enum Event {
    Queued(WaiterSummary),
    Withdrawn(WaiterSummary),
    Granted(LeaseId),
    Ended(Box<Lease>),
    GpuChanged(GpuIndex),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaiterSummary {
    pub name: String,
    pub uid: Uid,
    /// 0 outside the queue.
    pub position: u32,
    pub ranks: u32,
    pub wants: String,
    pub reason: String,
    pub since: Moment,
    pub parent: Option<LeaseId>,
}

/// A record to store again, or to delete if the ledger no longer has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Seat(Mark),
    Place(Ticket),
    Drains,
}
