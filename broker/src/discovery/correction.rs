//! `--topology`: a file says where the node's devices really are. It adds and removes none.

use super::{DiscoveryError, FileProblem, file::TopologyFile, survey::drop_empty_claims};
use crate::{
    inventory::{CpuDomain, CpuLayout, CpuSet, Inventory},
    text::comma_list,
};

pub fn apply(file: &TopologyFile, inventory: &mut Inventory) -> Result<(), DiscoveryError> {
    let Inventory { gpus, nics, cpus, .. } = inventory;
    let (told, online) = (&file.contents.node.cpus, cpus.all());
    let finer = CpuLayout::new(&online, Vec::new(), told.numa_nodes.clone(), told.packages.clone());
    refine(&mut cpus.numa_nodes, finer.numa_nodes, &online);
    refine(&mut cpus.packages, finer.packages, &online);

    let device_count = gpus.len() + nics.len();
    let gpus = gpus.iter_mut().map(|gpu| (gpu.key.bus_id, &mut gpu.locality));
    let nics = nics.iter_mut().map(|nic| (nic.bus_id, &mut nic.locality));
    let mut unnamed = Vec::new();
    for (bus_id, locality) in gpus.chain(nics) {
        let Some(place) = file.contents.places.get(&bus_id) else {
            unnamed.push(bus_id);
            continue;
        };
        let mut corrected = place.locality.clone();
        let numa_node = cpus.numa_nodes.iter().find(|node| Some(node.id) == place.numa_node);
        if let Some(node) = numa_node.filter(|_| !corrected.cpus.intersects(&online)) {
            corrected.cpus = node.cpus.clone();
        }
        drop_empty_claims(&mut corrected, cpus);
        if corrected.cpus.is_empty() {
            corrected.cpus = locality.cpus.clone();
        }
        *locality = corrected;
    }

    if unnamed.is_empty() {
        return Ok(());
    }
    if unnamed.len() == device_count {
        return Err(file.refuse(FileProblem::OtherMachine));
    }
    tracing::warn!("the topology file does not name {}, whose locality stays as found", comma_list(unnamed));
    Ok(())
}

/// A virtual machine may hide NUMA nodes too. The file's count only if they cover this node's CPUs.
fn refine(found: &mut Vec<CpuDomain>, told: Vec<CpuDomain>, online: &CpuSet) {
    let covered: usize = told.iter().map(|domain| domain.cpus.len()).sum();
    if told.len() > found.len() && covered == online.len() {
        *found = told;
    }
}
