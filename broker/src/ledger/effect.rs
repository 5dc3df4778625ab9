//! What the ledger asks the engine to do.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    descent::Search,
    lease::Lease,
    reading::Sensor,
    refusal::Refusal,
    report::{Listing, Plan, Standing, Status, WaiterSummary},
    selection::Job,
};
use crate::{
    environment::Granted,
    ids::{CallId, IdPrefix, LeaseId, Mark, Moment, Process, Ticket},
    inventory::GpuIndex,
    policy::Priority,
    sequencer::{News, PartId},
};

#[derive(Debug)]
pub enum Effect {
    Reply(CallId, Reply),
    /// Report the process's end, at once if it is already gone.
    Watch(Process),
    Unwatch(Process),
    Search(Search),
    Signal(Box<Signalling>),
    Read(Sensor),
    TellSequencer(PartId, News),
    Event(Event),
    /// The broker was told to stop.
    Exit,
}

#[derive(Debug)]
pub enum Reply {
    Waiting {
        standing: Standing,
        announce: bool,
    },
    Granted {
        grant: Box<Granted>,
        holds_the_call: bool,
    },
    Refused(Refusal),
    /// With the processes that still run in the lease.
    Released(Vec<Process>),
    Renewed(Duration),
    Cancelled {
        jobs: Vec<Job>,
        /// The ids that matched nothing.
        unknown: Vec<IdPrefix>,
        /// The leases whose holder gets no signal.
        spared: Vec<LeaseId>,
    },
    Prioritized(LeaseId, Priority),
    Found(Job),
    Drained(BTreeSet<GpuIndex>),
    Planned(Box<Plan>),
    Listed(Listing),
    Status(Box<Status>),
    Stopping {
        leases: usize,
    },
}

/// Signal the seat's command and what the search finds, and report that.
#[derive(Debug)]
pub struct Signalling {
    pub signal: Signal,
    pub lease: LeaseId,
    pub search: Search,
    pub command: Option<Process>,
    pub granted_at: Moment,
    /// For the job's stderr.
    pub notice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Only the notice.
    Warn,
    Term,
    Kill,
}

#[derive(Debug)]
pub enum Event {
    Queued(WaiterSummary),
    Withdrawn(WaiterSummary),
    Granted(Arc<Lease>),
    Ended(Arc<Lease>),
    GpuChanged(GpuIndex),
}

/// A record to store again, or to delete if the ledger no longer has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Seat(Mark),
    Place(Ticket),
    Drains,
}

impl Reply {
    /// Whether no other follows it.
    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Waiting { .. } | Self::Granted { holds_the_call: true, .. })
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
