//! Which GPUs a task can see, in the numbering that its own runtime will use.
//!
//! A runtime counts only the GPUs that the process may open, so inside a device cgroup, a container
//! or a fence its indices differ from the node's.

use std::collections::BTreeSet;

use super::{Edits, TaskEnvironment, Variables, amd, intel, nvidia};
use crate::{
    inventory::{Gpu, GpuAccess, GpuIndex, Inventory, Vendor},
    placement::{Device, Node, Ordinals, Placement},
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Own,
    OwnFirst,
    Launch,
}

/// The GPUs that a task may open.
#[derive(Clone, Debug)]
pub struct OpenableGpus {
    /// In the order that the runtimes count them.
    gpus: Vec<GpuIndex>,
    /// False when it can open an NVIDIA device that the broker cannot account for.
    knows_every_nvidia_file: bool,
    /// True for a task that is yet to be started, and may be put in a narrower cgroup.
    is_a_guess: bool,
}

/// The devices that a task's variables and device files leave it.
pub struct Allowed {
    pub devices: Vec<Device>,
    pub narrowed_by: Vec<String>,
    /// How the variables were read, if they could mean something else.
    pub guess: Option<String>,
}

/// What of a grant decides the devices that its task is shown.
pub(super) struct Devices<'a> {
    pub node: &'a Node,
    pub placement: &'a Placement,
    pub launch_devices: &'a [Device],
    pub uncounted: &'a BTreeSet<GpuIndex>,
    pub fence: Option<&'a BTreeSet<GpuIndex>>,
}

impl Visibility {
    pub fn ordinals(self, original: &Variables) -> Ordinals {
        match self {
            Self::Own | Self::OwnFirst => Ordinals::Own,
            Self::Launch if intel::counts_cards(original) => Ordinals::OfLaunchCards,
            Self::Launch => Ordinals::OfLaunch,
        }
    }
}

impl OpenableGpus {
    /// `files` are relative to `/dev`. `None` stands for all of them.
    pub fn new(inventory: &Inventory, files: Option<&[String]>) -> Self {
        let may_open = |gpu: &GpuIndex| match &inventory.gpu(*gpu).access {
            GpuAccess::Assumed => true,
            GpuAccess::DeviceFile(file) => files.is_none_or(|files| files.contains(file)),
            GpuAccess::Unusable(_) => false,
        };
        let mut openable: Vec<GpuIndex> =
            inventory.indexed_gpus().map(|(gpu, _)| gpu).filter(may_open).collect();
        openable.sort_by_key(|&gpu| inventory.gpu(gpu).runtime_order);
        let is_known = |file: &String| {
            inventory
                .gpus
                .iter()
                .any(|gpu| matches!(&gpu.access, GpuAccess::DeviceFile(known) if known == file))
        };
        let knows_every_nvidia_file =
            files.into_iter().flatten().filter(|file| file.starts_with("nvidia")).all(is_known);
        Self { gpus: openable, knows_every_nvidia_file, is_a_guess: false }
    }

    /// For a task on another node or in a container, whose caller cannot say what it may open.
    pub fn distrust(&mut self) {
        self.is_a_guess = true;
    }

    /// An MPS daemon that was started on some of the GPUs numbers only those.
    pub fn behind_mps(&mut self) {
        self.knows_every_nvidia_file = false;
    }

    /// `access(2)` does not see a fence, so the caller's own report leaves it out.
    pub fn behind_fence(&self, inventory: &Inventory, fence: Option<&BTreeSet<GpuIndex>>) -> Self {
        let mut openable = self.clone();
        if let Some(fence) = fence {
            let shares_a_file = |gpu: GpuIndex| {
                fence.iter().any(|&inside| inventory.gpu(inside).access == inventory.gpu(gpu).access)
            };
            openable.gpus.retain(|&gpu| shares_a_file(gpu));
        }
        openable
    }

    pub fn allowed(&self, node: &Node, variables: &Variables) -> Allowed {
        let inventory = &node.inventory;
        let mut narrowed_by = Vec::new();
        let mut read = |name: &str| {
            let value = variables.get(name)?;
            let shown: String = value.chars().take(100).collect();
            narrowed_by.push(format!("the inherited {name}=\"{}\"", text::plain(&shown)));
            Some(value.as_str())
        };
        let nvidia_gpus = self.of(inventory, Vendor::Nvidia);
        let mut devices = nvidia::read(inventory, &nvidia_gpus, &mut read);
        devices.extend(amd::read(inventory, &self.of(inventory, Vendor::Amd), &mut read));
        let vendors = self.leasable_vendors(node);
        let cuda_owner =
            vendors.iter().find(|&&vendor| vendor == Vendor::Nvidia).or(vendors.first()).copied();
        let numbering = self.of(inventory, Vendor::Intel);
        devices.extend(intel::read(
            node,
            &numbering,
            variables,
            cuda_owner == Some(Vendor::Intel),
            &mut read,
        ));
        // A job that was given one vendor's GPUs was not given the others'.
        let named: Vec<Vendor> =
            vendors.into_iter().filter(|&vendor| names_gpus_of(vendor, cuda_owner, variables)).collect();
        devices.retain(|device| named.is_empty() || named.contains(&inventory.gpu(device.gpu).vendor));
        devices.sort_unstable();
        devices.dedup();
        if !node.pool.iter().all(|gpu| self.gpus.contains(gpu)) {
            narrowed_by.push(format!(
                "the device files that this process may open ({})",
                text::count(self.gpus.len(), "GPU")
            ));
        }
        let guess = nvidia::guess(inventory, &nvidia_gpus, variables, &devices);
        Allowed { devices, narrowed_by, guess }
    }

