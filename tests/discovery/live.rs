//! Live discovery from sysfs alone.

use std::{fs, path::Path};

use gpubroker_broker::{
    discovery::{Source, discover},
    inventory::{BusId, Distance, Fabric, GpuAccess, GpuKind, Inventory, Vendor},
};

use crate::{
    common::*,
    files::sample,
    sysfs_tree::{
        SysfsTree,
        kernel::{Function, Kernel, put},
    },
};

fn add(kernel: &Kernel, bus_id: &str, [class, vendor, device]: [u16; 3]) -> BusId {
    let (bus_id, bridges) = (bus_id.parse().unwrap(), vec!["pci0000:00".into()]);
    kernel.add_function(&Function {
        bus_id,
        ids: [class, vendor, device, 0, 0],
        bridges,
        cpus: (0..4).collect(),
    });
    bus_id
}

pub fn unusable(inventory: &Inventory) -> Vec<String> {
    let reasons = inventory.indexed_gpus().filter_map(|(index, gpu)| match &gpu.access {
        GpuAccess::Unusable(reason) => Some(format!("{index}: {reason}")),
        _ => None,
    });
    reasons.collect()
}

/// As KFD does for a reader whose device cgroup denies the GPU: the files are there and cannot be read.
fn deny_kfd_node(node: &Path) {
    for name in ["properties", "gpu_id"] {
        fs::remove_file(node.join(name)).unwrap();
        fs::create_dir(node.join(name)).unwrap();
    }
}

#[test]
fn an_amd_node_comes_back_whole() {
    with_fake_nvml(|scratch| {
        for (number, name) in ["frontier".into(), sample("hwloc-2")].iter().enumerate() {
            let mut node = simulate(name);
            let tree = SysfsTree::write(&scratch.join(number.to_string()), &node);
            (0..).zip(&mut node.gpus).for_each(|(index, gpu)| gpu.access = tree.access(index));
            assert_eq!(live(tree.root()).inventory, node);
        }
    });
}

#[test]
fn a_root_without_sys_is_refused_and_one_without_gpus_is_not() {
    with_fake_nvml(|scratch| {
        let error =
            discover(&Source { sysfs_root: Some(scratch.into()), ..Source::default() }).err().unwrap();
        assert!(error.to_string().contains("has no sys folder"));
        assert_eq!(live(&Kernel::new(scratch).root).inventory, Inventory::default());
        assert!(!discover(&Source::default()).unwrap().inventory.cpus.cores.is_empty());
    });
}

#[test]
fn console_chips_switches_and_npus_are_no_gpus() {
    with_fake_nvml(|scratch| {
        let kernel = Kernel::new(scratch);
        let aspeed_matrox_es1000 =
            [[0x0300, 0x1a03, 0x2000], [0x0300, 0x102b, 0x0522], [0x0300, 0x1002, 0x515e]];
        let nvswitch_audio_npu =
            [[0x0680, 0x10de, 0x22a3], [0x0403, 0x10de, 0x1aef], [0x1200, 0x8086, 0x7d1d]];
        for (bus, ids) in aspeed_matrox_es1000.into_iter().chain(nvswitch_audio_npu).enumerate() {
            add(&kernel, &format!("1{bus}:00.0"), ids);
        }
        assert_eq!(live(scratch).inventory.gpus, []);
    });
}

#[test]
fn display_gpus_in_the_processor_are_integrated_and_tiles_are_counted() {
    with_fake_nvml(|scratch| {
        let kernel = Kernel::new(scratch);
        let laptop = add(&kernel, "00:02.0", [0x0300, 0x8086, 0x7d55]);
        kernel.add_render_node(Some(laptop), 128);
        kernel.add_intel_tiles(laptop, 128, 2);
        let card = add(&kernel, "03:00.0", [0x0380, 0x8086, 0x0bd6]);
        kernel.bind(card, "xe");
        kernel.add_render_node(Some(card), 129);
        (0..2).for_each(|tile| put(kernel.pci(card).join(format!("tile{tile}/id")), tile));
        add(&kernel, "04:00.0", [0x0300, 0x1002, 0x15bf]);
        add(&kernel, "05:00.0", [0x1200, 0x1002, 0x74a0]);

        let node = live(scratch).inventory;
        let seen = each(&node, |gpu| (gpu.vendor, gpu.kind == GpuKind::Integrated, gpu.tiles));
        assert_eq!(
            seen,
            [
                (Vendor::Intel, true, 1),
                (Vendor::Intel, false, 2),
                (Vendor::Amd, true, 1),
                (Vendor::Amd, false, 1)
            ]
        );
        assert_eq!(node.gpus[1].access, GpuAccess::DeviceFile("dri/renderD129".into()));
    });
}

