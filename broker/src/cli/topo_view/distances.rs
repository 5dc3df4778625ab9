//! The table of distances. NICs are the rows, since their names are long and there may be dozens.

use std::collections::BTreeMap;

use unicode_width::UnicodeWidthStr;

use super::page::{Page, cell};
use crate::{
    inventory::{Distance, Gpu, Inventory, Nic, NicIndex},
    placement::preferred_nics,
};

const CORNER: &str = "NIC \\ GPU";
const COLUMN_WIDTH: usize = 5;

pub fn draw(inventory: &Inventory, page: &mut Page) {
    let up = inventory.indexed_nics().filter(|(_, nic)| nic.is_up()).map(|(index, _)| index);
    let preferred = preferred_nics(inventory, up);
    let label = |(index, nic): (NicIndex, &Nic)| match (nic.is_up(), preferred.contains(&index)) {
        (false, _) => format!("{} (down)", nic.name),
        (true, false) => format!("{} (spare)", nic.name),
        (true, true) => nic.name.clone(),
    };
    let labels: Vec<String> = inventory.indexed_nics().map(label).collect();
    let widest = labels.iter().map(|label| label.width()).fold(CORNER.width(), usize::max);
    let label_width = widest.min(page.width / 2);

    let mut legend = BTreeMap::new();
    let columns: Vec<(String, Vec<String>)> = inventory
        .indexed_gpus()
        .map(|(index, gpu)| (index.to_string(), column(inventory, gpu, &preferred, &mut legend)))
        .collect();
    // As many tables as it takes, of about equal width.
    let tables = columns.len().div_ceil((page.width - label_width) / COLUMN_WIDTH);
    for columns in columns.chunks(columns.len().div_ceil(tables)) {
        let mut row = |label: &str, values: Vec<&String>| {
            let values = values.iter().map(|value| format!("  {value:<0$}", COLUMN_WIDTH - 2));
            page.line(&(cell(label, label_width) + &values.collect::<String>()));
        };
        row(CORNER, columns.iter().map(|(heading, _)| heading).collect());
        for (position, label) in labels.iter().enumerate() {
            row(label, columns.iter().map(|(_, values)| &values[position]).collect());
        }
        page.blank();
    }

    let mut entries: Vec<String> =
        legend.into_iter().map(|(distance, code)| format!("{code} {}", distance.describe())).collect();
    entries.dedup();
    if columns.iter().flat_map(|(_, values)| values).any(|value| value.ends_with('*')) {
        entries.push("* nearest usable".into());
    }
    page.list("Legend:", entries.into_iter());
}

fn column(
    inventory: &Inventory,
    gpu: &Gpu,
    preferred: &[NicIndex],
    legend: &mut BTreeMap<Distance, &str>,
) -> Vec<String> {
    let distance = |nic: &Nic| inventory.distance(&gpu.locality, &nic.locality);
    let least = preferred.iter().map(|&nic| distance(inventory.nic(nic))).min();
    let entry = |(index, nic): (NicIndex, &Nic)| {
        let distance = distance(nic);
        let is_nearest =
            preferred.contains(&index) && Some(distance) == least && distance != Distance::Unknown;
        legend.insert(distance, code(distance));
        format!("{}{}", code(distance), if is_nearest { "*" } else { "" })
    };
    inventory.indexed_nics().map(entry).collect()
}

fn code(distance: Distance) -> &'static str {
    match distance {
        Distance::Switch { .. } => "SW",
        Distance::RootComplex => "RC",
        Distance::NumaNode => "NN",
        Distance::Package => "PK",
        Distance::Machine => "XP",
        Distance::Unknown => "?",
    }
}
