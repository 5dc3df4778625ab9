//! Intel GPUs, as the `i915` and `xe` drivers show them in sysfs.

use super::{Found, bus::Bus, render_node};
use crate::{
    driver::sysfs,
    inventory::{GpuKind, Vendor},
};

pub fn find(bus: &Bus) -> Found {
    let mut found = Found::default();
    for (mut gpu, device) in bus.gpus(Vendor::Intel) {
        if let Some(minor) = device.render_minor() {
            gpu.access = render_node(minor);
        }
        let mut tiles = sysfs::numbered(&device.folder, "tile").len();
        for (_, card) in sysfs::numbered(device.folder.join("drm"), "card") {
            tiles = tiles.max(sysfs::numbered(card.join("gt"), "gt").len());
            gpu.memory_bytes = sysfs::value(card.join("lmem_total_bytes"));
        }
        // An integrated GPU's second `gt` is its media engine.
        if gpu.kind == GpuKind::Discrete {
            gpu.tiles = tiles.try_into().unwrap_or(u8::MAX).max(1);
        }
        found.gpus.push(gpu);
    }
    found
}
