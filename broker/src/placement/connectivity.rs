//! Choosing well-connected sets of GPUs, in time cubic in their number at worst.

use std::cmp::Reverse;

use super::{Device, Node};
use crate::inventory::{CpuSet, Distance, GpuIndex, Inventory};

/// For each pair of GPUs, how poorly they are connected.
#[derive(Clone, Debug)]
pub(super) struct Remoteness {
    gpus: usize,
    pairs: Vec<u64>,
}

/// Far above any sum of PCIe steps, so that links decide first.
const LINK_STEP: u64 = 1 << 24;

impl Remoteness {
    pub(super) fn new(inventory: &Inventory) -> Self {
        let gpus = inventory.gpus.len();
        let strongest = inventory.links.iter().map(|link| link.strength).max();
        let mut link_steps = vec![4; gpus * gpus];
        for link in &inventory.links {
            let (a, b) = (usize::from(link.ends.0.0), usize::from(link.ends.1.0));
            let steps = if Some(link.strength) == strongest { 1 } else { 2 };
            link_steps[a * gpus + b] = steps;
            link_steps[b * gpus + a] = steps;
        }
        let pairs = inventory.gpus.iter().flat_map(|a| inventory.gpus.iter().map(move |b| (a, b)));
        let pairs = pairs.zip(link_steps).map(|((a, b), link_steps)| {
            if a.key.bus_id == b.key.bus_id {
                return 0;
            }
            link_steps * LINK_STEP + steps(inventory.distance(&a.locality, &b.locality))
        });
        Self { gpus, pairs: pairs.collect() }
    }

    fn between(&self, a: Device, b: Device) -> u64 {
        self.pairs[usize::from(a.gpu.0) * self.gpus + usize::from(b.gpu.0)]
    }
}

fn steps(distance: Distance) -> u64 {
    match distance {
        Distance::Switch { shared_bridges } => 8 - shared_bridges.0.min(7) as u64,
        Distance::RootComplex => 12,
        Distance::NumaNode => 16,
        Distance::Package => 24,
        Distance::Machine | Distance::Unknown => 40,
    }
}

/// How far a GPU is from some CPUs. Lower is nearer.
pub(super) fn remoteness_from_cpus(node: &Node, gpu: GpuIndex, cpus: &CpuSet) -> u64 {
    let near = &node.inventory.gpu(gpu).locality.cpus;
    match cpus.iter().filter(|&cpu| near.contains(cpu)).count() {
        0 => 100 + steps(node.inventory.cpu_distance(cpus, near)),
        overlap => 100 - (100 * overlap / cpus.len()) as u64,
    }
}

/// The best-connected `count` of the candidates, in order. It grows a set from each candidate.
///
/// Among equals it takes, on a busy node, the set most remote from the rest, since that leaves
/// the best sets free. Then the lowest.
pub(super) fn best_set(node: &Node, candidates: &[Device], count: usize, idle: bool) -> Vec<Device> {
    if count >= candidates.len() {
        return candidates.to_vec();
    }
    let grown = (0..candidates.len()).map(|seed| {
        let mut chosen = vec![false; candidates.len()];
        let mut to_set = vec![0; candidates.len()];
        let mut within = 0;
        let mut next = Some(seed);
        for _ in 0..count {
            let Some(added) = next else { break };
            chosen[added] = true;
            within += to_set[added];
            for (sum, &other) in to_set.iter_mut().zip(candidates) {
                *sum += node.remoteness.between(candidates[added], other);
            }
            next = (0..candidates.len()).filter(|&i| !chosen[i]).min_by_key(|&i| to_set[i]);
        }
        let to_rest: u64 = (0..candidates.len()).filter(|&i| !chosen[i] && !idle).map(|i| to_set[i]).sum();
        let set: Vec<Device> = (0..candidates.len()).filter(|&i| chosen[i]).map(|i| candidates[i]).collect();
        (within, Reverse(to_rest), set)
    });
    grown.min().map(|(_, _, set)| set).unwrap_or_default()
}
