//! Leases, and the stages that a seat goes through.

use std::time::Duration;

use super::{CallId, LeaseId, Mark, Moment, Process, RequestKey, ScopeId, Ticket, Uid};
use crate::{
    inventory::GpuIndex,
    placement::{Amount, Placement, Share},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub id: LeaseId,
    pub uid: Uid,
    pub name: String,
    /// Empty for a standalone request.
    pub launcher: String,
    pub scope: ScopeId,
    pub ticket: Ticket,
    /// Its launch spans nodes with no agreed order, so it may still be waiting on another node.
    pub is_unordered: bool,
    /// Its ranks can see each other's GPUs, so no seat is freed before all have ended.
    pub freed_together: bool,
    pub requested_at: Moment,
    pub granted_at: Moment,
    pub seats: Vec<Seat>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub mark: Mark,
    pub rank: u32,
    pub placement: Placement,
    /// Whether its processes are bound to `placement.cpus`.
    pub is_bound: bool,
    pub origin: Origin,
    /// Processes that gave the seat up, and so do not keep it alive though they carry its mark.
    pub spared: Vec<Process>,
    pub life: Life,
}

/// What a request made inside the seat needs to know about the seat's own request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub from_hook: bool,
    pub is_fenced: bool,
    /// Hashes of the launcher variables that it saw, which its descendants inherit.
    pub claims: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Process(Process),
    /// `None` after a restart, until it reattaches.
    Stream(Option<CallId>),
    /// `expires` is meaningless before the grant.
    Clock {
        time_to_live: Duration,
        expires: Moment,
    },
}

/// The stages in order. A seat may go from `Descendants` back to `Searching`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    Held(Holder, RequestKey),
    /// These processes were the last known. The edge is looking for others with the seat's mark.
    Searching(Vec<Process>),
    Descendants(Vec<Process>),
    /// Its processes are gone, but the driver may still be freeing their memory.
    Settling {
        since: Moment,
        pids: Vec<u32>,
    },
    /// It waits for leases served from it, or for its fellow ranks.
    Ended,
    Freed,
}

impl Seat {
    /// Whether something may still run in it.
    pub fn is_live(&self) -> bool {
        matches!(self.life, Life::Held(..) | Life::Searching(_) | Life::Descendants(_))
    }

    pub fn processes(&self) -> &[Process] {
        match &self.life {
            Life::Held(Holder::Process(process), _) => std::slice::from_ref(process),
            Life::Searching(processes) | Life::Descendants(processes) => processes,
            _ => &[],
        }
    }

    /// Whether a request for this amount could have been given this seat.
    pub(super) fn answers(&self, amount: Amount) -> bool {
        let holdings = &self.placement.holdings;
        match amount {
            Amount::Whole(count) => {
                holdings.len() == count as usize
                    && holdings.iter().all(|holding| holding.share == Share::WHOLE)
            }
            // A share of a card may have been given as a larger share of a tile.
            Amount::Part(share) => {
                matches!(holdings[..], [only] if only.share == share || only.device.tile.is_some())
            }
            Amount::Default | Amount::Memory { .. } | Amount::RanksPerGpu(_) => holdings.len() == 1,
        }
    }

    pub fn gpus(&self) -> impl Iterator<Item = GpuIndex> + '_ {
        self.placement.holdings.iter().map(|holding| holding.device.gpu)
    }
}

impl Lease {
    /// The seats that still hold what they were given.
    pub fn holding_seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.life != Life::Freed)
    }

    pub fn holds(&self, gpu: GpuIndex) -> bool {
        self.holding_seats().flat_map(Seat::gpus).any(|held| held == gpu)
    }
}

impl Holder {
    /// Whether a retry that names `other` can be the same request.
    pub(super) fn is_like(self, other: Self) -> bool {
        match (self, other) {
            (Self::Process(a), Self::Process(b)) => a == b,
            (Self::Stream(_), Self::Stream(_)) | (Self::Clock { .. }, Self::Clock { .. }) => true,
            _ => false,
        }
    }
}
