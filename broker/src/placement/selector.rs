//! Lists of GPUs as people type them: `0-3, 6`, UUIDs, bus ids and vendors.

use std::collections::BTreeSet;

use crate::{
    inventory::{BusId, Gpu, GpuIndex, GpuKind, Inventory},
    text,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("the list of GPUs is empty; give indices such as 0-3,6, UUIDs or bus ids")]
    Empty,
    #[error(
        "this node has no GPU {item:?}; it has {known}, and `gpubroker topo` lists their bus ids and UUIDs"
    )]
    Unknown { item: String, known: String },
    #[error("{0:?} is the start of several GPUs' UUIDs; give more of it")]
    Ambiguous(String),
    #[error("the range {0:?} runs backwards; put the lower index first")]
    Backwards(String),
}

pub fn select_gpus(inventory: &Inventory, list: &str) -> Result<BTreeSet<GpuIndex>, SelectorError> {
    let ends: Vec<&str> = list.split(['-', '\u{2013}']).map(str::trim).collect();
    let list = ends.join("-");
    let items = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace() || "[]".contains(c));
    let mut selected = BTreeSet::new();
    for item in items.filter(|item| !item.is_empty()) {
        selected.extend(select_item(inventory, item)?);
    }
    if selected.is_empty() {
        return Err(SelectorError::Empty);
    }
    Ok(selected)
}

/// Whether `prefix` starts the GPU's UUID, or that of the card that it is a MIG instance of.
pub fn uuid_matches(gpu: &Gpu, prefix: &str) -> bool {
    let parent = match &gpu.kind {
        GpuKind::MigInstance { parent_uuid } => Some(parent_uuid),
        _ => None,
    };
    let starts =
        |uuid: &String| uuid.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    prefix.len() > "GPU-".len() && gpu.uuid.iter().chain(parent).any(starts)
}

fn select_item(inventory: &Inventory, item: &str) -> Result<Vec<GpuIndex>, SelectorError> {
    let unknown = || SelectorError::Unknown {
        item: item.chars().take(64).collect(),
        known: match inventory.gpus.len() {
            0 => "none".to_owned(),
            count => text::ranges(0..count as u32),
        },
    };
    let matching = |test: &dyn Fn(&Gpu) -> bool| -> Vec<GpuIndex> {
        inventory.indexed_gpus().filter(|(_, gpu)| test(gpu)).map(|(index, _)| index).collect()
    };

    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let found = if let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse::<u16>()) {
        if first > last {
            return Err(SelectorError::Backwards(item.to_owned()));
        }
        if usize::from(last) >= inventory.gpus.len() {
            return Err(unknown());
        }
        (first..=last).map(GpuIndex).collect()
    } else if let Ok(bus_id) = item.parse::<BusId>() {
        matching(&|gpu| gpu.key.bus_id == bus_id)
    } else if item.eq_ignore_ascii_case("all") {
        matching(&|_| true)
    } else if item.chars().all(|c| c.is_ascii_alphabetic()) {
        matching(&|gpu| gpu.vendor.name().eq_ignore_ascii_case(item))
    } else {
        let found = matching(&|gpu| uuid_matches(gpu, item) || uuid_matches(gpu, &format!("GPU-{item}")));
        let cards: BTreeSet<BusId> = found.iter().map(|&index| inventory.gpu(index).key.bus_id).collect();
        if cards.len() > 1 {
            return Err(SelectorError::Ambiguous(item.to_owned()));
        }
        found
    };
    if found.is_empty() { Err(unknown()) } else { Ok(found) }
}
