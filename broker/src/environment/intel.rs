//! `ZE_AFFINITY_MASK`, whose ordinals count cards or tiles as `ZE_FLAT_DEVICE_HIERARCHY` says.

use super::{Edits, Variables, entries, nvidia, set};
use crate::{
    inventory::{GpuIndex, Vendor},
    placement::{Device, Node},
    text::comma_list,
};

const MASK: &str = "ZE_AFFINITY_MASK";
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

pub(super) fn read<'a>(
    node: &Node,
    numbering: &[GpuIndex],
    variables: &Variables,
    variable: &mut impl FnMut(&str) -> Option<&'a str>,
) -> Vec<Device> {
    if numbering.is_empty() {
        return Vec::new();
    }
    let flat = variables.get(HIERARCHY).is_some_and(|hierarchy| is_flat(hierarchy));
    let devices = devices(node, numbering, flat);
    let mask = variable(MASK).filter(|mask| !matches!(mask.trim(), "" | "default"));
    // Flux sets only NVIDIA's variable, whatever the vendor.
    let only_intel = node.inventory.gpus.iter().all(|gpu| gpu.vendor == Vendor::Intel);
    let Some(mask) = mask
        .or_else(|| variable(nvidia::VISIBLE).filter(|list| only_intel || matches!(list.trim(), "" | "-1")))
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
    set(edits, "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1");

    let own_ordinal = locate(own).first()?.0;
    mask.dedup_by_key(|(ordinal, _)| *ordinal);
    mask.iter().position(|(ordinal, _)| *ordinal == own_ordinal)
}

/// An empty mask shows everything, so this names a device that cannot exist.
pub(super) fn hide(edits: &mut Edits) {
    set(edits, MASK, "9999");
}

fn is_flat(hierarchy: &str) -> bool {
    matches!(hierarchy, "FLAT" | "COMBINED")
}

fn devices(node: &Node, numbering: &[GpuIndex], flat: bool) -> Vec<Device> {
    numbering.iter().flat_map(|&gpu| if flat { node.tiles(gpu.into()) } else { vec![gpu.into()] }).collect()
}
