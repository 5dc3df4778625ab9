//! The text of `gpubroker topo`. No line is wider than the terminal.

mod distances;
mod page;
mod tree;

use std::collections::BTreeSet;

use self::page::Page;
use crate::{
    inventory::{GpuIndex, Inventory},
    text::{count, ranges},
};

/// `simulated` is the pretend node's name or file, and empty on a real node.
pub fn render(inventory: &Inventory, simulated: &str, width: usize) -> String {
    let mut page = Page::new(width);
    let Inventory { gpus, nics, cpus, .. } = inventory;
    let node =
        if simulated.is_empty() { "This node:".into() } else { format!("Simulated node {simulated}:") };
    let devices = format!("{}, {},", count(gpus.len(), "GPU"), count(nics.len(), "fabric NIC"));
    let cores = format!("{}, {}", count(cpus.cores.len(), "core"), count(cpus.all().len(), "CPU"));
    page.sentence(&format!("{node} {devices} {cores}"));
    page.blank();
    tree::draw(inventory, &mut page);
    links(inventory, &mut page);
    if !gpus.is_empty() && !nics.is_empty() {
        page.blank();
        distances::draw(inventory, &mut page);
    }
    page.into_text()
}

fn links(inventory: &Inventory, page: &mut Page) {
    if inventory.links.is_empty() {
        return;
    }
    let mut reach: Vec<BTreeSet<u32>> =
        (0..inventory.gpus.len() as u32).map(|index| [index].into()).collect();
    for link in &inventory.links {
        let (GpuIndex(a), GpuIndex(b)) = link.ends;
        reach[usize::from(a)].insert(b.into());
        reach[usize::from(b)].insert(a.into());
    }
    let list = |gpus: &BTreeSet<u32>| ranges(gpus.iter().copied());
    let is_closed = |group: &BTreeSet<u32>| group.iter().all(|&member| reach[member as usize] == *group);
    let linked = (0..).zip(&reach).filter(|(_, group)| group.len() > 1);
    let phrases = linked.filter_map(|(index, group)| match is_closed(group) {
        true => (group.first() == Some(&index)).then(|| format!("among GPUs {}", list(group))),
        false => Some(format!("GPU {index} to {}", list(&(group - &[index].into())))),
    });
    page.blank();
    page.list("NVLink or xGMI:", phrases);
}
