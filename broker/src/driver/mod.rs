//! What the vendors' drivers say at run time.
//!
//! Every call blocks, and one into a sick GPU may never return.

mod faults;
pub(crate) mod kfd;
mod nvml;
pub(crate) mod ports;
pub(crate) mod sysfs;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

pub use faults::Faults;
use nvml_wrapper::Device;

use crate::inventory::{Gpu, GpuKey, Nic};

/// The default, for a simulated node, watches nothing.
#[derive(Clone, Default)]
pub struct Driver {
    root: Option<PathBuf>,
    watches: Arc<Watches>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Answered {
        /// Compute processes, MPS clients included, in ascending order.
        pids: Vec<u32>,
        memory_used_bytes: Option<u64>,
        utilization_percent: Option<u32>,
    },
    Lost,
    /// Any other error.
    Unanswered,
}

pub(crate) type Watches = BTreeMap<GpuKey, Watch>;

/// How to ask about one GPU.
pub(crate) enum Watch {
    /// `card` is `device` itself, or the parent of a MIG instance.
    Nvml {
        device: Arc<Device<'static>>,
        card: Arc<Device<'static>>,
    },
    Kfd(kfd::KfdGpu),
    /// NVML had already lost it at the start, and so gave no handle.
    Lost,
}

impl Driver {
    pub(crate) fn new(root: PathBuf, watches: Watches) -> Self {
        Self { root: Some(root), watches: Arc::new(watches) }
    }

    /// False for a simulated GPU, an Intel one, and one that could not be opened at the start.
    pub fn watches(&self, gpu: &Gpu) -> bool {
        self.watches.contains_key(&gpu.key)
    }

    pub fn read(&self, gpu: &Gpu) -> Reading {
        match self.watches.get(&gpu.key) {
            Some(Watch::Nvml { device, .. }) => nvml::read(device),
            Some(Watch::Kfd(gpu)) => gpu.read(),
            Some(Watch::Lost) => Reading::Lost,
            None => Reading::Unanswered,
        }
    }

    /// Hardware Xids from now on. `None` if no watched GPU reports them.
    pub fn faults(&self) -> Option<Faults> {
        let cards = self.watches.iter().filter_map(|(key, watch)| match watch {
            Watch::Nvml { card, .. } => Some((key.bus_id, Arc::clone(card))),
            _ => None,
        });
        Faults::register(cards.collect())
    }

    /// The NIC's ports that are up now. `None` on a simulated node.
    pub fn active_ports(&self, nic: &Nic) -> Option<Vec<u8>> {
        Some(ports::active(self.root.as_ref()?, &nic.name, nic.fabric))
    }
}
