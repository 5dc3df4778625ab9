//! What `--gpus all` comes to: the most whole GPUs that the request could have once all other jobs have ended.

use std::collections::BTreeSet;

use super::Demand;
use crate::{
    inventory::GpuIndex,
    placement::{Amount, Ask, Node, Resources, Share, Supply, Unfit},
};

/// Ranks that ask for all get equally many. Where not even one each can be had, they get the default.
pub(super) fn demand(
    node: &Node,
    resources: &Resources,
    out_of_service: &BTreeSet<GpuIndex>,
    most: Option<Share>,
    asks: &[&Ask],
) -> Result<Demand, Unfit> {
    let with = |amount: Amount| {
        let settle = |&ask: &&Ask| Ask {
            amount: if ask.amount == Amount::All { amount } else { ask.amount },
            ..ask.clone()
        };
        let settled = Vec::from_iter(asks.iter().map(settle));
        Demand::new(node, resources, out_of_service, &Vec::from_iter(&settled))
    };
    let mut in_service = Supply::new(node, resources.capacity.clone());
    in_service.remove(node, out_of_service.iter().copied().collect());
    let can_start = |demand: &Demand| {
        most.is_none_or(|most| demand.size() <= most) && demand.fits(node, resources, &in_service)
    };

    let wanting = Vec::from_iter(asks.iter().filter(|ask| ask.amount == Amount::All));
    let devices = wanting.iter().flat_map(|ask| &ask.allowed);
    let tiles = BTreeSet::from_iter(devices.flat_map(|&device| node.tiles(device)));
    let counts = (1..=(tiles.len() / wanting.len().max(1)) as u32).rev();
    let largest = counts.filter_map(|count| with(Amount::Whole(count)).ok()).find(can_start);
    largest.map_or_else(|| with(Amount::Default), Ok)
}
