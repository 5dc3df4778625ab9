//! What a launch needs, whatever is free at the moment.

mod all;
mod blocks;
mod footprint;
mod limits;
mod overlap;

use std::collections::BTreeSet;

use footprint::Footprint;

use super::{
    Amount, Ask, Device, GpuSet, Holding, Node, Resources, Share, Shares, Supply, Unfit, cores, gpus,
    group::{Group, Need, can_share},
};
use crate::{inventory::GpuIndex, text};

/// Equal demands fit or do not fit together, which lets the queue look at only the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    footprint: Footprint,
    pub(super) ranks: usize,
    pub(super) groups: Vec<Group>,
    /// Set when ranks that gave no count outnumber GPUs: how many ranks share how many.
    pub(super) crowding: Option<(usize, usize)>,
    /// The memory that each of its whole GPUs must have.
    min_memory_bytes: Option<u64>,
}

impl Demand {
    /// Ranks that must share anyway do not wait for GPUs that are `out_of_service`.
    pub fn new(
        node: &Node,
        resources: &Resources,
        out_of_service: &BTreeSet<GpuIndex>,
        asks: &[&Ask],
    ) -> Result<Self, Unfit> {
        Self::within_limit(node, resources, out_of_service, None, asks)
    }

    /// Ranks that ask for all GPUs keep it to `most`.
    pub fn within_limit(
        node: &Node,
        resources: &Resources,
        out_of_service: &BTreeSet<GpuIndex>,
        most: Option<Share>,
        asks: &[&Ask],
    ) -> Result<Self, Unfit> {
        let mut groups = Vec::new();
        let mut sharers = blocks::Sharers::default();
        for (rank, &ask) in asks.iter().enumerate() {
            cores::check(node, resources, ask)?;
            if ask.amount == Amount::Whole(0) {
                continue;
            }
            let allowed = limits::allowed_devices(node, resources, ask)?;
            let (need, allowed) = match ask.amount {
                Amount::All => return all::demand(node, resources, out_of_service, most, asks),
                Amount::Whole(count) => (Need::Devices(count as usize), allowed),
                Amount::Memory { bytes } => (Need::Memory { bytes }, allowed),
                Amount::Part(share) => (Need::Part(share), allowed),
                Amount::Default | Amount::RanksPerGpu(_) => {
                    sharers.add(rank, ask.amount, allowed);
                    continue;
                }
            };
            groups.push(Group::of_rank(rank, ask, need, allowed));
        }
        let crowding = sharers.form_blocks(node, out_of_service, asks, &mut groups);
        groups.sort_by_key(|group| group.ranks[0]);
        let regrouped = overlap::regroup(node, resources, out_of_service, asks, &groups);
        let (groups, crowding) = regrouped.unwrap_or((groups, crowding));

        let min_memory_bytes = asks.iter().filter_map(|ask| ask.min_memory_bytes).max();
        let footprint = Footprint::new(node, resources, &groups);
        let demand = Self { footprint, ranks: asks.len(), groups, crowding, min_memory_bytes };
        if demand.fits(node, resources, &Supply::new(node, resources.capacity.clone())) {
            return Ok(demand);
        }
        let has_mps = asks.iter().all(|ask| ask.has_mps);
        let exclusive = demand.devices().into_iter().filter(|&device| !can_share(node, device, has_mps));
        let gpus = text::ranges(exclusive.map(|device| device.gpu.0.into()));
        if gpus.is_empty() {
            return Err(limits::explain(node, resources, asks, &demand));
        }
        // The compute mode is the cause only if MPS would be a remedy.
        let with_mps: Vec<Ask> = asks.iter().map(|&ask| Ask { has_mps: true, ..ask.clone() }).collect();
        Self::new(node, resources, out_of_service, &Vec::from_iter(&with_mps))
            .and(Err(Unfit::Exclusive { gpus }))
    }

    /// Whether [`choose_gpus`] would find a place for it, which this seldom has to ask.
    pub fn fits(&self, node: &Node, resources: &Resources, supply: &Supply) -> bool {
        self.footprint.may_fit(supply)
            && (self.footprint.is_exact || choose_gpus(node, resources, supply.shares(), self).is_some())
    }

    /// Every GPU that some rank may be given.
    pub fn gpus(&self) -> GpuSet {
        self.footprint.gpus
    }

    /// How many GPUs it needs at least.
    pub fn size(&self) -> Share {
        self.footprint.total
    }

    /// Every device that some rank may be given.
    pub fn devices(&self) -> BTreeSet<Device> {
        self.groups.iter().flat_map(|group| &group.allowed).copied().collect()
    }

    /// Whether it can take a GPU as if strangers did not use this much of its memory.
    pub(super) fn tolerates(&self, node: &Node, foreign: Holding) -> bool {
        let left = node.memory_bytes(foreign.device).unwrap_or(0) as f64 * (1.0 - foreign.share.as_f64());
        !self.groups.iter().any(|group| matches!(group.need, Need::Memory { .. }))
            && self.min_memory_bytes.is_none_or(|bytes| left >= bytes as f64)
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

/// Each rank's holdings, if the whole demand fits in `free`.
pub fn choose_gpus(
    node: &Node,
    resources: &Resources,
    free: &Shares,
    demand: &Demand,
) -> Option<Vec<Vec<Holding>>> {
    gpus::place(node, resources, free, &demand.groups, demand.ranks)
}
