//! Turns single NVLink and xGMI connections into links between pairs of GPUs.

use std::collections::BTreeMap;

use crate::inventory::{Gpu, GpuIndex, GpuKey, GpuLink};

/// A connection as one of its ends reports it. Several between the same ends add up.
#[derive(Clone, Copy, Debug)]
pub struct Wire {
    pub from: GpuKey,
    pub to: Peer,
    pub strength: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Gpu(GpuKey),
    /// A node's NVSwitches form one fabric, so they need no names.
    Switch,
}

pub fn between(gpus: &[Gpu], wires: &[Wire]) -> Vec<GpuLink> {
    let mut totals = BTreeMap::<(GpuKey, Peer), u32>::new();
    for wire in wires {
        let total = totals.entry((wire.from, wire.to)).or_default();
        *total = total.saturating_add(wire.strength);
    }
    let total = |from, to| totals.get(&(from, to)).copied().unwrap_or(0);

    let keys: Vec<(GpuIndex, GpuKey)> = (0..).map(GpuIndex).zip(gpus.iter().map(|gpu| gpu.key)).collect();
    let mut links = Vec::new();
    for (position, &(first, a)) in keys.iter().enumerate() {
        for &(second, b) in &keys[position + 1..] {
            let direct = total(a, Peer::Gpu(b)).max(total(b, Peer::Gpu(a)));
            let switched = total(a, Peer::Switch).min(total(b, Peer::Switch));
            let strength = direct.max(switched);
            if strength > 0 {
                links.push(GpuLink { ends: (first, second), strength });
            }
        }
    }
    links
}
