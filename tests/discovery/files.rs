//! Each reader on small samples, so that a clone without the captures tests them too.

use std::fs;

use gpubroker_broker::inventory::{CpuDomain, Distance, Fabric, Inventory, Vendor};

use crate::common::*;

pub fn sample(name: &str) -> String {
    format!("{}/tests/discovery/samples/{name}.xml", env!("CARGO_MANIFEST_DIR"))
}

fn domains(domains: &[CpuDomain]) -> Vec<String> {
    domains.iter().map(|domain| format!("{}: {}", domain.id, domain.cpus)).collect()
}

fn corrected(node: &str, correction: &str) -> Inventory {
    try_simulate(node, Some(&file_with(correction))).unwrap()
}

#[test]
fn format_1_has_sockets_inside_numa_nodes_and_sparse_ids() {
    let node = simulate(sample("hwloc-1"));
    assert_eq!(domains(&node.cpus.numa_nodes), ["0: 0-1", "8: 64-65"]);
    assert_eq!(node.cpus.packages, node.cpus.numa_nodes);
    assert_eq!(node.cpus.cores.iter().map(ToString::to_string).collect::<Vec<_>>(), ["0", "1", "64-65"]);
    assert_eq!(
        each(&node, |gpu| format!("{} {}", gpu.key.bus_id, gpu.locality.cpus)),
        ["0007:00:02.0 64-65"]
    );
}

#[test]
fn format_2_gives_partitions_order_and_links() {
    let node = simulate(sample("hwloc-2"));
    assert_eq!(
        each(&node, |gpu| (gpu.key.partition, gpu.runtime_order)),
        [(Some(0), 1), (Some(1), 2), (None, 0)]
    );
    assert_eq!(each(&node, |gpu| gpu.uuid.clone()), [None, None, Some("GPU-0000000000000abc".into())]);
    assert_eq!((node.gpus[2].model.as_str(), node.gpus[2].memory_bytes), ("Sample GPU", Some(1 << 30)));
    assert_eq!(links(&node), [(0, 1, 7), (0, 2, 5)]);
    assert_eq!(domains(&node.cpus.numa_nodes), ["0: 0-3", "1: 4-7"]);
}

#[test]
fn a_far_fabric_nic_beats_near_ethernet_and_a_near_one_that_is_down() {
    let node = simulate(sample("hwloc-2"));
    assert_eq!(nic_names(&node), ["mlx5_0", "mlx5_1", "mlx5_2"]);
    assert_eq!(nearest_nics(&node, &node.gpus[0]), [&node.nics[2]]);
    assert_eq!(
        (&node.nics[2].active_ports[..], &node.nics[2].interfaces[..]),
        (&[2][..], &["ib0".into()][..])
    );
}

#[test]
fn format_3_has_type_masks_units_and_nvswitch() {
    let node = simulate(sample("hwloc-3"));
    assert_eq!(
        each(&node, |gpu| (gpu.uuid.is_some(), gpu.memory_bytes)),
        [(true, Some(2 << 20)), (false, None)]
    );
    assert_eq!(links(&node), [(0, 1, 25)]);
    assert_eq!((nic_names(&node), node.nics[0].fabric), (vec!["rocep48s4"], Fabric::Roce));
    assert_eq!(node.nics[0].interfaces, ["eth0"]);
}

#[test]
fn an_nccl_file_describes_a_node() {
    let node = simulate(sample("nccl"));
    assert_eq!(
        each(&node, |gpu| (gpu.vendor, gpu.locality.cpus.to_string())),
        ["0-3", "32-35"].map(|cpus| (Vendor::Nvidia, cpus.into()))
    );
    assert_eq!((nic_names(&node), links(&node)), (vec!["mlx5_ib0"], vec![(0, 1, 4)]));
    assert_eq!(node.nics[0].megabits_per_second, Some(200_000));
    let distances = each(&node, |gpu| node.distance(&gpu.locality, &node.nics[0].locality));
    assert!(matches!(distances[..], [Distance::Switch { .. }, Distance::Machine]), "{distances:?}");
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    for name in ["hwloc-1", "hwloc-2", "hwloc-3", "nccl"] {
        let clean = fs::read_to_string(sample(name)).unwrap();
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), utf16, format!("\n  {clean}\n\n").into_bytes()] {
            let file = file_with(bytes);
            assert_eq!(simulate(&file), simulate(sample(name)), "{name}");
            assert_eq!(try_simulate(sample(name), Some(&file)).unwrap(), simulate(sample(name)), "{name}");
        }
    }
}

#[test]
fn a_correction_moves_only_the_devices_that_it_names() {
    let file = r#"<system><cpu numaid="1"><pci busid="ffff:ff:01.0">
        <pci busid="0000:10:1C.0"/><pci busid="0000:a0:1b.0"/><pci busid="0000:77:00.0" class="0x030200"/>
    </pci></cpu></system>"#;
    let (before, after) = (simulate("p4d"), corrected("p4d", file));
    assert_eq!(after.gpus[0].locality.cpus.to_string(), "24-47,72-95");
    assert_eq!(nearest_nics(&after, &after.gpus[0]), [&after.nics[3]]);
    assert_eq!(
        (&after.gpus[1..], &after.links, &after.cpus),
        (&before.gpus[1..], &before.links, &before.cpus)
    );
}

#[test]
fn a_correction_reveals_numa_nodes_that_a_hypervisor_hides() {
    let file = r#"<system>
        <cpu numaid="0" affinity="f03"><pci busid="0000:30:01.0"/><pci busid="0000:30:04.0"/></cpu>
        <cpu numaid="1" affinity="00c"><pci busid="0000:30:02.0"/></cpu>
    </system>"#;
    let node = corrected(&sample("hwloc-3"), file);
    assert_eq!(domains(&node.cpus.numa_nodes), ["0: 0-1", "1: 2-3"]);
    let distances = each(&node, |gpu| node.distance(&gpu.locality, &node.nics[0].locality));
    assert_eq!(distances, [Distance::NumaNode, Distance::Machine]);
}