    pub(super) fn write(
        &self,
        grant: &Devices,
        original: &Variables,
        visibility: Visibility,
    ) -> TaskEnvironment {
        let inventory = &grant.node.inventory;
        let openable = self.behind_fence(inventory, grant.fence);
        let own: Vec<Device> = grant.placement.holdings.iter().map(|holding| holding.device).collect();
        let own_gpu = own.first().map(|device| inventory.gpu(device.gpu));
        let mut task = TaskEnvironment { edits: Edits::new(), device_ordinal: None, notices: Vec::new() };

        let obstacle = match (visibility, own_gpu) {
            (Visibility::Own, _) | (_, None) => None,
            (_, Some(gpu)) if gpu.is_mig_instance() => Some("a process can use only one MIG instance"),
            (Visibility::OwnFirst, Some(gpu)) if gpu.vendor == Vendor::Intel => {
                Some("Intel's runtime cannot reorder GPUs")
            }
            _ => None,
        };
        task.notices.extend(obstacle.map(|obstacle| format!("{obstacle}, so each rank sees only its own")));

        // The other vendors first: AMD's runtime also reads NVIDIA's variable.
        let present: BTreeSet<Vendor> = inventory.gpus.iter().map(|gpu| gpu.vendor).collect();
        for &vendor in present.iter().filter(|&&vendor| own_gpu.is_none_or(|gpu| gpu.vendor != vendor)) {
            match vendor {
                Vendor::Nvidia => nvidia::hide(&mut task.edits),
                Vendor::Amd => amd::hide(&mut task.edits),
                Vendor::Intel => intel::hide(&mut task.edits),
            }
        }
        let Some(vendor) = own_gpu.map(|gpu| gpu.vendor) else {
            // Some releases of Ray refuse this variable beside HIP's, even if both are empty.
            if !present.contains(&Vendor::Amd) {
                nvidia::hide(&mut task.edits);
            }
            return task;
        };

        let numbering = openable.of(inventory, vendor);
        let can_be_shown = |device: &Device| {
            own.contains(device)
                || numbering.contains(&device.gpu) && !inventory.gpu(device.gpu).is_mig_instance()
        };
        let mut shown: Vec<Device> = grant.launch_devices.iter().copied().filter(can_be_shown).collect();
        match if obstacle.is_some() { Visibility::Own } else { visibility } {
            Visibility::Own => shown.clone_from(&own),
            Visibility::OwnFirst => {
                let start = shown.iter().position(|device| *device == own[0]).unwrap_or(0);
                shown.rotate_left(start);
                shown.sort_by_key(|device| !own.contains(device));
            }
            Visibility::Launch => {}
        }
        let mut ordinal = shown.iter().position(|device| *device == own[0]);
        // A GPU that has dropped out moves those after it up.
        let last_shown = numbering.iter().rposition(|gpu| shown.iter().any(|device| device.gpu == *gpu));
        let has_gaps =
            numbering.iter().take(last_shown.unwrap_or(0)).any(|gpu| grant.uncounted.contains(gpu));
        match vendor {
            Vendor::Nvidia => {
                let numbering_is_known = openable.knows_every_nvidia_file
                    && !self.is_a_guess
                    && !has_gaps
                    && grant.fence.is_none();
                nvidia::write(inventory, &numbering, numbering_is_known, &shown, original, &mut task.edits);
            }
            Vendor::Amd => {
                // A card that the broker's own cgroup hides may be several GPUs to this task.
                let is_hidden =
                    |gpu: &Gpu| gpu.vendor == vendor && matches!(gpu.access, GpuAccess::Unusable(_));
                let numbering_is_known =
                    !self.is_a_guess && !has_gaps && !inventory.gpus.iter().any(is_hidden);
                amd::write(inventory, &numbering, numbering_is_known, &shown, &mut task.edits);
            }
            Vendor::Intel => {
                ordinal = intel::write(grant.node, &numbering, &shown, own[0], original, &mut task.edits)
            }
        }
        task.device_ordinal = ordinal.map(|ordinal| ordinal as u32);
        task
    }

    /// The vendors of which it may open a GPU in the pool, the node's main one first.
    fn leasable_vendors(&self, node: &Node) -> Vec<Vendor> {
        let in_pool = || self.gpus.iter().filter(|gpu| node.pool.contains(gpu));
        let has = |vendor: &Vendor| in_pool().any(|&gpu| node.inventory.gpu(gpu).vendor == *vendor);
        node.vendors.iter().copied().filter(has).collect()
    }

    fn of(&self, inventory: &Inventory, vendor: Vendor) -> Vec<GpuIndex> {
        self.gpus.iter().copied().filter(|&gpu| inventory.gpu(gpu).vendor == vendor).collect()
    }
}

/// Whether one of the vendor's variables lists GPUs, and does not merely hide them all.
fn names_gpus_of(vendor: Vendor, cuda_owner: Option<Vendor>, variables: &Variables) -> bool {
    let own: &[&str] = match vendor {
        Vendor::Nvidia => &[],
        Vendor::Amd => &[amd::ROCR, amd::HIP, amd::OPENCL],
        Vendor::Intel => &[intel::MASK],
    };
    let names = own.iter().copied().chain((cuda_owner == Some(vendor)).then_some(nvidia::VISIBLE));
    let mut lists = names.filter_map(|name| variables.get(name));
    lists.any(|list| !matches!(list.trim(), "" | "-1" | "default" | intel::NO_DEVICE))
}
