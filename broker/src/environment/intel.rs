//! `ZE_AFFINITY_MASK`, whose ordinals count cards or tiles as `ZE_FLAT_DEVICE_HIERARCHY` says.

use super::{Edits, Variables, amd, entries, nvidia, set};
use crate::{
    inventory::{GpuIndex, GpuKind},
    placement::{Device, Node},
    text::comma_list,
};

pub(super) const MASK: &str = "ZE_AFFINITY_MASK";
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
const PCI_ORDER: &str = "ZE_ENABLE_PCI_ID_DEVICE_ORDER";
/// An empty mask shows everything, so hiding takes a device that cannot exist.
pub(super) const NO_DEVICE: &str = "9999";

/// `owns_cuda`: NVIDIA's variable is about these GPUs, as Flux sets only that one, whatever the vendor.
pub(super) fn read<'a>(
    node: &Node,
    numbering: &[GpuIndex],
    variables: &Variables,
    owns_cuda: bool,
    variable: &mut impl FnMut(&str) -> Option<&'a str>,
) -> Vec<Device> {
    if numbering.is_empty() {
        return Vec::new();
    }
    let mask = variable(MASK).filter(|mask| !matches!(mask.trim(), "" | "default"));
    // The driver's default is flat. But Slurm, which puts one list in every vendor's variable, counts cards.
    let is_from_slurm = |mask: &str| {
        [nvidia::VISIBLE, amd::ROCR].iter().all(|name| variables.get(*name).is_some_and(|list| list == mask))
    };
    let flat = match variables.get(HIERARCHY) {
        Some(hierarchy) => is_flat(hierarchy),
        None => mask.is_some_and(|mask| !mask.contains('.') && !is_from_slurm(mask)),
    };
    let mut numbering = numbering.to_vec();
    if variables.get(PCI_ORDER).is_none_or(|value| matches!(value.trim(), "" | "0")) {
        numbering.sort_by_key(|&gpu| node.inventory.gpu(gpu).kind == GpuKind::Integrated);
    }
    let devices = devices(node, &numbering, flat);
    let Some(mask) = mask
        .or_else(|| variable(nvidia::VISIBLE).filter(|list| owns_cuda || matches!(list.trim(), "" | "-1")))
    else {
        return devices;
    };
    let named = entries(mask).filter_map(|entry| match entry.split_once('.') {
        None => devices.get(entry.parse::<usize>().ok()?).copied(),
        Some(_) if flat => None,
        Some((card, tile)) => {
            node.tiles(*devices.get(card.parse::<usize>().ok()?)?).get(tile.parse::<usize>().ok()?).copied()
        }
    });
    named.collect()
}

/// Returns the ordinal of `own`. The mask does not reorder, so that follows the node's order.
pub(super) fn write(
    node: &Node,
    numbering: &[GpuIndex],
    shown: &[Device],
    own: Device,
    original: &Variables,
    edits: &mut Edits,
) -> Option<usize> {
    // Only in the flat hierarchy is each tile a device of its own.
    let default = if own.tile.is_some() { "FLAT" } else { "COMPOSITE" };
    let hierarchy = original.get(HIERARCHY).map_or(default, String::as_str);
    let flat = is_flat(hierarchy);
    let devices = devices(node, numbering, flat);

    // Each is an ordinal, and a tile within it.
    let locate = |device: Device| -> Vec<(usize, Option<u8>)> {
        let ordinal = |device: Device| devices.iter().position(|known| *known == device);
        match flat {
            true => {
                node.tiles(device).into_iter().filter_map(ordinal).map(|ordinal| (ordinal, None)).collect()
            }
            false => ordinal(device.gpu.into()).map(|ordinal| (ordinal, device.tile)).into_iter().collect(),
        }
    };
    let mut mask: Vec<_> = shown.iter().flat_map(|&device| locate(device)).collect();
    mask.sort_unstable();
    let entry = |(ordinal, tile): &(usize, Option<u8>)| {
        tile.map_or(ordinal.to_string(), |tile| format!("{ordinal}.{tile}"))
    };
    set(edits, MASK, comma_list(mask.iter().map(entry)));
    set(edits, HIERARCHY, hierarchy);
    set(edits, PCI_ORDER, "1");

    let own_ordinal = locate(own).first()?.0;
    mask.dedup_by_key(|(ordinal, _)| *ordinal);
    mask.iter().position(|(ordinal, _)| *ordinal == own_ordinal)
}

pub(super) fn hide(edits: &mut Edits) {
    set(edits, MASK, NO_DEVICE);
}

/// Whether the user's hierarchy makes tiles parts of a card.
pub(super) fn counts_cards(original: &Variables) -> bool {
    original.get(HIERARCHY).is_some_and(|hierarchy| !is_flat(hierarchy))
}

fn is_flat(hierarchy: &str) -> bool {
    matches!(hierarchy, "FLAT" | "COMBINED")
}

fn devices(node: &Node, numbering: &[GpuIndex], flat: bool) -> Vec<Device> {
    numbering.iter().flat_map(|&gpu| if flat { node.tiles(gpu.into()) } else { vec![gpu.into()] }).collect()
}
