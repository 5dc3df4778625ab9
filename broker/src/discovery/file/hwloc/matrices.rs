//! NVLink and xGMI in hwloc's XML, which records them as bandwidth matrices.

use std::collections::HashMap;

use roxmltree::Node;

use super::{gpus::Described, name};
use crate::discovery::{
    file::xml::children,
    links::{Peer, Wire},
};

pub fn wires(topology: Node, gpus: &[Described]) -> Vec<Wire> {
    let mut by_index = HashMap::new();
    for Described { gpu, elements } in gpus {
        let indices = elements.iter().filter_map(|element| element.attribute("gp_index"));
        by_index.extend(indices.map(|index| (index, gpu.key)));
    }
    // Mixed matrices write `Type:index`. They also list NVSwitches, and packages that NVLink reaches.
    let peer = |entry: &str| {
        let (kind, index) = entry.split_once(':').unwrap_or(("", entry));
        by_index.get(index).map(|&key| Peer::Gpu(key)).or((kind == "PCIDev").then_some(Peer::Switch))
    };

    let mut wires = Vec::new();
    for matrix in
        topology.children().filter(|&node| matches!(name(node), "NVLinkBandwidth" | "XGMIBandwidth"))
    {
        let words =
            |tag| children(matrix, tag).filter_map(|line| line.text()).flat_map(str::split_whitespace);
        let peers: Vec<Option<Peer>> = words("indexes").map(peer).collect();
        let cells = peers.iter().flat_map(|&row| peers.iter().map(move |&column| (row, column)));
        for (cell, value) in cells.zip(words("u64values")) {
            if let ((Some(Peer::Gpu(from)), Some(to)), Ok(strength @ 1..)) = (cell, value.parse()) {
                wires.push(Wire { from, to, strength });
            }
        }
    }
    wires
}
