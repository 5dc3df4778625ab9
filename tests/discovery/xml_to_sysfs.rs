//! Rebuilds the sysfs tree behind an hwloc capture, without the product's reader.
//!
//! It copies every PCI function, so live discovery has to pass over the same decoys.

use std::{collections::HashMap, fs, path::Path};

use gpubroker_broker::inventory::{BusId, CpuSet};
use roxmltree::{Document, Node, ParsingOptions};

use crate::sysfs_tree::kernel::{Function, Kernel, KfdNode};

pub fn write(capture: &Path, root: &Path) {
    let text = fs::read_to_string(capture).unwrap();
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(&text, options).unwrap();
    let (top, kernel) = (document.root(), Kernel::new(root));
    write_cpus(top, &kernel);

    let mut amd = Vec::new();
    for (position, device) in objects(top, "PCIDev").enumerate() {
        let function = function(device);
        kernel.add_function(&function);
        let Function { bus_id, ids: [class, vendor, ..], .. } = function;
        let named = |prefix| objects(device, "OSDev").filter(move |&child| number(child, prefix).is_some());
        match (class >> 8, vendor) {
            (0x02, _) => write_network(device, &function, &kernel),
            (0x03, 0x10de) => kernel.add_nvidia(bus_id, "", info(device, "NVIDIAUUID"), position),
            (0x03, 0x8086) => {
                let minor = 128 + position as u32;
                kernel.add_render_node(Some(bus_id), minor);
                let subdevices = named("ze").flat_map(|card| objects(card, "OSDev").skip(1));
                kernel.add_intel_tiles(bus_id, minor, subdevices.count().max(named("ze").count()));
            }
            (0x03 | 0x12, 0x1002) => {
                let prefix = if named("rsmi").count() > 0 { "rsmi" } else { "opencl0d" };
                amd.extend(
                    (0..)
                        .zip(named(prefix))
                        .map(|(part, gpu)| (number(gpu, prefix).unwrap() + 1, bus_id, part, gpu)),
                );
            }
            _ => {}
        }
    }
    write_kfd(top, &amd, &kernel);
}

fn write_cpus(top: Node, kernel: &Kernel) {
    kernel.set_online(&cpuset(objects(top, "Machine").next().unwrap()));
    let id = |object: Node| object.attribute("os_index").unwrap().parse().unwrap();
    objects(top, "NUMANode").for_each(|node| kernel.add_numa_node(id(node), &cpuset(node)));
    for package in objects(top, "Package") {
        let mut cores: Vec<CpuSet> = objects(package, "Core").map(cpuset).collect();
        if cores.is_empty() {
            cores = cpuset(package).iter().map(|cpu| CpuSet::from_iter([cpu])).collect();
        }
        cores.iter().for_each(|core| kernel.add_core(core, id(package), &cpuset(package)));
    }
}

fn function(device: Node) -> Function {
    let ids = device.attribute("pci_type").unwrap();
    let bridge = |bridge: Node| match (bridge.attribute("pci_busid"), bridge.attribute("bridge_pci")?) {
        (Some(bus_id), _) => Some(bus_id.to_owned()),
        (None, range) => Some(format!("pci{}{}", &range[..5], &range[6..8])),
    };
    let mut bridges: Vec<String> = device.ancestors().filter_map(bridge).collect();
    bridges.reverse();
    Function {
        bus_id: device.attribute("pci_busid").unwrap().parse().unwrap(),
        ids: [0, 6, 11, 18, 23].map(|start| u16::from_str_radix(&ids[start..start + 4], 16).unwrap()),
        bridges,
        cpus: cpuset(device.ancestors().find(|above| above.has_attribute("cpuset")).unwrap()),
    }
}

fn write_network(device: Node, function: &Function, kernel: &Kernel) {
    let Function { bus_id, ids: [class, vendor, ..], .. } = *function;
    for child in objects(device, "OSDev") {
        let name = child.attribute("name").unwrap();
        if child.attribute("osdev_type") == Some("3") {
            let link_layer = if vendor == 0x1d0f {
                "Unknown"
            } else if class == 0x0200 {
                "Ethernet"
            } else {
                "InfiniBand"
            };
            kernel.add_verbs_port(
                bus_id,
                name,
                1,
                link_layer,
                info(child, "Port1State").unwrap_or("4") == "4",
            );
            continue;
        }
        kernel.add_interface(bus_id, name);
        if vendor == 0x17db {
            kernel.add_slingshot(bus_id, &format!("cxi{}", &name[3..]), true);
        }
    }
}

/// `gpus` holds node numbers, bus ids, partitions and OS devices.
fn write_kfd(top: Node, gpus: &[(u32, BusId, u8, Node)], kernel: &Kernel) {
    let numbers: HashMap<_, _> =
        gpus.iter().map(|(number, .., gpu)| (gpu.attribute("gp_index"), *number)).collect();
    let matrix = top.descendants().find(|node| node.attribute("name") == Some("XGMIBandwidth"));
    let words = |tag| {
        let lines = matrix.iter().flat_map(Node::children).filter(move |line| line.has_tag_name(tag));
        lines.flat_map(|line| line.text().unwrap().split_whitespace())
    };
    let order: Vec<u32> = words("indexes").map(|index| numbers[&Some(index)]).collect();
    let values: Vec<u32> = words("u64values").map(|value| value.parse().unwrap()).collect();

    for &(number, bus_id, partition, gpu) in gpus {
        let row = order
            .iter()
            .position(|&other| other == number)
            .map_or(&[][..], |row| &values[row * order.len()..]);
        let xgmi = order
            .iter()
            .copied()
            .zip(row.iter().copied())
            .filter(|&(peer, speed)| peer != number && speed > 0);
        let size = info(gpu, "RSMIVRAMSize").or(info(gpu.parent().unwrap(), "OpenCLGlobalMemorySize"));
        let render_minor = 127 + number;
        kernel.add_render_node((partition == 0).then_some(bus_id), render_minor);
        kernel.add_kfd_node(&KfdNode {
            number,
            bus_id,
            partition,
            render_minor,
            unique_id: info(gpu, "AMDUUID").map_or(0, |id| u64::from_str_radix(id, 16).unwrap()),
            vram_bytes: size.map_or(0, |kibibytes| kibibytes.parse::<u64>().unwrap() * 1024),
            xgmi: xgmi.collect(),
        });
    }
}

fn objects<'a>(under: Node<'a, 'a>, kind: &'static str) -> impl Iterator<Item = Node<'a, 'a>> {
    under
        .descendants()
        .filter(move |node| node.has_tag_name("object") && node.attribute("type") == Some(kind))
}

fn info<'a>(under: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    under.descendants().find(|node| node.attribute("name") == Some(name))?.attribute("value")
}

fn number(os_device: Node, prefix: &str) -> Option<u32> {
    os_device.attribute("name")?.strip_prefix(prefix)?.parse().ok()
}

fn cpuset(object: Node) -> CpuSet {
    let words = object.attribute("cpuset").unwrap().split(',');
    let digits: String = words.map(|word| format!("{:0>8}", word.trim_start_matches("0x"))).collect();
    let bits =
        digits.chars().rev().flat_map(|digit| (0..4).map(move |bit| digit.to_digit(16).unwrap() >> bit & 1));
    (0..).zip(bits).filter_map(|(cpu, bit)| (bit == 1).then_some(cpu)).collect()
}