#[test]
fn a_gpu_on_another_driver_or_hidden_by_a_container_is_unusable() {
    with_fake_nvml(|scratch| {
        let node = simulate("perlmutter");
        let tree = SysfsTree::write(scratch, &node);
        let forget = |gpu: usize| {
            fs::remove_dir_all(scratch.join(format!("proc/driver/nvidia/gpus/{}", node.gpus[gpu].key.bus_id)))
                .unwrap()
        };
        tree.kernel.bind(node.gpus[0].key.bus_id, "vfio-pci");
        [0, 1].into_iter().for_each(forget);
        let on_vfio = "0: it is bound to the vfio-pci driver";
        assert_eq!(unusable(&live(scratch).inventory), [on_vfio, "1: it has no device file here"]);

        [2, 3].into_iter().for_each(forget);
        let without_driver_files = live(scratch).inventory;
        assert_eq!(unusable(&without_driver_files), [on_vfio]);
        assert_eq!(without_driver_files.gpus[1].access, GpuAccess::Assumed);
    });
}

#[test]
fn an_amd_gpu_that_kfd_does_not_list_is_unusable() {
    with_fake_nvml(|scratch| {
        let tree = SysfsTree::write(scratch, &simulate("frontier"));
        fs::remove_dir_all(tree.kfd_node(3)).unwrap();
        assert_eq!(unusable(&live(scratch).inventory), ["3: AMD's compute driver does not list it"]);
    });
}

#[test]
fn an_amd_gpu_that_a_device_cgroup_hides_keeps_its_place_unmonitored() {
    with_fake_nvml(|scratch| {
        let mut node = simulate("frontier");
        node.gpus.iter_mut().for_each(|gpu| gpu.runtime_order = 7 - gpu.runtime_order);
        let tree = SysfsTree::write(scratch, &node);
        deny_kfd_node(&tree.kfd_node(3));

        let found = live(scratch);
        assert_eq!(runtime_buses(&found.inventory), runtime_buses(&node));
        assert_eq!(found.inventory.gpus[3].access, tree.access(3));
        assert_eq!(
            each(&found.inventory, |gpu| found.driver.watches(gpu)),
            [0, 1, 2, 3, 4, 5, 6, 7].map(|gpu| gpu != 3)
        );
    });
}

#[test]
fn a_partition_keeps_its_number_when_its_siblings_are_hidden() {
    with_fake_nvml(|scratch| {
        let node = simulate(sample("hwloc-2"));
        let tree = SysfsTree::write(scratch, &node);
        deny_kfd_node(&tree.kfd_node(0));
        assert_eq!(each(&live(scratch).inventory, |gpu| gpu.key), each(&node, |gpu| gpu.key)[1..]);
    });
}

#[test]
fn only_ways_to_other_nodes_are_fabric_nics() {
    with_fake_nvml(|scratch| {
        let kernel = Kernel::new(scratch);
        let verbs = |bus_id, name, ids, link_layer| {
            let bus_id = add(&kernel, bus_id, ids);
            kernel.add_verbs_port(bus_id, name, 1, link_layer, true);
            bus_id
        };
        let bridge = verbs("01:00.0", "bridge", [0x0207, 0x15b3, 0x1021], "InfiniBand");
        fs::write(kernel.pci(bridge).join("vpd"), b"\x82\x05\0VA\xffMLX:MODL=C7010Z:SMDL=SW_MNG\x78")
            .unwrap();
        verbs("02:00.0", "iwarp", [0x0200, 0x8086, 0x37d2], "Ethernet");
        put(scratch.join("sys/class/infiniband/iwarp/node_type"), "4: RNIC");
        put(scratch.join("sys/class/infiniband/rxe0/ports/1/state"), "4: ACTIVE");
        verbs("03:00.0", "roce", [0x0200, 0x15b3, 0x101d], "Ethernet");
        assert_eq!(nic_names(&live(scratch).inventory), ["roce"]);

        let mixed = verbs("04:00.0", "mixed", [0x0280, 0x15b3, 0x1003], "Ethernet");
        kernel.add_verbs_port(mixed, "mixed", 2, "InfiniBand", true);
        for (port, rate) in [(1, "40 Gb/sec (4X QDR)"), (2, "2.5 Gb/sec (1X SDR)")] {
            put(scratch.join(format!("sys/class/infiniband/mixed/ports/{port}/rate")), rate);
        }
        let [_, nic] = &live(scratch).inventory.nics[..] else { panic!("RoCE should stay") };
        assert_eq!((nic.fabric, &nic.active_ports[..]), (Fabric::InfiniBand, &[2][..]));
        assert_eq!(nic.megabits_per_second, Some(2500));
    });
}

#[test]
fn a_live_flat_bus_is_unknown_until_a_file_corrects_it() {
    with_fake_nvml(|scratch| {
        let mut flat = simulate(sample("nccl"));
        flat.gpus.iter_mut().for_each(|gpu| gpu.locality = Default::default());
        flat.nics[0].locality = Default::default();
        SysfsTree::write(scratch, &flat);
        let distances =
            |node: Inventory| each(&node, |gpu| node.distance(&gpu.locality, &node.nics[0].locality));
        assert_eq!(distances(live(scratch).inventory), [Distance::Unknown; 2]);

        let source = Source {
            sysfs_root: Some(scratch.into()),
            topology: Some(sample("nccl").into()),
            simulate: None,
        };
        let corrected = distances(discover(&source).unwrap().inventory);
        assert!(matches!(corrected[..], [Distance::Switch { .. }, Distance::Package]), "{corrected:?}");
    });
}
