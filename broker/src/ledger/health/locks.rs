//! Sharing the node with other brokers. Each posts what it holds and wants, and then reads the others' posts.
//!
//! A GPU is granted only if it was posted as held before the last reading, and no other broker held it
//! then. Of two that post at once, at least one sees the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::turns::Turns;
use crate::{
    ids::{Moment, Uid},
    inventory::GpuIndex,
    ledger::{
        book::Leases,
        lease::Seat,
        posts::{Hold, Locks, ProcessTag, Stamp},
        report::Outage,
    },
    placement::{GpuSet, Holding},
};

/// How often a broker with waiters reads the locks while another has some. The kernel reports no change.
const READ_EVERY: Duration = Duration::from_millis(50);
/// Wants change with time, and lapse unless they are posted again.
const TURNS_LAST: Duration = Duration::from_secs(1);
/// Every other broker reads each lock with a call of its own.
const MOST_PROCESSES_POSTED: usize = 256;

#[derive(Default)]
pub(in crate::ledger) struct Sharing {
    /// What was posted before `theirs` was read.
    ours: Locks,
    theirs: Locks,
    read_at: Moment,
    /// GPUs that a waiter is to start on once they are posted.
    trying: GpuSet,
    turns: Turns,
    /// Set while there are waiters.
    turns_given_at: Option<Moment>,
}

impl Sharing {
    /// What is to be posted now.
    pub(in crate::ledger) fn locks(&self, leases: &Leases, reserved: GpuSet) -> Locks {
        let nobodys = Hold { since: Stamp::LAST, uid: Uid::NONE, broker: 0, spans_nodes: false };
        let mut held = BTreeMap::from_iter((self.trying | reserved).iter().map(|gpu| (gpu, nobodys)));
        for lease in leases.within(None) {
            let broker = lease.seats.first().map_or(0, |seat| seat.mark.broker());
            let spans_nodes = leases.inwards(lease).any(|lease| lease.is_unordered || lease.had_turn);
            let hold = Hold { since: Stamp::of(lease.granted_at), uid: lease.uid, broker, spans_nodes };
            for holding in lease.holdings() {
                held.entry(holding.device.gpu).and_modify(|old| *old = hold.min(*old)).or_insert(hold);
            }
        }
        let kept_by = kept_by(leases);
        // Most requests start at once, and need never post a want.
        match self.trying.is_empty() {
            true => Locks { held, kept_by, ..self.turns.posts() },
            false => Locks { held, kept_by, ..self.ours.clone() },
        }
    }

    pub(in crate::ledger) fn posted(&self) -> &Locks {
        &self.ours
    }

    pub(in crate::ledger) fn theirs(&self) -> &Locks {
        &self.theirs
    }

    /// Whether these may be granted now. If not, their GPUs are among the next locks to post.
    pub(in crate::ledger) fn lock<'a>(&mut self, holdings: impl Iterator<Item = &'a Holding>) -> bool {
        let gpus: GpuSet = holdings.map(|holding| holding.device.gpu).collect();
        let is_posted = gpus.iter().all(|gpu| self.ours.held.contains_key(&gpu));
        if !is_posted {
            self.trying = self.trying | gpus;
        }
        is_posted
    }

    pub(in crate::ledger) fn stop_trying(&mut self) {
        self.trying = GpuSet::default();
    }

    pub(in crate::ledger) fn turns_are_due(&self, now: Moment, has_waiters: bool) -> bool {
        self.turns_given_at.is_some_and(|at| !has_waiters || at + TURNS_LAST <= now)
    }

    /// Returns the others' locks as they were before.
    pub(super) fn exchanged(&mut self, now: Moment, ours: Locks, theirs: Locks) -> Locks {
        (self.ours, self.read_at) = (ours, now);
        std::mem::replace(&mut self.theirs, theirs)
    }

    /// Returns whether that changes which GPUs are kept.
    pub(super) fn set_turns(&mut self, given_at: Option<Moment>, turns: Turns) -> bool {
        let before = self.kept();
        (self.turns, self.turns_given_at) = (turns, given_at);
        before != self.kept()
    }

    pub(super) fn locked(&self, gpu: GpuIndex) -> Option<Outage> {
        self.theirs.held.get(&gpu).map(|hold| Outage::Locked(self.theirs.names.get(&hold.uid).cloned()))
    }

    /// The GPUs of other brokers' launches that span nodes.
    pub(in crate::ledger) fn held_across_nodes(&self) -> impl Iterator<Item = GpuIndex> {
        self.theirs.held.iter().filter(|(_, hold)| hold.spans_nodes).map(|(gpu, _)| *gpu)
    }

    pub(super) fn kept(&self) -> GpuSet {
        self.turns.kept(&self.theirs)
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        let due = self.turns_given_at? + TURNS_LAST;
        Some(if self.theirs == Locks::default() { due } else { due.min(self.read_at + READ_EVERY) })
    }
}

/// Each GPU's jobs, and what they left behind. A holder that is no job may release at any time.
fn kept_by(leases: &Leases) -> BTreeSet<(GpuIndex, ProcessTag)> {
    let seats =
        leases.all().flat_map(|lease| lease.holding_seats()).filter(|seat| !seat.is_held_from_outside());
    let pairs = seats.flat_map(|seat| {
        let gpus = leases.outwards(seat.mark).last().into_iter().flat_map(Seat::gpus);
        gpus.flat_map(|gpu| seat.processes().iter().map(move |&process| (gpu, ProcessTag::of(process))))
    });
    pairs.take(MOST_PROCESSES_POSTED).collect()
}
