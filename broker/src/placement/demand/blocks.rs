//! Dividing ranks into blocks that share a GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::{Group, Need, split_into_tiles};
use crate::{
    inventory::GpuIndex,
    placement::{Amount, Ask, Device, Node, Share, connectivity::remoteness_from_cpus},
};

/// Ranks that may share, by block size and the devices that they may use. Only ranks that see the
/// same devices can be in one block. `None`, the automatic size, sorts first.
#[derive(Default)]
pub(super) struct Sharers(BTreeMap<(Option<usize>, Vec<Device>), Vec<usize>>);

impl Sharers {
    pub(super) fn add(&mut self, rank: usize, amount: Amount, allowed: Vec<Device>) {
        let block_size = match amount {
            Amount::RanksPerGpu(ranks) => Some(ranks.max(1) as usize),
            _ => None,
        };
        self.0.entry((block_size, allowed)).or_default().push(rank);
    }

    /// Adds a group for each block. Returns how many ranks share how many devices unasked.
    pub(super) fn form_blocks(
        self,
        node: &Node,
        out_of_service: &BTreeSet<GpuIndex>,
        asks: &[&Ask],
        groups: &mut Vec<Group>,
    ) -> Option<(usize, usize)> {
        let mut crowding = None;
        // Automatic blocks come last, since they take what the others leave.
        for ((block_size, mut allowed), mut ranks) in self.0.into_iter().rev() {
            let blocks: Vec<&[usize]> = if let Some(mut size) = block_size {
                if let Some((tiles, each)) = split_into_tiles(node, &allowed)
                    && size.is_multiple_of(each as usize)
                {
                    (allowed, size) = (tiles, size / each as usize);
                }
                ranks.chunks(size).collect()
            } else {
                if ranks.len() > left_over(node, &allowed, groups)
                    && let Some((tiles, _)) = split_into_tiles(node, &allowed)
                {
                    allowed = tiles;
                }
                let mut count = left_over(node, &allowed, groups).min(ranks.len());
                if count < ranks.len() {
                    let unavailable = allowed.iter().filter(|device| out_of_service.contains(&device.gpu));
                    count = count.saturating_sub(unavailable.count()).max(1);
                    let (crowd, devices) = crowding.unwrap_or((0, 0));
                    crowding = Some((crowd + ranks.len(), devices + count));
                    gather_neighbours(node, asks, &allowed, &mut ranks);
                }
                let start = |block: usize| (block * ranks.len()).div_ceil(count);
                (0..count).map(|block| &ranks[start(block)..start(block + 1)]).collect()
            };
            groups.extend(blocks.into_iter().map(|block| Group {
                ranks: block.to_vec(),
                need: Need::Devices(1),
                allowed: allowed.clone(),
                anchor:
                    block.iter().filter_map(|&rank| asks[rank].anchor().cloned()).reduce(|a, b| a.union(&b)),
            }));
        }
        crowding
    }
}

/// How many of `allowed` the launch's other groups are sure to leave, and at least one.
fn left_over(node: &Node, allowed: &[Device], groups: &[Group]) -> usize {
    let competes =
        |group: &&Group| group.allowed.iter().any(|theirs| allowed.iter().any(|ours| ours.gpu == theirs.gpu));
    let needed: Share = groups.iter().filter(competes).map(|group| group.total(node)).sum();
    let each = allowed.first().map_or(Share::WHOLE, |&device| node.share_of_gpu(device, Share::WHOLE));
    allowed.len().saturating_sub(needed.0.div_ceil(each.0) as usize).max(1)
}

/// Puts ranks that are kept near the same GPU next to each other, for launchers that deal ranks
/// round the NUMA nodes.
fn gather_neighbours(node: &Node, asks: &[&Ask], allowed: &[Device], ranks: &mut [usize]) {
    let mut first_near = BTreeMap::new();
    let mut keyed: Vec<(usize, usize)> = ranks
        .iter()
        .map(|&rank| {
            let nearest = asks[rank].anchor().and_then(|cpus| {
                allowed.iter().min_by_key(|device| remoteness_from_cpus(node, device.gpu, cpus))
            });
            (*first_near.entry(nearest).or_insert(rank), rank)
        })
        .collect();
    keyed.sort_unstable();
    ranks.iter_mut().zip(keyed).for_each(|(slot, (_, rank))| *slot = rank);
}
