//! Readings of NVIDIA GPUs.

mod library;
mod xids;

use std::collections::BTreeMap;

use library::{Context, InstanceIds};
pub use library::{Device, Error, Nvml};
pub use xids::{Fault, Xids};

use super::{GpuProcess, Reading, Sample};
use crate::inventory::{BusId, ComputeMode};

/// A card or a MIG instance, and what its driver can say about it.
pub struct NvmlGpu {
    device: Device,
    /// `device` itself, or the parent of a MIG instance.
    card: Device,
    instance: InstanceIds,
    pub uuid: Option<String>,
    pub compute_mode: ComputeMode,
    /// Why the driver does not list its processes, if it does not.
    no_processes: Option<Error>,
    no_memory: Option<Error>,
    /// The system uses its memory too, so only what processes hold counts as used.
    pub has_system_memory: bool,
}

impl NvmlGpu {
    pub fn new(device: Device, card: &Device) -> Self {
        Self {
            card: card.clone(),
            instance: if device == *card { InstanceIds::default() } else { device.instance_ids() },
            uuid: device.uuid().ok(),
            compute_mode: device.compute_mode().unwrap_or_default(),
            no_processes: Context::Compute.processes(&device).err().filter(Error::is_unsupported),
            no_memory: device.memory().err().filter(Error::is_unsupported),
            has_system_memory: card.memory_is_a_numa_node(),
            device,
        }
    }

    pub(super) fn unavailable_checks(&self) -> impl Iterator<Item = String> {
        let checks = [("outsiders and hand-over", &self.no_processes), ("memory in use", &self.no_memory)];
        checks.into_iter().filter_map(|(check, error)| Some(format!("{check}: {}", error.as_ref()?)))
    }

    pub(super) fn read(&self) -> Reading {
        match self.sample() {
            Err(error) if error.is_lost() => Reading::Lost,
            Err(error) if error.is_stale() => Reading::Changed,
            _ if self.has_changed() => Reading::Changed,
            Ok(sample) => Reading::Answered(sample),
            Err(error) => Reading::Failed(error.to_string()),
        }
    }

    /// A handle may outlive its MIG instance and name the next in that slot, so the UUID is compared too.
    fn has_changed(&self) -> bool {
        self.device.compute_mode().is_ok_and(|mode| mode != self.compute_mode)
            || self.card.mig_is_on().is_ok_and(|is_on| is_on == (self.device == self.card))
            || self.device != self.card && self.device.uuid().is_ok_and(|uuid| Some(uuid) != self.uuid)
    }

    fn sample(&self) -> Result<Sample, Error> {
        // Memory first: a process that starts in between must not look like a hidden one.
        let memory = unless_unsupported(self.device.memory())?.filter(|_| !self.has_system_memory);
        let processes = if self.no_processes.is_none() { Some(self.processes()?) } else { None };
        let listed: Option<u64> = processes
            .as_ref()
            .and_then(|processes| processes.iter().map(|process| process.memory_bytes).sum());
        let used = memory.map(|memory| memory.used);
        Ok(Sample {
            processes,
            memory_used_bytes: used.or(listed),
            unlisted_bytes: used.zip(listed).map_or(0, |(used, listed)| used.saturating_sub(listed)),
            utilization_percent: self.device.utilization_percent().ok(),
        })
    }

    fn processes(&self) -> Result<Vec<GpuProcess>, Error> {
        let optional = |context| {
            unless_unsupported(Context::processes(context, &self.device)).map(Option::unwrap_or_default)
        };
        let computing = [Context::Compute.processes(&self.device)?, optional(Context::MpsClient)?].concat();
        let lists = [(true, computing), (false, optional(Context::Graphics)?)];
        let mut processes = BTreeMap::new();
        for (computes, list) in lists {
            for (pid, bytes) in list {
                let process =
                    processes.entry(pid).or_insert(GpuProcess { pid, computes, ..Default::default() });
                // Each list gives all of the process's memory.
                process.memory_bytes = process.memory_bytes.max(bytes);
                process.draws |= !computes;
            }
        }
        Ok(processes.into_values().collect())
    }
}

/// Asks again about a card that failed discovery.
pub(super) fn read_broken(nvml: &Nvml, bus_id: BusId) -> Reading {
    match Device::by_bus_id(nvml, bus_id).and_then(|device| device.uuid()) {
        Err(error) if error.is_lost() => Reading::Lost,
        Err(error) if !error.is_unsupported() => Reading::Failed(error.to_string()),
        _ => Reading::Changed,
    }
}

fn unless_unsupported<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    answer.map(Some).or_else(|error| if error.is_unsupported() { Ok(None) } else { Err(error) })
}
