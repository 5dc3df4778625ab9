//! The link state and rate of fabric NICs.

use std::path::Path;

use super::sysfs;
use crate::inventory::Fabric;

pub const VERBS_CLASS: &str = "sys/class/infiniband";
pub const SLINGSHOT_CLASS: &str = "sys/class/cxi";

pub fn active(root: &Path, name: &str, fabric: Fabric) -> Vec<u8> {
    if fabric == Fabric::Slingshot {
        let device = root.join(SLINGSHOT_CLASS).join(name).join("device");
        let is_up = device.exists() && sysfs::value(device.join("properties/link")) != Some(0_u8);
        return if is_up { vec![1] } else { Vec::new() };
    }
    // One card can have an InfiniBand port beside an Ethernet one.
    let is_on_fabric = |port: &Path| fabric != Fabric::InfiniBand || !is_ethernet(port);
    let is_active =
        |port: &Path| sysfs::text(port.join("state")).is_some_and(|state| state.starts_with("4:"));
    let ports = sysfs::numbered(root.join(VERBS_CLASS).join(name).join("ports"), "").into_iter();
    let ports = ports.filter(|(_, port)| is_active(port) && is_on_fabric(port));
    ports.filter_map(|(number, _)| number.try_into().ok()).collect()
}

/// Reads rates such as `2.5 Gb/sec (1X SDR)`. A port that is down shows a made-up one.
pub fn megabits_per_second(root: &Path, name: &str, active_ports: &[u8]) -> Option<u32> {
    let rate = |port: u8| {
        let text = sysfs::text(root.join(VERBS_CLASS).join(name).join(format!("ports/{port}/rate")))?;
        let gigabits: f64 = text.split_whitespace().next()?.parse().ok()?;
        Some((gigabits * 1000.0) as u32).filter(|&rate| rate > 0)
    };
    active_ports.iter().copied().filter_map(rate).max()
}

pub fn is_ethernet(port: &Path) -> bool {
    sysfs::text(port.join("link_layer")).is_some_and(|layer| layer == "Ethernet")
}
