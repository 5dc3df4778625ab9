//! The inventory as API messages.

use gpubroker_proto::v1;

use crate::inventory::{CpuDomain, Distance, GpuIndex, GpuLink, Inventory, Locality, Nic};

/// `simulated` is the pretend node's name or file, and empty on a real node.
pub fn topology(inventory: &Inventory, simulated: &str) -> v1::Topology {
    let package = |domain: &CpuDomain| v1::Package { id: domain.id, cpus: domain.cpus.to_string() };
    let numa_node = |domain: &CpuDomain| v1::NumaNode { id: domain.id, cpus: domain.cpus.to_string() };
    let link = |&GpuLink { ends: (first, second), strength }| v1::GpuLink {
        first_gpu: first.0.into(),
        second_gpu: second.0.into(),
        strength,
    };
    let distances = inventory.indexed_gpus().flat_map(|(index, gpu)| {
        inventory.nics.iter().map(move |nic| v1::GpuNicDistance {
            gpu: index.0.into(),
            nic: nic.name.clone(),
            distance: distance(inventory.distance(&gpu.locality, &nic.locality)).into(),
        })
    });
    v1::Topology {
        simulated: simulated.to_owned(),
        packages: inventory.cpus.packages.iter().map(package).collect(),
        numa_nodes: inventory.cpus.numa_nodes.iter().map(numa_node).collect(),
        gpus: inventory.indexed_gpus().map(|(index, _)| gpu(inventory, index)).collect(),
        nics: inventory.nics.iter().map(nic).collect(),
        gpu_links: inventory.links.iter().map(link).collect(),
        distances: distances.collect(),
    }
}

pub fn gpu(inventory: &Inventory, index: GpuIndex) -> v1::Gpu {
    let gpu = inventory.gpu(index);
    v1::Gpu {
        index: index.0.into(),
        bus_id: gpu.key.bus_id.to_string(),
        partition: gpu.key.partition.map(u32::from),
        vendor: gpu.vendor.name().to_owned(),
        model: gpu.model.clone(),
        uuid: gpu.uuid.clone().unwrap_or_default(),
        memory_bytes: gpu.memory_bytes,
        tiles: gpu.tiles.into(),
        locality: Some(locality(&gpu.locality)),
    }
}

pub fn nic(nic: &Nic) -> v1::Nic {
    v1::Nic {
        name: nic.name.clone(),
        bus_id: nic.bus_id.to_string(),
        fabric: nic.fabric.name().to_owned(),
        up: nic.is_up(),
        locality: Some(locality(&nic.locality)),
    }
}

pub fn distance(distance: Distance) -> v1::Distance {
    match distance {
        Distance::Switch { .. } => v1::Distance::PcieSwitch,
        Distance::RootComplex => v1::Distance::RootComplex,
        Distance::NumaNode => v1::Distance::NumaNode,
        Distance::Package => v1::Distance::Package,
        Distance::Machine => v1::Distance::Machine,
        Distance::Unknown => v1::Distance::Unknown,
    }
}

fn locality(locality: &Locality) -> v1::Locality {
    v1::Locality { cpus: locality.cpus.to_string(), bridges: locality.bridges.clone() }
}
