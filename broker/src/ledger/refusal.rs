//! Why the ledger says no.

use std::time::Duration;

use humantime::format_duration;

use crate::{
    environment::Invalid,
    ids::{IdPrefix, LeaseId, Uid},
    placement::{Share, Unfit},
};

/// Waiters, and likewise seats, are limited per user, so that one user's flood locks nobody out.
pub const MAX_REQUESTS_PER_USER: usize = 20_000;
pub const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),

    #[error(transparent)]
    Unfit(#[from] Unfit),

    /// Another rank of the launch has been given this to show to its user.
    #[error(transparent)]
    Repeated(Box<Refusal>),

    #[error(
        "{0}. That lease is the seat which a launcher's hook took for this rank: start the command with `exec`, \
         enlarge it with GPUBROKER_GPUS on the launch, or set GPUBROKER_HOOK=off there"
    )]
    TooBigForHook(Unfit),

    #[error(
        "this program is served from the seat which a launcher's hook took for its script, so it cannot see the \
         other ranks' GPUs; start it with `exec`, or set GPUBROKER_HOOK=off on the launch"
    )]
    HookHidesFellows,

    #[error("{wanted} wanted, but this broker lets one user hold {most} at most; ask for fewer")]
    OverUserLimit { wanted: String, most: Share },

    #[error("leases nest {MAX_NESTING} deep at most; look for a script that runs itself under gpubroker")]
    TooDeep,

    #[error("gave up after {}: {reason}; raise --timeout, or see `gpubroker status`", format_duration(*.waited))]
    TimedOut { waited: Duration, reason: String },

    #[error(
        "gave up after {} behind {other}, which was not seen at work: both launches span nodes, so each may hold a \
         node that the other needs; start them one after the other, or set --timeout to wait longer",
        format_duration(*.waited)
    )]
    PossibleDeadlock { waited: Duration, other: String },

    #[error(
        "the GPUs that this needs are in lease {lease}, which lasts as long as {ancestor}, which started this \
         request; ask for fewer, release that lease first, or give each job a `gpubroker run` of its own"
    )]
    HeldByAncestor { lease: LeaseId, ancestor: String },

    #[error(
        "this request would wait for ever, because it needs GPUs of its caller's own lease {0}; release that first, or ask for all the GPUs at once"
    )]
    HeldByCaller(LeaseId),

    #[error(
        "this needs the GPU that a launcher's hook took for the rank, and {0}, which the rank's script started, \
         still has that; start it after this request (whose output `$(...)` can take), give the options to the hook (GPUBROKER_GPUS on the \
         launch), or set GPUBROKER_HOOK=off there"
    )]
    HeldByRanksChild(String),

    #[error("gave up after {}: {missing}", format_duration(*.waited))]
    RanksMissing { waited: Duration, missing: String, timeout_was_set: bool },

    #[error("local rank {rank} of this launch ended before the launch got its GPUs; start the launch again")]
    FellowLeft { rank: u32 },

    #[error("another rank of this launch was refused: {0}")]
    FellowRefused(String),

    #[error("this launch failed on another node: {0}")]
    FailedElsewhere(String),

    #[error("the ranks of this launch disagree on {0}; give every rank the same gpubroker wrapper")]
    RanksDisagree(String),

    #[error("the enclosing lease has ended; ask again, to be served from the node")]
    ParentEnded,
    #[error(
        "this runs inside a lease of another broker, and would wait for that lease's own GPUs; set \
         GPUBROKER_SOCKET to that broker's socket, or drop gpubroker from the inner command"
    )]
    InsideAnotherBrokersLease,

    #[error(
        "this node has no reservation {0:?} (GPUBROKER_LEASE_RESERVATION): the job was cancelled, or its ranks came \
         too late or to another host than it was given; submit it again"
    )]
    NoReservation(String),

    #[error("an earlier lease with the id {0} has not ended yet; ask again")]
    IdInUse(LeaseId),

    #[error("the process that was to hold the lease has ended; name one that is running")]
    HolderEnded,

    #[error("the request was withdrawn")]
    Withdrawn,

    #[error("the request was cancelled while it waited")]
    Cancelled,

    #[error("the request was cancelled by the admin (uid {}) while it waited", .0.0)]
    CancelledByAdmin(Uid),

    #[error("a later call with the same request key took this one over")]
    Superseded,

    #[error(
        "the request key is in use for another holder or other options; give each request a key of its own"
    )]
    KeyInUse,

    #[error("the lease has ended, so there is nothing to reattach to; ask for a new one")]
    NothingToReattach,

    #[error("you have {MAX_REQUESTS_PER_USER} {0}, which is the limit; let some finish first")]
    TooMany(&'static str),

    #[error("the broker cannot store the grant ({0}); free some space there, and ask again")]
    NotStored(String),

    #[error("that is in effect, but the broker cannot store it ({0}); free some space there, and repeat it")]
    DrainNotStored(String),

    #[error("the broker has leases or waiters, so it keeps running; `gpubroker status` lists them")]
    NotIdle,

    #[error("the broker was stopped while this request waited; ask again")]
    Stopped,

    #[error("there is no lease {0:?}; it may have ended, and `gpubroker status` lists those that have not")]
    UnknownLease(String),

    #[error("{0:?} is not an id; to cancel by name, put --name before it")]
    NotAnId(String),

    #[error("several ids start with {prefix}: {matches}; give more digits")]
    AmbiguousId { prefix: IdPrefix, matches: String },

    #[error("you have no waiter or lease named {0:?}; give the whole name, as `gpubroker status` shows it")]
    UnknownName(String),

    #[error("{0} is running already, and a priority only moves a request that waits")]
    Running(LeaseId),

    #[error("{0} has no place in the queue until all its ranks have arrived; try again then")]
    Gathering(LeaseId),

    #[error("{0} is still waiting, and has no lease yet; `gpubroker cancel {0}` withdraws it")]
    StillWaiting(LeaseId),

    #[error(
        "the job's own command (pid {pid}) still runs, and would share its GPUs with the next job; \
         `gpubroker cancel {lease}` ends it within 30 seconds"
    )]
    CommandRuns { lease: LeaseId, pid: u32 },

    #[error("{0} belongs to another user; ask them, or root")]
    NotYours(LeaseId),

    #[error("lease {0} belongs to another user, and only they can run in it; take a lease of your own")]
    NotYoursToRunIn(LeaseId),

    #[error("lease {0} is ending, and takes no new command; ask for a new one")]
    Ending(LeaseId),

    #[error("lease {0} has no time to live, so it needs no renewal")]
    NotRenewable(LeaseId),
}

impl Refusal {
    pub(super) fn cancelled(by: Uid, owner: Uid) -> Self {
        if by == owner { Self::Cancelled } else { Self::CancelledByAdmin(by) }
    }

    pub(super) fn repeated(self) -> Self {
        match self {
            Self::Repeated(_) => self,
            first => Self::Repeated(Box::new(first)),
        }
    }
}
