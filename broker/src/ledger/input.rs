//! Everything that can happen to the ledger.

use std::{collections::BTreeSet, time::Duration};

use super::{
    descent::Window,
    posts::Locks,
    reading::{Fault, Reading, Sensor},
    request::{Caller, Request},
    selection::Selection,
};
use crate::{
    environment::Spec,
    ids::{CallId, IdPrefix, LeaseId, Mark, Moment, Process, RequestKey, Uid},
    inventory::GpuKey,
    sequencer::{Decision, PartId},
};

#[derive(Debug)]
pub enum Input {
    Call(CallId, Command),
    /// The client went away. That withdraws a waiting request, and ends a hold by that stream.
    CallEnded(CallId),
    ProcessEnded(Process),
    /// The live processes that a search found.
    Searched(Mark, Vec<Process>),
    /// A search found the seat's processes only in these. Windows that their servers open later are not its.
    LeftInWindows(Mark, BTreeSet<Window>),
    Signalled(Mark, Signalled),
    Read(Sensor, Reading),
    Fault(GpuKey, Fault),
    /// The locks that this broker has posted, and those that the others had afterwards.
    Locks(Box<[Locks; 2]>),
    /// Whether the allocation's sequencer can be reached.
    SequencerLink(bool),
    /// It cannot be reached, and may be frozen or cut off. `SequencerLink` follows once that is known.
    SequencerSilent,
    Decided(PartId, Decision),
    /// The outcome of storing the last changes. It decides the grants among them.
    Stored(Result<(), String>),
}

/// The processes of a seat that got a signal.
#[derive(Debug)]
pub struct Signalled {
    pub job: Vec<Process>,
    /// Interactive shells, which SIGKILL is not for.
    pub shells: Vec<Process>,
}

/// What a client can ask.
#[derive(Debug)]
pub enum Command {
    Acquire(Box<Request>),
    /// What a launch would get now. It takes nothing.
    Plan {
        caller: Caller,
        spec: Box<Spec>,
        ranks: usize,
    },
    Renew {
        actor: Actor,
        lease: LeaseId,
        time_to_live: Option<Duration>,
    },
    /// Unless `force` is set, the lease lasts while its processes run.
    Release {
        actor: Actor,
        target: Target,
        force: bool,
    },
    Cancel {
        actor: Actor,
        selection: Selection,
    },
    SetPriority {
        actor: Actor,
        id: IdPrefix,
        priority: i32,
        across_users: bool,
    },
    /// The one job whose id starts so.
    Find(IdPrefix),
    /// Without a reason, it puts the GPUs back in service.
    Drain {
        gpus: String,
        reason: Option<String>,
    },
    /// The node and its leases.
    List,
    /// Those, the waiters, and what the drivers say now.
    Status,
    Stop {
        if_idle: bool,
    },
}

#[derive(Debug)]
pub enum Target {
    Lease(LeaseId),
    /// The request, or the seat that it was given.
    Request(RequestKey),
}

impl Target {
    pub(super) fn key(&self) -> Option<&RequestKey> {
        match self {
            Self::Lease(_) => None,
            Self::Request(key) => Some(key),
        }
    }
}

/// Who is asking.
#[derive(Clone, Debug)]
pub struct Actor {
    pub uid: Uid,
    /// Root and the broker's owner may release or cancel anyone's job.
    pub is_admin: bool,
    /// The calling process and its ancestors. They carry the lease's mark when they release it
    /// from inside, and must not keep it alive.
    pub lineage: Vec<Process>,
    /// The calling process started no later than this.
    pub started: Moment,
}

impl Actor {
    pub(super) fn controls(&self, owner: Uid) -> bool {
        self.is_admin || self.uid == owner
    }
}
