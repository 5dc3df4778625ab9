//! What a launch needs, whatever is free at the moment.

mod blocks;
mod limits;

use std::collections::BTreeSet;

use super::{Amount, Ask, Device, Node, Room, Share, Unfit, choose_gpus, cores};
use crate::inventory::{CpuSet, GpuIndex};

/// Equal demands fit or do not fit together, which lets the queue look at only the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub(super) ranks: usize,
    pub(super) groups: Vec<Group>,
    /// Set when ranks that gave no count outnumber GPUs: how many ranks share how many.
    pub(super) crowding: Option<(usize, usize)>,
}

/// Ranks that get the same devices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    /// Positions in the launch.
    pub ranks: Vec<usize>,
    pub need: Need,
    pub allowed: Vec<Device>,
    /// The CPUs that its devices should be near.
    pub anchor: Option<CpuSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// This many devices to itself.
    Devices(usize),
    Part(Share),
    Memory {
        bytes: u64,
    },
}

impl Demand {
    /// Ranks that must share anyway do not wait for GPUs that are `out_of_service`.
    pub fn new(
        node: &Node,
        room: &Room,
        out_of_service: &BTreeSet<GpuIndex>,
        asks: &[&Ask],
    ) -> Result<Self, Unfit> {
        let mut groups = Vec::new();
        let mut sharers = blocks::Sharers::default();
        for (rank, &ask) in asks.iter().enumerate() {
            cores::check(node, room, ask)?;
            if ask.amount == Amount::Whole(0) {
                continue;
            }
            let allowed = limits::allowed_devices(node, room, ask)?;
            let (need, allowed) = match ask.amount {
                Amount::Whole(count) => (Need::Devices(count as usize), allowed),
                Amount::Memory { bytes } => (Need::Memory { bytes }, allowed),
                Amount::Part(share) => (Need::Part(share), allowed),
                Amount::Default | Amount::RanksPerGpu(_) => {
                    sharers.add(rank, ask.amount, allowed);
                    continue;
                }
            };
            groups.push(Group { ranks: vec![rank], need, allowed, anchor: ask.anchor().cloned() });
        }
        let crowding = sharers.form_blocks(node, out_of_service, asks, &mut groups);
        groups.sort_by_key(|group| group.ranks[0]);

        let demand = Self { ranks: asks.len(), groups, crowding };
        match choose_gpus(node, room, &room.capacity, &demand) {
            Some(_) => Ok(demand),
            None => Err(limits::explain(node, room, asks, &demand)),
        }
    }

    /// Every device that some rank may be given.
    pub fn devices(&self) -> BTreeSet<Device> {
        self.groups.iter().flat_map(|group| &group.allowed).copied().collect()
    }

    pub fn needs_gpus(&self) -> bool {
        !self.groups.is_empty()
    }

    /// How many GPUs it needs, if it gets the first that it may use.
    pub fn total(&self, node: &Node) -> Share {
        self.groups.iter().map(|group| group.total(node)).sum()
    }

    /// Such as `3 GPUs` or `0.5 GPU`.
    pub fn describe(&self, node: &Node) -> String {
        let total = self.total(node);
        format!("{total} GPU{}", if total > Share::WHOLE { "s" } else { "" })
    }
}

impl Group {
    /// The share that a group which shares its device needs of this one.
    pub(super) fn share_of(&self, node: &Node, device: Device) -> Option<Share> {
        match self.need {
            Need::Devices(_) => None,
            Need::Part(share) => Some(share),
            Need::Memory { bytes } => Share::covering(bytes, node.memory_bytes(device)?),
        }
    }

    pub(super) fn total(&self, node: &Node) -> Share {
        let Some(&first) = self.allowed.first() else { return Share::NONE };
        let share = match self.need {
            Need::Devices(count) => Share(Share::WHOLE.0 * count as u64),
            _ => self.share_of(node, first).unwrap_or_default(),
        };
        node.share_of_gpu(first, share)
    }
}
