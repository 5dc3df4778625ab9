//! GPUs in hwloc's XML. PCI says what is one; OS devices, where there are any, add the details.

use roxmltree::Node;

use super::{Device, info, name, os_devices};
use crate::{
    discovery::pci,
    inventory::{Gpu, Vendor},
};

/// A GPU and the elements by which a distance matrix may refer to it.
pub struct Described<'a> {
    pub gpu: Gpu,
    pub elements: Vec<Node<'a, 'a>>,
}

pub fn read<'a>(topology: Node<'a, 'a>, devices: &[Device<'a>]) -> Vec<Described<'a>> {
    let stand_in = stand_in(topology, devices);
    let mut gpus = Vec::new();
    for device in devices {
        let Some(mut card) = device.function.gpu() else { continue };
        let own: Vec<Node> = os_devices(device.element).collect();
        if let Some(model) = info(device.element, "PCIDevice") {
            model.clone_into(&mut card.model);
        }
        add_model_and_memory(&mut card, stand_in.as_slice());
        describe(&mut card, &own);

        let partitions: Vec<Node> = numbered(&own, "rsmi").map(|(_, partition)| partition).collect();
        if partitions.len() < 2 {
            gpus.push(Described { gpu: card, elements: [own, vec![device.element]].concat() });
            continue;
        }
        for (number, partition) in (0..=u8::MAX).zip(partitions) {
            let mut gpu = Gpu { memory_bytes: None, ..card.clone() };
            gpu.key.partition = Some(number);
            describe(&mut gpu, &[partition]);
            gpus.push(Described { gpu, elements: vec![partition] });
        }
    }
    gpus
}

/// hwloc can hang OpenCL devices off the wrong parent. They still describe a node's GPUs if all are alike.
fn stand_in<'a>(topology: Node<'a, 'a>, devices: &[Device]) -> Option<Node<'a, 'a>> {
    let is_gpu = |object: &Node| info(*object, "OpenCLDeviceType") == Some("GPU");
    let opencl: Vec<Node> = topology.descendants().filter(is_gpu).collect();
    let ids = devices.iter().map(|device| device.function.ids);
    let gpus: Vec<_> = ids.filter(|ids| ids.gpu_vendor().is_some()).collect();
    let alike = gpus.windows(2).all(|pair| pair[0] == pair[1]);
    opencl.first().copied().filter(|_| alike && opencl.len() == gpus.len())
}

fn first_info<'a>(os_devices: &[Node<'a, 'a>], name: &str) -> Option<&'a str> {
    os_devices.iter().find_map(|&device| info(device, name))
}

fn add_model_and_memory(gpu: &mut Gpu, os_devices: &[Node]) {
    let find = |name| first_info(os_devices, name);
    if let Some(model) = find("GPUModel").or_else(|| find("LevelZeroModel")) {
        model.clone_into(&mut gpu.model);
    }
    let sizes = ["RSMIVRAMSize", "CUDAGlobalMemorySize", "OpenCLGlobalMemorySize"];
    gpu.memory_bytes = sizes.into_iter().find_map(|name| bytes(find(name)?)).or(gpu.memory_bytes);
}

fn describe(gpu: &mut Gpu, os_devices: &[Node]) {
    add_model_and_memory(gpu, os_devices);
    let find = |name| first_info(os_devices, name);
    match gpu.vendor {
        Vendor::Nvidia => gpu.uuid = find("NVIDIAUUID").map(str::to_owned),
        Vendor::Amd => {
            gpu.uuid = find("AMDUUID").and_then(pci::hex).map(pci::amd_uuid);
            let order = numbered(os_devices, "rsmi").chain(numbered(os_devices, "opencl0d")).next();
            gpu.runtime_order = order.map_or(gpu.runtime_order, |(number, _)| number);
        }
        Vendor::Intel => {
            // A flat hierarchy lists each tile as a device; a composite one counts them.
            let listed = numbered(os_devices, "ze").count().try_into().unwrap_or(u8::MAX);
            let counted = find("LevelZeroSubdevices").and_then(|count| count.parse().ok());
            gpu.tiles = counted.unwrap_or(listed).max(1);
            let size =
                |(_, device)| bytes(info(device, "LevelZeroHBMSize").or(info(device, "LevelZeroDDRSize"))?);
            let total = numbered(os_devices, "ze").filter_map(size).reduce(u64::saturating_add);
            gpu.memory_bytes = total.or(gpu.memory_bytes);
        }
    }
}

/// The devices that are named `prefix` and a number.
fn numbered<'a>(os_devices: &[Node<'a, 'a>], prefix: &str) -> impl Iterator<Item = (u32, Node<'a, 'a>)> {
    os_devices
        .iter()
        .filter_map(move |&device| Some((name(device).strip_prefix(prefix)?.parse().ok()?, device)))
}

/// Sizes are in KiB. Format 3.0 writes the unit out.
fn bytes(size: &str) -> Option<u64> {
    size.trim_end_matches("KiB").parse::<u64>().ok()?.checked_mul(1024).filter(|&bytes| bytes > 0)
}
