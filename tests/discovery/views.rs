//! The text of `gpubroker topo`, and the API's messages.

use gpubroker_broker::{cli::topo_view::render, inventory::Inventory, view::topology::topology};
use gpubroker_proto::v1;
use unicode_width::UnicodeWidthStr;

use crate::{common::*, files::sample};

fn assert_fits_and_shows_all(node: &Inventory) {
    for width in [0, 20, 40, 60, 80, 200] {
        let text = render(node, "a/long/path/to/the/file/that/describes/this/node.xml", width);
        assert!(text.lines().all(|line| line.width() <= width.max(20)), "{text}");
        let gpus = node.indexed_gpus().map(|(index, _)| format!("─ GPU {index}"));
        let mut devices = gpus.chain(node.nics.iter().map(|nic| format!("NIC {}", nic.name)));
        assert!(width < 40 || devices.all(|device| text.contains(&device)), "{text}");
    }
}

#[test]
fn the_text_is_a_tree_then_links_then_distances() {
    let expected = r"Simulated node sample: 3 GPUs, 3 fabric NICs, 8 cores, 8 CPUs

Package 0  CPUs 0-3
└─ NUMA node 0  CPUs 0-3
   └─ Root complex pci0000:20
      ├─ GPU 0  0000:20:01.0  AMD GPU 74a1  partition 0
      ├─ GPU 1  0000:20:01.0  AMD GPU 74a1  partition 1
      ├─ NIC mlx5_0  0000:20:02.0  roce
      └─ NIC mlx5_1  0000:20:03.0  infiniband  down
Package 1  CPUs 4-7
└─ NUMA node 1  CPUs 4-7
   └─ Root complex pci0000:a0
      ├─ GPU 2  0000:a0:01.0  Sample GPU  1.0 GiB
      └─ NIC mlx5_2  0000:a0:02.0  infiniband

NVLink or xGMI: GPU 0 to 1-2; GPU 1 to 0; GPU 2 to 0

NIC \ GPU       0    1    2
mlx5_0 (spare)  RC   RC   XP
mlx5_1 (down)   RC   RC   XP
mlx5_2          XP*  XP*  RC*

Legend: RC same PCIe root complex; XP another package; * nearest usable
";
    assert_eq!(render(&simulate(sample("hwloc-2")), "sample", 80), expected);
}

#[test]
fn builtin_nodes_fit_any_terminal() {
    ["p4d", "frontier", "perlmutter"].map(simulate).iter().for_each(assert_fits_and_shows_all);
}

#[test]
#[cfg_attr(not(have_topologies), ignore = "needs the captured topologies")]
fn captured_nodes_fit_any_terminal() {
    captures("hwloc").iter().for_each(|file| assert_fits_and_shows_all(&simulate(file)));
}

#[test]
fn names_from_a_file_stay_text() {
    let mut node = simulate("p4d");
    node.gpus[0].model = format!("\x1b[2J\n{}", "画".repeat(60));
    node.nics[0].name = "\u{202e}\r\x07".into();
    let text = render(&node, "\x1b]0;title", 80);
    assert!(text.lines().all(|line| line.width() <= 80 && !line.contains(char::is_control)), "{text}");
    assert!(!text.contains('\u{202e}') && text.contains(r"\u{1b}[2J\n"), "{text}");
}

#[test]
fn the_message_has_every_device_link_and_distance() {
    let message = topology(&simulate("frontier"), "frontier");
    let sizes =
        [message.numa_nodes.len(), message.gpus.len(), message.gpu_links.len(), message.distances.len()];
    assert_eq!(sizes, [4, 8, 12, 32]);
    let gpu = &message.gpus[4];
    assert_eq!((gpu.index, gpu.bus_id.as_str(), gpu.vendor.as_str()), (4, "0000:d1:00.0", "amd"));
    assert_eq!(gpu.locality.as_ref().unwrap().cpus, "0-7,64-71");
    let to_cxi2 =
        message.distances.iter().filter(|entry| entry.nic == "cxi2").map(v1::GpuNicDistance::distance);
    let expected = [v1::Distance::Package, v1::Distance::NumaNode, v1::Distance::RootComplex];
    assert_eq!(to_cxi2.collect::<Vec<_>>()[3..6], expected);
}
