//! What a source found, and the rules that turn it into an inventory.

use super::{
    DiscoveryError,
    links::{self, Wire},
    pci::root_complex,
};
use crate::inventory::{CpuLayout, CpuSet, Gpu, Inventory, Locality, MAX_GPUS, MAX_NICS, Nic, Vendor};

/// Devices in any order. A GPU's `runtime_order` need only sort rightly; ties go by bus id.
#[derive(Debug, Default)]
pub struct Survey {
    pub cpus: CpuLayout,
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    pub wires: Vec<Wire>,
}

impl Survey {
    pub fn into_inventory(self) -> Result<Inventory, DiscoveryError> {
        let Self { cpus, mut gpus, mut nics, wires } = self;
        gpus.sort_by_key(|gpu| gpu.key);
        gpus.dedup_by_key(|gpu| gpu.key);
        nics.sort_by(|a, b| (a.bus_id, &a.name).cmp(&(b.bus_id, &b.name)));
        nics.dedup_by(|a, b| (a.bus_id, &a.name) == (b.bus_id, &b.name));
        if gpus.len() > MAX_GPUS {
            return Err(DiscoveryError::TooManyGpus(gpus.len()));
        }
        if nics.len() > MAX_NICS {
            return Err(DiscoveryError::TooManyNics(nics.len()));
        }

        number_as_runtimes_do(&mut gpus);
        for gpu in &mut gpus {
            gpu.uuid.take_if(|uuid| !is_real_uuid(uuid));
            drop_empty_claims(&mut gpu.locality, &cpus);
        }
        for nic in &mut nics {
            nic.interfaces.sort();
            drop_empty_claims(&mut nic.locality, &cpus);
        }
        let links = links::between(&gpus, &wires);
        Ok(Inventory { gpus, nics, cpus, links })
    }
}

fn number_as_runtimes_do(gpus: &mut [Gpu]) {
    for vendor in Vendor::ALL {
        let mut own: Vec<&mut Gpu> = gpus.iter_mut().filter(|gpu| gpu.vendor == vendor).collect();
        own.sort_by_key(|gpu| (gpu.runtime_order, gpu.key));
        (0..).zip(own).for_each(|(order, gpu)| gpu.runtime_order = order);
    }
}

/// Drivers write zeros or question marks for a UUID that they do not know.
fn is_real_uuid(uuid: &str) -> bool {
    let Some(digits) = uuid.strip_prefix("GPU-").or(uuid.strip_prefix("MIG-")) else { return false };
    // Old MIG ids read `MIG-GPU-<uuid>/<instance>/<instance>`.
    digits.chars().all(|c| c.is_ascii_alphanumeric() || "-/".contains(c))
        && digits.chars().any(|c| !"0-".contains(c))
}

/// Forgets what firmware and hypervisors say when they know nothing.
pub fn drop_empty_claims(locality: &mut Locality, layout: &CpuLayout) {
    let all = layout.all();
    locality.cpus = locality.cpus.intersection(&all);
    if locality.cpus == all && layout.numa_nodes.len().max(layout.packages.len()) > 1 {
        locality.cpus = CpuSet::default();
    }
    // A virtual machine puts devices on the first bus, or each on a port of it, wherever they really are.
    let flat_depth = if locality.cpus.is_empty() { 2 } else { 1 };
    if locality.bridges.len() <= flat_depth && locality.bridges.first() == Some(&root_complex(0, 0)) {
        locality.bridges.clear();
    }
}
