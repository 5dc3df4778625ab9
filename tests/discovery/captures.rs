//! The readers on topology files of real machines.

use std::fs;

use gpubroker_broker::inventory::{Distance, GpuKind, Inventory};

use crate::common::*;

/// Name, GPUs, fabric NICs, linked pairs, and GPUs that share a root complex with a working NIC.
const NODES: [(&str, [usize; 4]); 28] = [
    ("hwloc/aws-g4dn-metal", [8, 1, 0, 0]),
    ("hwloc/aws-g5", [8, 1, 0, 0]),
    ("hwloc/aws-g6", [8, 1, 0, 0]),
    ("hwloc/aws-p4d", [8, 4, 0, 8]),
    ("hwloc/aws-p5", [8, 32, 0, 8]),
    ("hwloc/aws-p6-b200", [8, 8, 0, 8]),
    ("hwloc/cray-ex235n-4xa100.transcribed", [4, 4, 0, 4]),
    ("hwloc/intel-pvc-composite.reduced", [4, 0, 0, 0]),
    ("hwloc/intel-pvc-flat.reduced", [4, 0, 0, 0]),
    ("hwloc/lenovo-sd665-4xh200-drm", [4, 6, 0, 2]),
    ("hwloc/lenovo-sd665-4xh200-nvml", [4, 6, 6, 2]),
    ("hwloc/llnl-corona-4xmi60", [4, 1, 0, 0]),
    ("hwloc/llnl-corona-8xmi50", [8, 1, 0, 1]),
    ("hwloc/llnl-lassen-v1", [4, 4, 0, 0]),
    ("hwloc/llnl-lassen", [4, 4, 0, 0]),
    ("hwloc/llnl-pascal", [2, 1, 0, 2]),
    ("hwloc/llnl-quartz-no-gpu", [0, 1, 0, 0]),
    ("hwloc/llnl-tioga-mi250x", [8, 4, 28, 4]),
    ("hwloc/llnl-tuolumne-mi300a-cpx", [24, 4, 276, 24]),
    ("hwloc/nvidia-dgx2-v3", [16, 0, 120, 0]),
    ("hwloc/power8-p100-v3", [4, 0, 2, 0]),
    ("hwloc/workstation-nvidia-plus-amd-v1", [2, 0, 0, 0]),
    ("nccl/amd-16gcd-8nic", [16, 8, 28, 16]),
    ("nccl/amd-8xmi300x", [8, 8, 28, 8]),
    ("nccl/aws-p4d", [8, 4, 0, 8]),
    ("nccl/azure-ndv2", [8, 1, 0, 0]),
    ("nccl/azure-ndv4", [8, 8, 0, 8]),
    ("nccl/oci-8gpu-rome-flattened", [8, 8, 0, 8]),
];

fn load(name: &str) -> Inventory {
    simulate(capture(&format!("{name}.xml")))
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn every_capture_has_its_gpus_nics_and_links() {
    for (name, expected) in NODES {
        let node = load(name);
        let direct = node.gpus.iter().filter(|gpu| {
            let nearest = nearest_nics(&node, gpu);
            nearest.iter().any(|nic| node.distance(&gpu.locality, &nic.locality).is_within_root_complex())
        });
        assert_eq!([node.gpus.len(), node.nics.len(), node.links.len(), direct.count()], expected, "{name}");
        assert!(node.gpus.iter().all(|gpu| gpu.kind == GpuKind::Discrete), "{name}");
    }
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn every_gpu_has_its_expected_nics_and_cpus() {
    let table = fs::read_to_string(capture("expected.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    for row in table.lines().skip(1) {
        let [file, bus_id, nics, cpus, _] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let node = simulate(capture(file));
        let gpu = node.gpus.iter().find(|gpu| gpu.key.bus_id.to_string() == bus_id).expect(row);
        let nearest: Vec<String> =
            nearest_nics(&node, gpu).iter().map(|nic| nic.bus_id.to_string()).collect();
        assert_eq!((nearest.join(" "), gpu.locality.cpus.to_string()), (nics.into(), cpus.into()), "{row}");
    }
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn a_flat_bus_says_nothing_until_the_vendors_file_corrects_it() {
    let flat = load("hwloc/aws-g5");
    assert_eq!(
        each(&flat, |gpu| flat.distance(&gpu.locality, &flat.nics[0].locality)),
        [Distance::Unknown; 8]
    );

    let node = try_simulate(capture("hwloc/aws-g5.xml"), Some(&capture("nccl/aws-g5.xml"))).unwrap();
    let distances = each(&node, |gpu| node.distance(&gpu.locality, &node.nics[0].locality));
    assert_eq!(distances, [[Distance::Machine; 4], [Distance::NumaNode; 4]].concat());
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn captures_keep_order_tiles_and_memory_and_drop_zero_uuids() {
    assert_eq!(
        runtime_buses(&load("hwloc/llnl-corona-8xmi50")),
        [0x63, 0x43, 0x03, 0x27, 0xe3, 0xc3, 0x83, 0xa3]
    );
    for name in ["hwloc/intel-pvc-composite.reduced", "hwloc/intel-pvc-flat.reduced"] {
        assert_eq!(each(&load(name), |gpu| gpu.tiles), [2; 4]);
    }
    assert_eq!(each(&load("hwloc/aws-p4d"), |gpu| gpu.memory_bytes.map(|bytes| bytes >> 30)), [Some(39); 8]);
    assert!(load("hwloc/llnl-tuolumne-mi300a-cpx").gpus.iter().all(|gpu| gpu.uuid.is_none()));
    assert_eq!(each(&load("hwloc/workstation-nvidia-plus-amd-v1"), |gpu| gpu.runtime_order), [0, 0]);
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn builtin_nodes_agree_with_the_captures() {
    let pairs = [
        ("p4d", "aws-p4d"),
        ("frontier", "llnl-tioga-mi250x"),
        ("perlmutter", "cray-ex235n-4xa100.transcribed"),
    ];
    for (builtin, name) in pairs {
        let captured = load(&format!("hwloc/{name}"));
        // One capture was made with the second threads off.
        let online = captured.cpus.all();
        let summary = |node: &Inventory| {
            let gpus = each(node, |gpu| {
                let distances = node.nics.iter().map(|nic| node.distance(&gpu.locality, &nic.locality));
                let cpus = gpu.locality.cpus.intersection(&online);
                (gpu.key, gpu.vendor, gpu.runtime_order, cpus, distances.collect::<Vec<_>>())
            });
            let nics: Vec<_> =
                node.nics.iter().map(|nic| (nic.bus_id, nic.name.clone(), nic.fabric)).collect();
            (gpus, nics, node.cpus.cores.iter().map(|core| core.intersection(&online)).collect::<Vec<_>>())
        };
        assert_eq!(summary(&simulate(builtin)), summary(&captured), "{builtin}");
    }
    assert_eq!(simulate("p4d").cpus.numa_nodes, load("nccl/aws-p4d").cpus.numa_nodes);
}
