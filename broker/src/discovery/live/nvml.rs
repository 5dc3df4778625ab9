//! All that discovery asks NVML, in one go, so that one time limit covers it.

use std::collections::BTreeSet;

use nvml_wrapper::{Device, Nvml, error::NvmlError};

use crate::{
    discovery::links::{Peer, Wire},
    inventory::{BusId, Gpu, GpuKey},
};

const MAX_NVLINKS: u32 = 36;
const MIG_ENABLED: u32 = 1;
const REMOTE_IS_SWITCH: u32 = 2;

#[derive(Default)]
pub struct Report {
    pub cards: Vec<Card>,
    pub lost: Vec<BusId>,
}

pub struct Card {
    pub bus_id: BusId,
    pub identity: Identity,
    pub minor: Option<u32>,
    pub wires: Vec<Wire>,
    /// `None` unless MIG is on.
    pub mig_instances: Option<Vec<(u8, Identity)>>,
}

/// What cards and MIG instances both have.
pub struct Identity {
    pub device: Device<'static>,
    uuid: Option<String>,
    model: Option<String>,
    memory_bytes: Option<u64>,
}

/// `expected` are the GPUs that the kernel shows.
pub fn probe(expected: BTreeSet<BusId>) -> Report {
    let nvml: &'static Nvml = match Nvml::init() {
        // Never shut down: a hung call may still be inside the library when the process ends.
        Ok(nvml) => Box::leak(Box::new(nvml)),
        Err(error) => {
            if !expected.is_empty() {
                tracing::warn!("NVML does not start, so NVIDIA GPUs are unmonitored: {error}");
            }
            return Report::default();
        }
    };
    // The count may include GPUs that the device cgroup denies.
    let devices = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    let (mut report, mut unplaced) = (Report::default(), Vec::new());
    for device in devices {
        match device.pci_info().ok().and_then(|pci| pci.bus_id.parse().ok()) {
            Some(bus_id) => report.cards.push(Card::read(device, bus_id)),
            None => unplaced.push(device.uuid().ok()),
        }
    }
    for bus_id in &expected - &report.cards.iter().map(|card| card.bus_id).collect() {
        let device = nvml.device_by_pci_bus_id(bus_id.to_string());
        match device.and_then(|device| Ok((device.uuid()?, device))) {
            // It does not tell its bus id, but it answers to the one that the kernel shows.
            Ok((uuid, device)) => {
                unplaced.retain(|other| other.as_ref() != Some(&uuid));
                report.cards.push(Card::read(device, bus_id));
            }
            Err(NvmlError::GpuLost) => report.lost.push(bus_id),
            Err(_) => {}
        }
    }
    for uuid in unplaced {
        let name = uuid.as_deref().unwrap_or("a GPU");
        tracing::warn!(
            "NVML gives no bus id for {name}, so it is unmonitored, or left out if sysfs lacks it too"
        );
    }
    report
}

impl Card {
    fn read(device: Device<'static>, bus_id: BusId) -> Self {
        let from = GpuKey { bus_id, partition: None };
        let peers = (0..MAX_NVLINKS).filter_map(|link| peer(&device, link));
        let is_split = device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED);
        Self {
            bus_id,
            minor: device.minor_number().ok(),
            wires: peers.map(|to| Wire { from, to, strength: 1 }).collect(),
            mig_instances: is_split.then(|| mig_instances(&device)),
            identity: Identity::read(device),
        }
    }
}

impl Identity {
    fn read(device: Device<'static>) -> Self {
        let memory_bytes = device.memory_info().ok().map(|memory| memory.total).filter(|&total| total > 0);
        Self { uuid: device.uuid().ok(), model: device.name().ok(), memory_bytes, device }
    }

    pub fn describe(&self, gpu: &mut Gpu) {
        (gpu.uuid, gpu.memory_bytes) = (self.uuid.clone(), self.memory_bytes);
        if let Some(model) = &self.model {
            gpu.model.clone_from(model);
        }
    }
}

/// The count is of slots, and any of them may be empty.
fn mig_instances(card: &Device<'static>) -> Vec<(u8, Identity)> {
    let slots = (0..=u8::MAX).take(card.mig_device_count().unwrap_or(0) as usize);
    slots
        .filter_map(|slot| Some((slot, Identity::read(card.mig_device_by_index(slot.into()).ok()?))))
        .collect()
}

/// A link to a POWER processor comes out as one to a GPU that does not exist, and so counts for nothing.
fn peer(device: &Device, link: u32) -> Option<Peer> {
    let wrapper = device.link_wrapper_for(link);
    if !wrapper.is_active().ok()? {
        return None;
    }
    if leads_to_switch(device, link) {
        return Some(Peer::Switch);
    }
    Some(Peer::Gpu(GpuKey { bus_id: wrapper.remote_pci_info().ok()?.bus_id.parse().ok()?, partition: None }))
}

/// The wrapper's own `remote_device_type` loses the answer.
fn leads_to_switch(device: &Device, link: u32) -> bool {
    let Ok(remote_type) = device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType else { return false };
    let mut kind = 0;
    // SAFETY: the library is never unloaded, the handle is its own, and `kind` outlives the call.
    let status = unsafe { remote_type(device.handle(), link, &raw mut kind) };
    status == 0 && kind == REMOTE_IS_SWITCH
}
