//! What is on a GPU besides its leases. A process is judged by what it uses.

use std::collections::BTreeSet;

use crate::{
    inventory::{ComputeMode, GpuIndex},
    ledger::{
        book::Book,
        lease::{Lease, Life, Seat},
        reading::{Occupant, Usage},
        report::Intruder,
    },
    placement::{Node, Share},
};

/// Desktop programs hold a compute context beside their graphics one, of up to hundreds of MiB.
const DESKTOP_PROGRAM_BYTES: u64 = 1 << 30;
/// Less than any job's context takes, and more than an MPS server's does.
const HIDDEN_SERVER_BYTES: u64 = 128 << 20;
/// For what the driver reserves, a desktop, and the contexts of the leases' own processes.
const SLACK_BYTES: u64 = 1 << 30;
/// The kernel cuts a process's name at this length.
const NAME_BYTES: usize = 15;
/// Among the names to ignore, it stands for all processes that the driver does not list.
const UNLISTED: &str = "unlisted";
const MPS_SERVER: &str = "nvidia-cuda-mps";

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Outsiders {
    pub intruders: Vec<Intruder>,
    /// What processes that the driver does not list hold, if that is enough to be a job.
    pub unlisted_bytes: Option<u64>,
    /// The same on a leased GPU, where it may be the leases' own.
    pub is_doubtful: bool,
    /// The memory in use beyond the leased shares.
    pub foreign: Share,
}

pub(super) struct Classifier<'a> {
    pub node: &'a Node,
    pub book: &'a Book,
    pub ignored_names: &'a [String],
}

impl Classifier<'_> {
    /// `leftovers` were in seats that ended while the driver could not say whether they had gone.
    pub(super) fn outsiders(&self, index: GpuIndex, usage: &Usage, leftovers: &BTreeSet<u32>) -> Outsiders {
        let gpu = self.node.inventory.gpu(index);
        let taken = self
            .book
            .leases()
            .resources(None)
            .map_or(Share::NONE, |resources| resources.taken.mean(self.node, index.into()));
        let covers = |(lease, seat): (&Lease, &Seat)| match lease.freed_together {
            true => lease.holds(index),
            // A seat without GPUs may have joined the one that it is served from.
            false => self
                .book
                .leases()
                .outwards(seat.mark)
                .find(|seat| seat.gpus().next().is_some())
                .is_some_and(|seat| seat.gpus().any(|held| held == index)),
        };
        let (mut intruders, mut strangers_bytes) = (Vec::new(), 0);
        for occupant in usage.occupants.iter().filter(|occupant| !seats_of(self.book, occupant).any(covers)) {
            let is_leftover = leftovers.contains(&occupant.pid);
            // Inside a container, older drivers report the host's pids, which name nothing here.
            let may_be_the_leases = occupant.identity.is_none() || occupant.is_in_a_closed_container;
            if may_be_the_leases && taken > Share::NONE && !is_leftover {
                continue;
            }
            strangers_bytes += occupant.memory_bytes.unwrap_or(0);
            if is_leftover || !self.is_bystander(occupant, gpu.compute_mode) {
                let lease = seats_of(self.book, occupant).next().map(|(lease, _)| lease.id);
                intruders.push(Intruder { pid: occupant.pid, name: occupant.name.clone(), lease });
            }
        }

        let total = gpu.memory_bytes.unwrap_or(0);
        let leased_bytes = (total as f64 * taken.as_f64()) as u64;
        let overdrawn = usage.memory_bytes.unwrap_or(0).saturating_sub(strangers_bytes + leased_bytes);
        let foreign_bytes = (strangers_bytes + overdrawn).saturating_sub(SLACK_BYTES).min(total);
        // A container is not shown the desktop's processes either.
        let job_bytes = if gpu.drives_display { (total / 2).max(SLACK_BYTES) } else { SLACK_BYTES };
        let has_unlisted_job =
            usage.unlisted_bytes > job_bytes && !self.ignored_names.iter().any(|name| name == UNLISTED);
        Outsiders {
            intruders,
            unlisted_bytes: (has_unlisted_job && taken == Share::NONE).then_some(usage.unlisted_bytes),
            is_doubtful: has_unlisted_job && taken > Share::NONE,
            foreign: Share::covering(foreign_bytes, total).filter(|_| foreign_bytes > 0).unwrap_or_default(),
        }
    }

    fn is_bystander(&self, occupant: &Occupant, mode: ComputeMode) -> bool {
        let is_named = |name: &str| name.bytes().take(NAME_BYTES).eq(occupant.name.bytes());
        // On an exclusive card, even a small compute context locks a job out.
        let is_desktop_program = occupant.draws
            && mode == ComputeMode::Shared
            && occupant.memory_bytes.is_none_or(|bytes| bytes < DESKTOP_PROGRAM_BYTES);
        let is_hidden_server = occupant.identity.is_none()
            && occupant.memory_bytes.is_some_and(|bytes| bytes < HIDDEN_SERVER_BYTES);
        !occupant.computes
            || is_desktop_program
            || is_hidden_server
            || is_named(MPS_SERVER)
            || self.ignored_names.iter().any(|name| is_named(name))
    }
}

/// Whether a process of a seat that has ended still computes. The MPS server only does its clients' work.
pub(super) fn is_left_by(seat: &Seat, occupant: &Occupant) -> bool {
    let Life::Settling { pids, .. } = &seat.life else { return false };
    occupant.computes
        && occupant.name != MPS_SERVER
        && (pids.contains(&occupant.pid) || occupant.marks.contains(&seat.mark))
}

/// The seats that a process holds, or carries the mark of.
pub(super) fn seats_of<'a>(
    book: &'a Book,
    occupant: &'a Occupant,
) -> impl Iterator<Item = (&'a Lease, &'a Seat)> {
    occupant.identity.into_iter().flat_map(move |(process, uid)| {
        let marked = occupant.marks.iter().filter_map(|&mark| book.leases().seat(mark));
        let kept = book.kept_by(process).filter_map(|mark| book.leases().seat(mark));
        let is_proven = |seat: &Seat| occupant.proof.is_some() && occupant.proof == seat.origin.proof;
        marked.filter(move |(lease, seat)| lease.uid == uid || is_proven(seat)).chain(kept)
    })
}
