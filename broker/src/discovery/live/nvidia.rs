//! NVIDIA GPUs: the bus joined with NVML, and with the driver's `/proc` files where NVML is silent.

use std::{
    collections::BTreeSet,
    env,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use super::{Found, bus::Bus, nvml};
use crate::{
    discovery::DiscoveryError,
    driver::{Watch, sysfs},
    inventory::{BusId, Gpu, GpuAccess, GpuKey, GpuKind, Vendor},
};

/// Without persistence mode the driver takes seconds to attach each GPU.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const PROC_TIMEOUT: Duration = Duration::from_secs(5);
const PROC_GPUS: &str = "proc/driver/nvidia/gpus";

pub fn find(root: &Path, bus: &Bus) -> Result<Found, DiscoveryError> {
    let timeout = timeout()?;
    let in_proc = sysfs::entries(root.join(PROC_GPUS)).into_iter().filter_map(|(name, _)| name.parse().ok());
    let mut unseen: BTreeSet<BusId> =
        bus.gpus(Vendor::Nvidia).map(|(gpu, _)| gpu.key.bus_id).chain(in_proc).collect();

    let expected = unseen.clone();
    let report = within(timeout, "NVML", move || nvml::probe(expected)).unwrap_or_default();
    let mut found = Found::default();
    for card in report.cards {
        unseen.remove(&card.bus_id);
        add_card(bus.gpu_at(card.bus_id, Vendor::Nvidia), card, &mut found);
    }
    let lost = report.lost.into_iter().map(|bus_id| (GpuKey { bus_id, partition: None }, Watch::Lost));
    found.watches.extend(lost);

    // These files take the driver's locks, so they may hang as NVML does.
    let files: Vec<_> = unseen.iter().map(|id| root.join(format!("{PROC_GPUS}/{id}/information"))).collect();
    let read_all = move || files.iter().map(sysfs::text).collect::<Vec<_>>();
    let mut texts = within(PROC_TIMEOUT, "NVIDIA's driver", read_all).unwrap_or_default().into_iter();
    for bus_id in unseen {
        let mut gpu = bus.gpu_at(bus_id, Vendor::Nvidia);
        add_information(&mut gpu, &texts.next().flatten().unwrap_or_default());
        found.gpus.push(gpu);
    }
    Ok(found)
}

fn timeout() -> Result<Duration, DiscoveryError> {
    match env::var("GPUBROKER_NVML_TIMEOUT").unwrap_or_default().trim() {
        "" => Ok(DEFAULT_TIMEOUT),
        text => {
            let seconds = text.parse().map(Duration::from_secs);
            seconds.or(humantime::parse_duration(text)).map_err(|_| DiscoveryError::NvmlTimeout(text.into()))
        }
    }
}

/// A call that hangs in the kernel cannot be cancelled, so its thread is left behind.
fn within<T: Send + 'static>(
    limit: Duration,
    who: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    let worker =
        thread::Builder::new().name("nvidia-probe".into()).spawn(move || sender.send(work()).is_ok());
    let answer = worker.ok().and_then(|_| receiver.recv_timeout(limit).ok());
    if answer.is_none() {
        let limit = humantime::format_duration(limit);
        tracing::warn!(
            "{who} did not answer within {limit}; going on without it, so NVIDIA GPUs are unmonitored"
        );
    }
    answer
}

fn add_card(mut gpu: Gpu, card: nvml::Card, found: &mut Found) {
    card.identity.describe(&mut gpu);
    gpu.access = card.minor.map_or(GpuAccess::Assumed, device_file);
    let parent = Arc::new(card.identity.device);
    let Some(instances) = card.mig_instances else {
        found.wires.extend(card.wires);
        found.watches.insert(gpu.key, Watch::Nvml { device: Arc::clone(&parent), card: parent });
        return found.gpus.push(gpu);
    };
    if instances.is_empty() {
        let access = GpuAccess::Unusable("MIG is on, but it has no instances".into());
        return found.gpus.push(Gpu { access, ..gpu });
    }
    for (number, instance) in instances {
        let mut part = Gpu {
            key: GpuKey { partition: Some(number), ..gpu.key },
            kind: GpuKind::MigInstance { parent_uuid: gpu.uuid.clone().unwrap_or_default() },
            ..gpu.clone()
        };
        instance.describe(&mut part);
        found
            .watches
            .insert(part.key, Watch::Nvml { device: Arc::new(instance.device), card: Arc::clone(&parent) });
        found.gpus.push(part);
    }
}

/// Reads lines such as `Device Minor: 3`.
fn add_information(gpu: &mut Gpu, information: &str) {
    let field = |wanted| information.lines().find_map(|line| Some(line.strip_prefix(wanted)?.trim()));
    if let Some(model) = field("Model:").filter(|&model| model != "Unknown") {
        model.clone_into(&mut gpu.model);
    }
    gpu.uuid = field("GPU UUID:").map(str::to_owned);
    if field("GPU Excluded:") == Some("Yes") {
        gpu.access = GpuAccess::Unusable("NVIDIA's driver excludes it".into());
    } else if let Some(minor) = field("Device Minor:").and_then(|minor| minor.parse().ok()) {
        gpu.access = device_file(minor);
    }
}

fn device_file(minor: u32) -> GpuAccess {
    GpuAccess::DeviceFile(format!("nvidia{minor}"))
}
