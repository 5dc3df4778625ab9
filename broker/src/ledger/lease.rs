//! Leases, and the stages that a seat goes through.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{
    activity::Activity,
    descent::{Asker, Stay, Window},
};
use crate::{
    ids::{CallId, LeaseId, Mark, Moment, Process, RequestKey, ScopeId, Ticket, Uid},
    inventory::GpuIndex,
    placement::{Holding, Node, Placement, Share},
    policy::Profile,
    text,
};

/// From SIGTERM to SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub id: LeaseId,
    pub uid: Uid,
    /// Its `--name`, or else its command line, which may hold secrets.
    pub name: String,
    /// Its `--name`, or else its program. Any user may see it.
    pub label: String,
    /// Empty for a standalone request.
    pub launcher: String,
    pub scope: ScopeId,
    /// The lease of the seat that it is served from.
    pub parent: Option<LeaseId>,
    pub ticket: Ticket,
    /// Its launch spans nodes, and started here with no word that it fits on the others, so it may still
    /// be waiting there.
    pub is_unordered: bool,
    /// The nodes had agreed on its place among such launches.
    pub had_turn: bool,
    /// Its ranks can see each other's GPUs, so no seat is freed before all have ended.
    pub freed_together: bool,
    pub requested_at: Moment,
    pub granted_at: Moment,
    /// The shortest of its ranks' limits.
    pub time_limit: Option<Duration>,
    pub termination: Option<Termination>,
    pub seats: Vec<Seat>,
    pub activity: Activity,
}

/// Why the broker is ending a job, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Termination {
    pub cause: Cause,
    pub since: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    TimeLimit,
    Cancelled(Uid),
    Idle,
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
    /// Only for a shell's seat.
    pub stay: Option<Stay>,
    /// Empty until nothing else of its job is left.
    pub windows: BTreeSet<Window>,
    pub life: Life,
}

/// What is remembered of the seat's request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub from_hook: bool,
    pub is_fenced: bool,
    /// Its first holder, if that is the job itself.
    pub command: Option<Process>,
    /// The seat that its caller ran in. One without GPUs is not the seat that it is served from.
    pub inside: Option<Mark>,
    /// The GPUs of the lease that it named, if it runs on them and takes nothing.
    pub joined: Vec<GpuIndex>,
    /// Hashes of the launcher variables that it saw, which its descendants inherit.
    pub claims: Vec<u64>,
    /// A hash of its options, which a retry must repeat.
    pub options: Option<u64>,
    /// `None` for a command that asked for itself.
    pub asker: Option<Asker>,
    /// A random number, by which a descendant is known after it has changed its uid.
    pub proof: Option<u64>,
    pub reservation: Option<Reservation>,
}

impl Origin {
    /// The asker, if it is a shell that ran `acquire`.
    pub fn shell(&self) -> Option<Process> {
        self.asker.as_ref().filter(|asker| asker.shell.is_some()).map(|asker| asker.process)
    }
}

/// What makes a seat a reservation: one that ranks which are yet to be started will be served from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub ranks: u32,
    /// The id that its lease has on the job's other nodes.
    pub id: Option<LeaseId>,
    /// In the allocation's queue, before this node was asked.
    pub waited: Duration,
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
    /// These processes were the last known. A search is looking for others with the seat's mark.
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
    /// The process that has the call open, if a call holds the seat and the broker can see the process.
    pub(super) fn streamer(&self) -> Option<Process> {
        let asker = self.origin.asker.as_ref()?;
        matches!(self.life, Life::Held(Holder::Stream(_), _)).then_some(asker.process)
    }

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

    pub(super) fn is_searching(&self) -> bool {
        matches!(self.life, Life::Searching(_))
    }

    /// Whether it may be about to come free.
    pub(super) fn is_handing_over(&self) -> bool {
        matches!(self.life, Life::Searching(_) | Life::Settling { .. })
    }

    /// Its holder is a shell, an engine or a clock, and not its job.
    pub(super) fn is_held_from_outside(&self) -> bool {
        matches!(self.life, Life::Held(..)) && self.origin.command.is_none()
    }

    pub fn gpus(&self) -> impl Iterator<Item = GpuIndex> + '_ {
        self.placement.holdings.iter().map(|holding| holding.device.gpu)
    }
}

impl Cause {
    pub fn canceller(self) -> Option<Uid> {
        if let Self::Cancelled(uid) = self { Some(uid) } else { None }
    }
}

impl Termination {
    pub(super) fn kill_at(self) -> Moment {
        self.since + GRACE
    }
}

impl Lease {
    pub fn reservation(&self) -> Option<Reservation> {
        self.seats.first()?.origin.reservation
    }

    /// The seats that it was started in or is served from.
    pub(super) fn enclosing(&self) -> impl Iterator<Item = Mark> + use<> {
        self.seats.first().and_then(|seat| seat.origin.inside).into_iter().chain(self.scope)
    }

    /// When its job is first due to get SIGTERM, or after that SIGKILL.
    pub(super) fn signal_at(&self) -> Option<Moment> {
        self.termination.map(Termination::kill_at).or(self.time_limit.map(|limit| self.granted_at + limit))
    }

    /// The seats that still hold what they were given.
    pub fn holding_seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.life != Life::Freed)
    }

    pub fn holdings(&self) -> impl Iterator<Item = Holding> {
        self.holding_seats().flat_map(|seat| seat.placement.holdings.iter().copied())
    }

    /// All that it was given.
    pub fn size(&self, node: &Node) -> Share {
        let holdings = self.seats.iter().flat_map(|seat| &seat.placement.holdings);
        holdings.map(|holding| node.share_of_gpu(holding.device, holding.share)).sum()
    }

    pub fn profile(&self, node: &Node) -> Profile {
        Profile::new(self.uid, self.time_limit, &self.label, self.size(node))
    }

    /// For how long the drivers have shown no work on any of its GPUs.
    pub fn idle_for(&self, now: Moment) -> Option<Duration> {
        self.holdings().map(|holding| self.activity.idle_for(now, holding.device.gpu)).min()?
    }

    pub fn holds(&self, gpu: GpuIndex) -> bool {
        self.holdings().any(|holding| holding.device.gpu == gpu)
    }
}

/// For reasons and refusals, which any user may read.
impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label: String = self.label.chars().take(32).collect();
        write!(f, "{} (lease {})", text::plain(&label), self.id)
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
