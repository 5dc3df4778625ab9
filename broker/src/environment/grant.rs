//! A seat, as its task is told of it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    LEASE, MARK, PROOF, RESERVATION, TaskEnvironment,
    cpus::CpuIntent,
    memory,
    nic::{self, Steering},
    undo::Inherited,
    visibility::{Devices, OpenableGpus, Visibility},
};
use crate::{
    ids::{LeaseId, Mark},
    inventory::{Gpu, GpuAccess, GpuIndex},
    placement::{Amount, Device, Holding, Node, Placement},
    text::comma_list,
};

/// It tells the C library that a call with options is to replace the seat.
const FROM_HOOK: &str = "GPUBROKER_LEASE_HOOK";

const NO_UUIDS: &str = "these GPUs cannot be named by UUID, so their variable has indices, which hold only in a \
                        container that has all of the node's GPUs";

/// What is needed of a request to turn its seat into variables.
#[derive(Debug)]
pub struct Intent {
    pub(super) inherited: Inherited,
    pub(super) openable: OpenableGpus,
    pub(super) steering: Steering,
    pub(super) from_hook: bool,
    pub(super) wants_uuids: bool,
    /// It takes nothing, and is shown the seat that it is served from.
    pub joins: bool,
    pub visibility: Visibility,
    pub amount: Amount,
    pub cpus: CpuIntent,
    /// The GPUs that its caller has leased before.
    pub earlier_gpus: BTreeSet<GpuIndex>,
    /// The only GPUs that its caller can still use itself. Empty: any.
    pub started_gpus: BTreeSet<GpuIndex>,
    /// The leases that its caller keeps while it waits.
    pub kept_leases: BTreeSet<LeaseId>,
}

#[derive(Debug)]
pub struct Granted {
    pub node: Arc<Node>,
    pub intent: Arc<Intent>,
    pub lease: LeaseId,
    pub parent: Option<LeaseId>,
    pub mark: Mark,
    pub proof: Option<u64>,
    pub rank: u32,
    pub placement: Placement,
    /// The launch's devices, each once: every rank's first, and then the rest.
    pub launch_devices: Arc<[Device]>,
    /// How many earlier ranks of the launch are on the same device.
    pub rank_on_device: u32,
    /// Set for one rank, so that what concerns the whole launch is said once.
    pub speaks_for_launch: bool,
    /// What the launch should know of its seats.
    pub notices: Vec<String>,
    /// The GPUs that may have dropped out of their vendor's numbering.
    pub uncounted: BTreeSet<GpuIndex>,
    /// The only GPUs that the kernel will let it open, if it is fenced.
    pub fence: Option<BTreeSet<GpuIndex>>,
}

impl Granted {
    pub fn environment(&self) -> TaskEnvironment {
        let Intent { inherited, openable, visibility, steering, cpus, from_hook, .. } = &*self.intent;
        let (inventory, seat) = (&self.node.inventory, &self.placement);
        let devices = Devices {
            node: &self.node,
            placement: seat,
            launch_devices: &self.launch_devices,
            uncounted: &self.uncounted,
            fence: self.fence.as_ref(),
        };
        let mut task = openable.write(&devices, &inherited.original, *visibility);
        let is_named_by_uuid = |holding: &Holding| {
            let uuid = inventory.gpu(holding.device.gpu).uuid.as_ref();
            uuid.is_some_and(|uuid| task.edits.values().flatten().any(|list| list.contains(uuid)))
        };
        if self.intent.wants_uuids && !seat.holdings.iter().all(is_named_by_uuid) {
            task.notices.push(NO_UUIDS.to_owned());
        }
        nic::steer(&self.node, seat, self.rank_on_device, &inherited.original, steering, &mut task);
        cpus.size_threads(&self.node, &seat.cpus, inherited, &mut task);
        memory::keep_to_share(seat, &inherited.original, &mut task.edits);
        inherited.make_undoable(&mut task.edits);
        cpus.record_binding(&self.node, &seat.cpus, &mut task.edits);
        if *from_hook || inherited.current.contains_key(FROM_HOOK) {
            task.edits.insert(FROM_HOOK.to_owned(), from_hook.then(|| "1".to_owned()));
        }
        if inherited.current.contains_key(RESERVATION) {
            // What the rank starts is served from the rank's own seat.
            task.edits.insert(RESERVATION.to_owned(), None);
        }

        let mut gpus: Vec<_> = seat.holdings.iter().map(|holding| holding.device.gpu).collect();
        gpus.dedup();
        let uuid = |gpu: &Gpu| gpu.uuid.clone().unwrap_or_else(|| gpu.key.bus_id.to_string());
        let nics = || seat.nics.iter().map(|&nic| inventory.nic(nic));
        for (name, value) in [
            (LEASE, Some(self.lease.to_string())),
            (MARK, Some(self.mark.0.to_string())),
            (PROOF, self.proof.map(|proof| proof.to_string())),
            ("GPUBROKER_LEASE_GPUS", Some(comma_list(&gpus))),
            (
                "GPUBROKER_LEASE_GPU_PCI",
                Some(comma_list(gpus.iter().map(|&gpu| inventory.gpu(gpu).key.bus_id))),
            ),
            ("GPUBROKER_LEASE_UUIDS", Some(comma_list(gpus.iter().map(|&gpu| uuid(inventory.gpu(gpu)))))),
            ("GPUBROKER_LEASE_NICS", Some(comma_list(nics().map(|nic| &nic.name)))),
            ("GPUBROKER_LEASE_NIC_PCI", Some(comma_list(nics().map(|nic| nic.bus_id)))),
            ("GPUBROKER_LEASE_CPUS", Some(seat.cpus.to_string())),
            ("GPUBROKER_LEASE_DEVICE", task.device_ordinal.map(|ordinal| ordinal.to_string())),
        ] {
            task.edits.insert(name.to_owned(), value);
        }
        task
    }

    /// The device files, relative to `/dev`, that are outside its fence.
    pub fn foreign_device_files(&self) -> Vec<String> {
        let inventory = &self.node.inventory;
        let Some(fence) = self.fence.as_ref().filter(|_| !self.node.is_simulated) else { return Vec::new() };
        let file = |gpu| match &inventory.gpu(gpu).access {
            GpuAccess::DeviceFile(file) => Some(file.clone()),
            _ => None,
        };
        let all: BTreeSet<String> = inventory.indexed_gpus().filter_map(|(gpu, _)| file(gpu)).collect();
        all.difference(&fence.iter().filter_map(|&gpu| file(gpu)).collect()).cloned().collect()
    }
}
