//! What one rank asks for, in the node's own terms.

use std::collections::BTreeSet;

use super::{Device, Node, Share, preferred_nics};
use crate::inventory::{CpuSet, GpuIndex, NicIndex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// One GPU, or a part of one when ranks outnumber GPUs.
    Default,
    Whole(u32),
    /// As many whole GPUs as it could ever have.
    All,
    Part(Share),
    Memory {
        bytes: u64,
    },
    RanksPerGpu(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Cores,
    Keep,
    None,
}

/// What a rank's device ordinals count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordinals {
    /// Its own devices first.
    Own,
    /// The launch's devices, so that it may take its local rank for its ordinal.
    OfLaunch,
    /// Likewise, but the tiles of a card have one ordinal between them.
    OfLaunchCards,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub amount: Amount,
    /// The memory that each of its whole GPUs must have.
    pub min_memory_bytes: Option<u64>,
    /// The devices that it may be given, in order.
    pub allowed: Vec<Device>,
    /// What keeps `allowed` from being the whole node, for messages: `--from 0-1`.
    pub narrowed_by: Vec<String>,
    /// Whether the user listed GPUs with `--from`.
    pub has_from: bool,
    /// How its variables were read, if they could mean something else.
    pub guess: Option<String>,
    pub ordinals: Ordinals,
    /// The GPUs of its allocation: `allowed` before the user's own `--from`.
    pub reachable: BTreeSet<GpuIndex>,
    /// The NICs that the user's variables allow. `None`: all.
    pub nics: Option<BTreeSet<NicIndex>>,
    pub require_gdr: bool,
    /// Whether an MPS daemon serves it, which lets it share a card whose compute mode is exclusive.
    pub has_mps: bool,
    pub binding: Binding,
    /// `None`: its share of the cores near its GPUs.
    pub cores: Option<u32>,
    /// The user's `OMP_NUM_THREADS`, unless the grant replaces it.
    pub threads: Option<usize>,
    /// The CPUs that its cores may be chosen among. `None`: all.
    pub cpuset: Option<CpuSet>,
    /// `None`: it is not bound.
    pub affinity: Option<CpuSet>,
}

impl Ask {
    /// A rank that may use anything on the node.
    pub fn unrestricted(node: &Node, amount: Amount) -> Self {
        let gpus = || node.inventory.indexed_gpus().map(|(index, _)| index);
        Self {
            amount,
            min_memory_bytes: None,
            allowed: gpus().map(Device::from).collect(),
            narrowed_by: Vec::new(),
            has_from: false,
            guess: None,
            ordinals: Ordinals::Own,
            reachable: gpus().collect(),
            nics: None,
            require_gdr: false,
            has_mps: false,
            binding: Binding::Cores,
            cores: None,
            threads: None,
            cpuset: None,
            affinity: None,
        }
    }

    /// The CPUs that its GPUs should be near.
    pub(super) fn anchor(&self) -> Option<&CpuSet> {
        self.affinity.as_ref().filter(|_| self.binding == Binding::Keep)
    }

    pub(super) fn usable_nics(&self, node: &Node) -> Vec<NicIndex> {
        let is_allowed = |nic: &NicIndex| self.nics.as_ref().is_none_or(|nics| nics.contains(nic));
        preferred_nics(&node.inventory, node.nics_in_service().filter(is_allowed))
    }
}

/// What keeps these ranks from some GPUs, in words.
pub(super) fn narrowings(asks: &[&Ask]) -> Vec<String> {
    let causes: BTreeSet<&str> = asks.iter().flat_map(|ask| &ask.narrowed_by).map(String::as_str).collect();
    let gdr = asks.iter().any(|ask| ask.require_gdr).then_some("--require-gdr");
    causes.into_iter().take(4).chain(gdr).map(|cause| format!("narrowed by {cause}")).collect()
}
