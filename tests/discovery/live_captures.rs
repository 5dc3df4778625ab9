//! Live discovery on the captured nodes: trees rebuilt from XML, and real ones.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpubroker_broker::inventory::{Fabric, GpuAccess, Inventory, Vendor};

use crate::{
    common::*,
    sysfs_tree::{SysfsTree, kernel::Kernel},
    xml_to_sysfs,
};

/// Without what sysfs alone cannot know, and what XML does not record.
fn comparable(mut inventory: Inventory) -> Inventory {
    for gpu in &mut inventory.gpus {
        (gpu.model, gpu.access) = (String::new(), GpuAccess::Assumed);
        if gpu.vendor == Vendor::Nvidia {
            gpu.memory_bytes = None;
            inventory.links.clear();
        }
    }
    inventory
}

/// The CPUs, the NICs and each card's place: what hwloc sees without the vendors' libraries.
fn wiring(mut inventory: Inventory) -> impl PartialEq + std::fmt::Debug {
    inventory.gpus.dedup_by_key(|gpu| gpu.key.bus_id);
    (
        each(&inventory, |gpu| (gpu.key.bus_id, gpu.vendor, gpu.locality.clone())),
        inventory.nics,
        inventory.cpus,
    )
}

fn as_lstopo_sees(root: &Path) -> Inventory {
    let mut lstopo = Command::new("lstopo-no-graphics");
    let output =
        lstopo.args(["--whole-io", "--if", "fsroot", "--of", "xml", "-i"]).arg(root).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    simulate(file_with(output.stdout))
}

fn unpack(scratch: &Path, archive: &str, into: &str) -> PathBuf {
    let folder = scratch.join(archive).join(into);
    fs::create_dir_all(&folder).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(capture("sysfs").join(archive)).arg("-C").arg(&folder);
    assert!(tar.status().unwrap().success());
    scratch.join(archive)
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn live_discovery_equals_the_xml_reader() {
    with_fake_nvml(|scratch| {
        for file in captures("hwloc") {
            let root = scratch.join(file.file_name().unwrap());
            xml_to_sysfs::write(&file, &root);
            assert_eq!(comparable(live(&root).inventory), comparable(simulate(&file)), "{file:?}");
        }
    });
}

/// These files name no root complexes, so the trees agree in distances and not in bridges.
#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn live_discovery_agrees_with_the_nccl_reader() {
    let summary = |node: &Inventory| {
        let gpus = each(node, |gpu| {
            let distances = node.nics.iter().map(|nic| node.distance(&gpu.locality, &nic.locality));
            let nearest = nearest_nics(node, gpu).into_iter().map(|nic| nic.bus_id);
            (gpu.key, gpu.vendor, gpu.runtime_order, Vec::from_iter(distances), Vec::from_iter(nearest))
        });
        let nics = node.nics.iter().map(|nic| (nic.name.clone(), nic.fabric, nic.megabits_per_second));
        (gpus, Vec::from_iter(nics), links(node))
    };
    with_fake_nvml(|scratch| {
        // That one only corrects locality, and describes no node.
        for file in captures("nccl").into_iter().filter(|file| !file.ends_with("aws-g5.xml")) {
            let mut node = simulate(&file);
            // The format has no packages, and sysfs always does.
            node.cpus.packages = node.cpus.numa_nodes.clone();
            let tree = SysfsTree::write(&scratch.join(file.file_name().unwrap()), &node);
            assert_eq!(summary(&live(tree.root()).inventory), summary(&node), "{file:?}");
        }
    });
}

#[test]
#[cfg_attr(not(all(have_topologies, have_tools)), ignore = "needs lstopo and the captured topologies")]
fn hwloc_reads_each_rebuilt_tree_as_its_capture() {
    for file in captures("hwloc") {
        let root = tempfile::tempdir().unwrap();
        xml_to_sysfs::write(&file, root.path());
        assert_eq!(wiring(as_lstopo_sees(root.path())), wiring(simulate(&file)), "{file:?}");
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs lstopo")]
fn hwloc_reads_a_tree_as_the_inventory_it_was_written_from() {
    for node in ["p4d", "frontier", "perlmutter"] {
        let (root, inventory) = (tempfile::tempdir().unwrap(), simulate(node));
        SysfsTree::write(root.path(), &inventory);
        assert_eq!(wiring(as_lstopo_sees(root.path())), wiring(inventory), "{node}");
    }
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn real_sysfs_trees_load() {
    with_fake_nvml(|scratch| {
        let load = |archive, top| live(&unpack(scratch, archive, "").join(top)).inventory;
        let desktop = load("desktop-radeon.tar.gz", "");
        assert_eq!(each(&desktop, |gpu| (gpu.vendor, gpu.locality.cpus.len())), [(Vendor::Amd, 12)]);
        assert_eq!(desktop.cpus.cores.len(), 6);

        let guest = load("vm-1xp100.tar.gz", "");
        assert_eq!(
            each(&guest, |gpu| (gpu.vendor, gpu.access.clone())),
            [(Vendor::Nvidia, GpuAccess::Assumed)]
        );

        let power9 = load("power9-6xv100-numa.tar.bz2", "nvidiagpunumanodes");
        assert_eq!(each(&power9, |gpu| gpu.locality.cpus.to_string()), [["0-15"; 3], ["88-103"; 3]].concat());
        assert_eq!(power9.cpus.numa_nodes.iter().map(|node| node.id).collect::<Vec<_>>(), [0, 8]);

        let xeon = load("xeon-mlx4-bmc-no-gpu.tar.bz2", "32em64t-2n8c+1mic");
        assert_eq!((xeon.gpus.len(), nic_names(&xeon)), (0, vec!["mlx4_0"]));
        assert_eq!((xeon.nics[0].fabric, xeon.nics[0].is_up()), (Fabric::InfiniBand, true));
    });
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn real_kfd_trees_give_order_and_partitions() {
    with_fake_nvml(|scratch| {
        let load = |archive, into| live(&Kernel::new(&unpack(scratch, archive, into)).root).inventory;
        let mi210 = load("kfd-8xmi210.tar.gz", "sys/class/kfd/kfd/topology");
        assert_eq!(runtime_buses(&mi210), [0x63, 0x43, 0x03, 0x26, 0xe3, 0xc3, 0x83, 0xa3]);
        assert_eq!(mi210.links.len(), 12, "two hives of four");

        let mi300x = load("kfd-8xmi300x-cpx.tar.gz", "sys/class/kfd/kfd");
        assert_eq!(mi300x.gpus.len(), 63, "the capture lacks the last partition");
        for card in mi300x.gpus.chunks(8) {
            assert!(card.iter().map(|gpu| gpu.key.partition).eq((0..8).map(Some).take(card.len())));
            assert!(
                card.iter().all(|gpu| (gpu.key.bus_id, &gpu.uuid) == (card[0].key.bus_id, &card[0].uuid))
            );
        }
        assert_eq!(mi300x.gpus[9].access, GpuAccess::DeviceFile("dri/renderD137".into()));
    });
}
