//! hwloc's XML, formats 1.x, 2.0 and 3.0: the tree of CPU objects, bridges and devices.

mod gpus;
mod matrices;
mod nics;

use roxmltree::Node;

use super::{
    Contents, Place,
    xml::{children, optional, required},
};
use crate::{
    discovery::{
        FileProblem,
        pci::{self, Function, PciIds},
        survey::Survey,
    },
    inventory::{BusId, CpuDomain, CpuLayout, CpuSet, Locality},
};

/// A PCI function with its element, which holds what drivers said about it.
struct Device<'a> {
    function: Function,
    element: Node<'a, 'a>,
}

#[derive(Default)]
struct Tree<'a> {
    online: CpuSet,
    cores: Vec<CpuSet>,
    numa_nodes: Vec<CpuDomain>,
    packages: Vec<CpuDomain>,
    devices: Vec<Device<'a>>,
}

pub fn read(topology: Node) -> Result<Contents, FileProblem> {
    let mut tree = Tree::default();
    tree.visit_children(topology, &Locality::default())?;
    let Tree { online, cores, numa_nodes, packages, devices } = tree;

    let gpus = gpus::read(topology, &devices);
    let node = Survey {
        cpus: CpuLayout::new(&online, cores, numa_nodes, packages),
        nics: nics::read(topology, &devices),
        wires: matrices::wires(topology, &gpus),
        gpus: gpus.into_iter().map(|described| described.gpu).collect(),
    };
    let place =
        |Device { function, .. }| (function.bus_id, Place { locality: function.locality, numa_node: None });
    Ok(Contents { node, places: devices.into_iter().map(place).collect(), only_locality: false })
}

impl<'a> Tree<'a> {
    fn visit_children(&mut self, parent: Node<'a, 'a>, here: &Locality) -> Result<(), FileProblem> {
        children(parent, "object").try_for_each(|object| self.visit(object, here))
    }

    fn visit(&mut self, object: Node<'a, 'a>, here: &Locality) -> Result<(), FileProblem> {
        let bus_id = || required(object, "pci_busid", |text| text.parse::<BusId>().ok());
        match object.attribute("type").unwrap_or_default() {
            "PCIDev" => {
                let (bus_id, ids) = (bus_id()?, required(object, "pci_type", pci_type)?);
                let function = Function { bus_id, ids, locality: here.clone() };
                self.devices.push(Device { function, element: object });
                self.visit_children(object, here)
            }
            "Bridge" => {
                let mut below = here.clone();
                below.bridges.push(match object.attribute("pci_busid") {
                    Some(_) => bus_id()?.to_string(),
                    None => required(object, "bridge_pci", host_bridge)?,
                });
                self.visit_children(object, &below)
            }
            kind => match optional(object, "cpuset", CpuSet::from_mask)? {
                Some(cpus) => {
                    self.add_cpus(kind, object, &cpus);
                    self.visit_children(object, &Locality { cpus, bridges: Vec::new() })
                }
                None => self.visit_children(object, here),
            },
        }
    }

    fn add_cpus(&mut self, kind: &str, object: Node, cpus: &CpuSet) {
        if !cpus.is_subset(&self.online) {
            self.online.extend(cpus.iter());
        }
        let domains = match kind {
            "Core" => return self.cores.push(cpus.clone()),
            "NUMANode" => &mut self.numa_nodes,
            "Package" | "Socket" => &mut self.packages,
            _ => return,
        };
        let id = object.attribute("os_index").and_then(|id| id.parse().ok());
        domains.push(CpuDomain { id: id.unwrap_or(domains.len() as u32), cpus: cpus.clone() });
    }
}

/// Reads `0302 [10de:20b0] [10de:134f] a1`.
fn pci_type(text: &str) -> Option<PciIds> {
    let mut fields = text.split([' ', '[', ':', ']']).filter(|field| !field.is_empty());
    let mut next = || pci::hex(fields.next()?);
    Some(PciIds { class: next()?, vendor: next()?, device: next()?, subsystem: (next()?, next()?) })
}

/// Reads `0000:[10-1f]`: a domain and the buses below the bridge.
fn host_bridge(text: &str) -> Option<String> {
    let (domain, buses) = text.split_once(":[")?;
    Some(pci::root_complex(pci::hex(domain)?, pci::hex(buses.split_once('-')?.0)?))
}

fn os_devices<'a>(parent: Node<'a, 'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    children(parent, "object").filter(|object| object.attribute("type") == Some("OSDev"))
}

fn name<'a>(object: Node<'a, 'a>) -> &'a str {
    object.attribute("name").unwrap_or_default()
}

fn infos<'a>(object: Node<'a, 'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs =
        children(object, "info").filter_map(|info| Some((name(info), info.attribute("value")?.trim())));
    pairs.filter(|(_, value)| !value.is_empty())
}

fn info<'a>(object: Node<'a, 'a>, wanted: &str) -> Option<&'a str> {
    infos(object).find_map(|(name, value)| (name == wanted).then_some(value))
}
