//! What a node's brokers tell each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    ids::{Moment, Process, Uid},
    inventory::GpuIndex,
};

/// One broker's locks, or those of all the others together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locks {
    pub held: BTreeMap<GpuIndex, Hold>,
    /// Processes whose end a GPU waits for, so that their descendants do not wait for it elsewhere.
    pub kept_by: BTreeSet<(GpuIndex, ProcessTag)>,
    /// These two have the arrival of the oldest such waiter.
    pub wanted: BTreeMap<GpuIndex, Stamp>,
    /// A waiter may want it once its leases have ended.
    pub awaited: BTreeMap<GpuIndex, Stamp>,
    /// Of the other brokers' users.
    pub names: BTreeMap<Uid, String>,
}

/// The first grant among a GPU's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub since: Stamp,
    pub uid: Uid,
    /// As in its marks.
    pub broker: u64,
    /// Whether it has ranks on other nodes, where it may be waiting.
    pub spans_nodes: bool,
}

/// A process's pid, and as much of its start time as a lock has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessTag(pub u64);

impl ProcessTag {
    const PID_BITS: u32 = 22;

    pub(super) fn of(process: Process) -> Self {
        Self((process.start_time << Self::PID_BITS | u64::from(process.pid)) & Stamp::LAST.0)
    }
}

/// A moment as exactly as a lock can tell it, so that every broker compares the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const BITS: u32 = 34;
    pub const LAST: Self = Self((1 << Self::BITS) - 1);

    pub(super) fn of(moment: Moment) -> Self {
        Self((moment.0.as_millis() / 10).try_into().unwrap_or(u64::MAX)).min(Self::LAST)
    }
}
