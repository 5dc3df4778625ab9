//! The tree of packages, NUMA nodes, PCIe switches and devices.

use bytesize::ByteSize;

use super::page::Page;
use crate::{
    inventory::{BusId, CpuDomain, CpuSet, Gpu, GpuAccess, GpuIndex, GpuKind, Inventory, Locality, Nic},
    text::count,
};

struct Branch {
    fields: Vec<String>,
    children: Vec<Branch>,
}

struct Device<'a> {
    bus_id: BusId,
    locality: &'a Locality,
    fields: Vec<String>,
}

/// One kind of CPU grouping, and what to call it.
type Level<'a> = (&'a str, &'a [CpuDomain]);

pub fn draw(inventory: &Inventory, page: &mut Page) {
    let gpus = inventory.indexed_gpus().map(|(index, gpu)| gpu_device(index, gpu));
    let devices = gpus.chain(inventory.nics.iter().map(nic_device));
    let (mut placed, unplaced): (Vec<_>, Vec<_>) =
        devices.partition(|device| !device.locality.cpus.is_empty());

    let (packages, numa_nodes) = (&inventory.cpus.packages[..], &inventory.cpus.numa_nodes[..]);
    let mut levels = [("Package", packages), ("NUMA node", numa_nodes)];
    if numa_nodes.len() < packages.len() {
        levels.reverse();
    }
    let mut top = by_cpus(&levels, &inventory.cpus.all(), &mut placed);
    if !unplaced.is_empty() {
        let children = by_bridges(unplaced, 0, &CpuSet::default());
        top.push(Branch { fields: vec!["Locality unknown".into()], children });
    }
    top.iter().for_each(|branch| branch.draw("", "", page));
}

/// Takes the devices that lie within `cpus`.
fn by_cpus(levels: &[Level], cpus: &CpuSet, devices: &mut Vec<Device>) -> Vec<Branch> {
    let mut branches = Vec::new();
    if let Some((&(title, domains), lower)) = levels.split_first() {
        for domain in domains.iter().filter(|domain| domain.cpus.is_subset(cpus)) {
            let fields = vec![format!("{title} {}", domain.id), format!("CPUs {}", domain.cpus)];
            branches.push(Branch { fields, children: by_cpus(lower, &domain.cpus, devices) });
        }
        if branches.is_empty() {
            return by_cpus(lower, cpus, devices);
        }
    }
    let own = devices.extract_if(.., |device| device.locality.cpus.is_subset(cpus)).collect();
    branches.extend(by_bridges(own, 0, cpus));
    branches
}

/// Shows a bridge only where the ways to several cards part.
fn by_bridges(mut devices: Vec<Device>, depth: usize, cpus: &CpuSet) -> Vec<Branch> {
    let mut branches = Vec::new();
    while let Some(first) = devices.first() {
        let locality = first.locality;
        let Some(bridge) = locality.bridges.get(depth) else {
            let Device { mut fields, .. } = devices.remove(0);
            fields.extend((locality.cpus != *cpus).then(|| format!("CPUs {}", locality.cpus)));
            branches.push(Branch { fields, children: Vec::new() });
            continue;
        };
        let is_below =
            |device: &Device, depth| device.locality.bridges.get(depth) == locality.bridges.get(depth);
        let below: Vec<Device> = devices.extract_if(.., |device| is_below(device, depth)).collect();
        let card = |device: &Device| BusId { function: 0, ..device.bus_id };
        let is_one_card = below.iter().all(|device| card(device) == card(&below[0]));
        let go_on_together =
            locality.bridges.len() > depth + 1 && below.iter().all(|device| is_below(device, depth + 1));

        let children = by_bridges(below, depth + 1, cpus);
        if is_one_card || go_on_together {
            branches.extend(children);
        } else {
            let title = if depth == 0 { "Root complex" } else { "PCIe switch" };
            branches.push(Branch { fields: vec![format!("{title} {bridge}")], children });
        }
    }
    branches
}

fn gpu_device(index: GpuIndex, gpu: &Gpu) -> Device<'_> {
    let mut fields = vec![format!("GPU {index}"), gpu.key.bus_id.to_string(), gpu.model.clone()];
    let part = if gpu.is_mig_instance() { "MIG instance" } else { "partition" };
    fields.extend(gpu.key.partition.map(|number| format!("{part} {number}")));
    fields.extend(gpu.memory_bytes.map(|bytes| ByteSize(bytes).to_string()));
    fields.extend((gpu.tiles > 1).then(|| count(gpu.tiles.into(), "tile")));
    fields.extend((gpu.kind == GpuKind::Integrated).then(|| "integrated".into()));
    if let GpuAccess::Unusable(reason) = &gpu.access {
        fields.push(format!("unusable: {reason}"));
    }
    Device { bus_id: gpu.key.bus_id, locality: &gpu.locality, fields }
}

fn nic_device(nic: &Nic) -> Device<'_> {
    let mut fields = vec![format!("NIC {}", nic.name), nic.bus_id.to_string(), nic.fabric.name().into()];
    fields.extend((!nic.is_up()).then(|| "down".into()));
    Device { bus_id: nic.bus_id, locality: &nic.locality, fields }
}

impl Branch {
    fn draw(&self, margin: &str, margin_below: &str, page: &mut Page) {
        let continued = format!("{margin_below}{}", if self.children.is_empty() { "  " } else { "│ " });
        page.flow((margin, &continued), "  ", self.fields.iter().map(String::as_str));
        for (position, child) in self.children.iter().enumerate() {
            let (fork, stem) =
                if position + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.draw(&format!("{margin_below}{fork}"), &format!("{margin_below}{stem}"), page);
        }
    }
}
