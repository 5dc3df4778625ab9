//! `CUDA_VISIBLE_DEVICES`.

use std::collections::BTreeSet;

use super::{Edits, Variables, entries, leading_index, set};
use crate::{
    inventory::{BusId, GpuIndex, Inventory},
    placement::{Device, uuid_matches},
    text::comma_list,
};

pub(super) const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const ORDER: &str = "CUDA_DEVICE_ORDER";

pub(super) fn read<'a>(
    inventory: &Inventory,
    numbering: &[GpuIndex],
    variable: &mut impl FnMut(&str) -> Option<&'a str>,
) -> Vec<Device> {
    if numbering.is_empty() {
        return Vec::new();
    }
    let Some(list) = variable(VISIBLE) else { return numbering.iter().map(|&gpu| gpu.into()).collect() };
    let cards = cards(inventory, numbering);
    // An entry that names nothing, or several cards, ends the list.
    let named = entries(list).map_while(|entry| {
        let card = leading_index(entry).and_then(|index| cards.get(index));
        let is_named = |gpu: &GpuIndex| {
            Some(&inventory.gpu(*gpu).key.bus_id) == card || uuid_matches(inventory.gpu(*gpu), entry)
        };
        let gpus: Vec<GpuIndex> = numbering.iter().copied().filter(is_named).collect();
        (self::cards(inventory, &gpus).len() == 1).then_some(gpus)
    });
    named.flatten().map(Device::from).collect()
}

/// By default CUDA counts the fastest GPU first, and only CUDA knows which that is.
pub(super) fn guess(
    inventory: &Inventory,
    numbering: &[GpuIndex],
    variables: &Variables,
    allowed: &[Device],
) -> Option<String> {
    let has_index = entries(variables.get(VISIBLE)?).any(|entry| leading_index(entry).is_some());
    let cards = numbering.iter().map(|&gpu| inventory.gpu(gpu)).filter(|gpu| !gpu.is_mig_instance());
    let models: BTreeSet<&String> = cards.map(|gpu| &gpu.model).collect();
    let named: Vec<GpuIndex> =
        allowed.iter().map(|device| device.gpu).filter(|gpu| numbering.contains(gpu)).collect();
    let is_ambiguous = has_index
        && models.len() > 1
        && (1..numbering.len()).contains(&named.len())
        && variables.get(ORDER).is_none_or(|order| order != "PCI_BUS_ID");
    is_ambiguous.then(|| {
        format!(
            "the inherited {VISIBLE} was read in bus id order, as GPU {}, but the models differ and CUDA \
             may count the fastest first; set {ORDER}=PCI_BUS_ID if that is right, or list UUIDs",
            comma_list(named)
        )
    })
}

/// Writes indices where it can, since MPICH and DeepSpeed misread UUIDs.
pub(super) fn write(
    inventory: &Inventory,
    numbering: &[GpuIndex],
    numbering_is_known: bool,
    shown: &[Device],
    original: &Variables,
    edits: &mut Edits,
) {
    // MIG and MPS both renumber devices.
    let use_indices = numbering_is_known
        && !numbering.iter().any(|&gpu| inventory.gpu(gpu).is_mig_instance())
        && !original.contains_key("CUDA_MPS_PIPE_DIRECTORY");
    let uuids: Option<Vec<&String>> =
        shown.iter().map(|device| inventory.gpu(device.gpu).uuid.as_ref()).collect();
    let cards = cards(inventory, numbering);
    let index = |device: &Device| cards.iter().position(|card| *card == inventory.gpu(device.gpu).key.bus_id);
    let list = match uuids.filter(|_| !use_indices) {
        Some(uuids) => comma_list(uuids),
        None => comma_list(shown.iter().filter_map(index)),
    };
    set(edits, VISIBLE, list);
    set(edits, ORDER, "PCI_BUS_ID");
}

pub(super) fn hide(edits: &mut Edits) {
    set(edits, VISIBLE, "");
}

fn cards(inventory: &Inventory, gpus: &[GpuIndex]) -> Vec<BusId> {
    let mut cards: Vec<BusId> = gpus.iter().map(|&gpu| inventory.gpu(gpu).key.bus_id).collect();
    cards.dedup();
    cards
}
