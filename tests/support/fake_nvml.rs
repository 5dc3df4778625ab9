//! A fake NVML that a test steers while a broker runs. It needs `sysfs_tree` as a sibling module.
//!
//! `gpu` is always a node index in the inventory that the fake was made from.

#![allow(dead_code, reason = "each test binary uses a part")]

#[path = "fake_nvml_build.rs"]
mod build;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

pub use build::Release;
use gpubroker_broker::inventory::{ComputeMode, Gpu, GpuIndex, GpuKey, GpuKind, Inventory, Vendor};

use super::sysfs_tree::nvidia_minor;

/// About what a CUDA context takes.
pub const PROCESS_BYTES: u64 = 300 << 20;
/// What NVML gives for a process's memory when it does not know.
pub const UNKNOWN_BYTES: u64 = u64::MAX;

pub struct FakeNvml {
    dir: PathBuf,
    /// By node index: the card's number, and the MIG slot.
    gpus: BTreeMap<u16, (usize, Option<u8>)>,
    serial: AtomicU32,
}

/// One call of the library. Waits for events are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// NVML's index, which is the node's where all GPUs are NVIDIA's and whole. None for a call such as `nvmlInit_v2`.
    pub card: Option<u16>,
    pub name: String,
}

impl FakeNvml {
    /// Shows the inventory's NVIDIA GPUs, with their MIG instances and NVLinks.
    pub fn new(dir: &Path, inventory: &Inventory) -> Self {
        let mut fake = Self { dir: dir.to_owned(), gpus: BTreeMap::new(), serial: AtomicU32::new(0) };
        for folder in ["cards", "xids"] {
            fs::create_dir_all(dir.join(folder)).unwrap();
        }
        put(&dir.join("device"), "");
        fake.set_layout(inventory);
        fake
    }

    /// The variables that make a child process load the fake.
    pub fn env(&self) -> [(&'static str, PathBuf); 2] {
        Self::env_for(&self.dir)
    }

    /// Until `new` fills `dir`, the fake says that no driver is loaded. That hides a real NVML.
    pub fn env_for(dir: &Path) -> [(&'static str, PathBuf); 2] {
        if !dir.join("lib").exists() {
            install(dir, Release::Current);
        }
        [("LD_LIBRARY_PATH", dir.join("lib")), ("FAKE_NVML_DIR", dir.to_owned())]
    }

    /// A process that has the library loaded keeps the old one.
    pub fn set_driver(&self, release: Release) {
        install(&self.dir, release);
    }

    /// From now on NVML does not start.
    pub fn unload_driver(&self) {
        fs::remove_dir_all(self.dir.join("cards")).unwrap();
    }

    /// Whether some process has initialised NVML and not shut it down, which would block a reset.
    pub fn is_held_open(&self) -> bool {
        let device = File::open(self.dir.join("device")).unwrap();
        device.try_lock().map(|()| device.unlock().unwrap()).is_err()
    }

    /// Shows the same cards with other MIG instances. Handles of the old instances go stale, and `gpu`
    /// is from now on an index in this inventory.
    pub fn set_layout(&mut self, inventory: &Inventory) {
        let layout = self.serial.fetch_add(1, Ordering::Relaxed);
        for (gpu, (_, slot)) in &self.gpus {
            put(&self.card(*gpu).join("layout"), layout);
            slot.iter().for_each(|_| fs::remove_dir_all(self.folder(*gpu)).unwrap());
        }
        self.gpus.clear();
        let mut cards = BTreeMap::new();
        for (index, gpu) in inventory.indexed_gpus().filter(|(_, gpu)| gpu.vendor == Vendor::Nvidia) {
            let next = cards.len();
            self.gpus.insert(index.0, (*cards.entry(gpu.key.bus_id).or_insert(next), gpu.key.partition));
            let (card, folder) = (self.card(index.0), self.folder(index.0));
            put(&card.join("bus_id"), gpu.key.bus_id);
            put(&card.join("minor"), nvidia_minor(inventory, gpu));
            if let GpuKind::MigInstance { parent_uuid } = &gpu.kind {
                put(&card.join("uuid"), parent_uuid);
            }
            put(&folder.join("name"), &gpu.model);
            gpu.memory_bytes.iter().for_each(|bytes| put(&folder.join("memory"), bytes));
            gpu.uuid.iter().for_each(|uuid| put(&folder.join("uuid"), uuid));
            self.set_compute_mode(index.0, gpu.compute_mode);
            self.set_display(index.0, gpu.drives_display);
            self.set_nvlinks(index.0, &nvlinks(inventory, index));
        }
        // Last, so that a card is never seen with only some of its instances.
        self.gpus.iter().for_each(|(gpu, (_, slot))| flag(&self.card(*gpu).join("mig"), slot.is_some()));
    }

    /// Replaces the GPU's processes by these, which compute.
    pub fn set_processes(&self, gpu: u16, pids: &[u32]) {
        let lines: String = pids.iter().map(|pid| format!("{pid} {PROCESS_BYTES} C\n")).collect();
        put(&self.folder(gpu).join("processes"), lines);
    }

    /// The file that a process can add itself to, as `PID BYTES C`.
    pub fn process_list(&self, gpu: u16) -> PathBuf {
        self.folder(gpu).join("processes")
    }

    /// `contexts` has some of the letters C (computes), G (draws) and M (an MPS client).
    pub fn add_process(&self, gpu: u16, pid: u32, contexts: &str, bytes: u64) {
        let file = self.folder(gpu).join("processes");
        put(&file, fs::read_to_string(&file).unwrap_or_default() + &format!("{pid} {bytes} {contexts}\n"));
    }

    /// What is in use beyond the listed processes' memory, as by another container.
    pub fn set_memory_used(&self, gpu: u16, bytes: u64) {
        put(&self.folder(gpu).join("memory_used"), bytes);
    }

    pub fn set_compute_mode(&self, gpu: u16, mode: ComputeMode) {
        let number = match mode {
            ComputeMode::Shared => 0,
            ComputeMode::Prohibited => 2,
            ComputeMode::Exclusive => 3,
        };
        put(&self.folder(gpu).join("compute_mode"), number);
    }

    pub fn set_display(&self, gpu: u16, active: bool) {
        flag(&self.card(gpu).join("display"), active);
    }

    /// As on Grace, where the kernel keeps its page cache in the GPU's memory.
    pub fn make_memory_a_numa_node(&self, gpu: u16) {
        flag(&self.card(gpu).join("numa_node"), true);
    }

    pub fn set_utilization(&self, gpu: u16, percent: u32) {
        put(&self.card(gpu).join("utilization"), percent);
    }

    pub fn set_lost(&self, gpu: u16, lost: bool) {
        flag(&self.card(gpu).join("lost"), lost);
    }

    /// Every call on the GPU fails with an unknown error.
    pub fn set_failing(&self, gpu: u16, failing: bool) {
        flag(&self.card(gpu).join("failing"), failing);
    }

    /// Every call on the GPU blocks until this is undone.
    pub fn set_hung(&self, gpu: u16, hung: bool) {
        flag(&self.card(gpu).join("hung"), hung);
    }

    pub fn set_init_hung(&self, hung: bool) {
        flag(&self.dir.join("hung"), hung);
    }

    /// From now on every call takes this long.
    pub fn set_delay(&self, delay: Duration) {
        put(&self.dir.join("delay"), delay.as_micros());
    }

    /// Whether a process's delayed calls take turns, as behind one lock in the driver. Otherwise they overlap.
    pub fn set_serialised(&self, serialised: bool) {
        flag(&self.dir.join("serialised"), serialised);
    }

    /// Starts the log of calls afresh. Processes of other users are not logged.
    pub fn log_calls(&self) {
        put(&self.dir.join("calls"), "");
    }

    /// The calls that have begun since [`Self::log_calls`], in that order.
    pub fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.dir.join("calls")).expect("log_calls comes first");
        let call = |(card, name): (&str, &str)| Call { card: card.parse().ok(), name: name.to_owned() };
        log.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n')?.split_once(' '))
            .map(call)
            .collect()
    }

    /// Its handle is refused, as in a device cgroup.
    pub fn set_denied(&self, gpu: u16, denied: bool) {
        flag(&self.card(gpu).join("denied"), denied);
    }

    /// The card answers "Not Supported" to this function.
    pub fn refuse(&self, gpu: u16, function: &str) {
        flag(&self.card(gpu).join(function), true);
    }

    pub fn refuse_process_lists(&self, gpu: u16) {
        self.refuse(gpu, "no_process_lists");
    }

    /// A Jetson's NVML knows little more than a name, and a UUID that lacks the usual prefix.
    pub fn make_jetson(&self, gpu: u16) {
        let (card, unknown) = (
            self.card(gpu),
            ["HandleByPciBusId_v2", "PciInfo_v3", "MinorNumber", "MigMode", "UtilizationRates"],
        );
        unknown.iter().for_each(|query| self.refuse(gpu, &format!("nvmlDeviceGet{query}")));
        self.refuse(gpu, "nvmlDeviceRegisterEvents");
        self.refuse_process_lists(gpu);
        flag(&card.join("memory"), false);
        put(&card.join("name"), "Orin (nvgpu)");
        put(&card.join("uuid"), fs::read_to_string(card.join("uuid")).unwrap().trim_start_matches("GPU-"));
    }

    /// MIG mode with no instances. For instances, see [`split_into_mig`].
    pub fn enable_mig(&self, gpu: u16) {
        flag(&self.card(gpu).join("mig"), true);
    }

    /// Each link's far end: a bus id, or `switch`.
    pub fn set_nvlinks(&self, gpu: u16, ends: &[String]) {
        for link in 0..36 {
            let file = self.card(gpu).join(format!("link{link}"));
            ends.get(link).map_or_else(|| flag(&file, false), |end| put(&file, end));
        }
    }

    /// It names the MIG instance, if `gpu` is one. It is delivered once, and unlike a real one it
    /// waits for a listener.
    pub fn raise_xid(&self, gpu: u16, xid: u64) {
        self.raise(gpu, self.gpus[&gpu].1, xid);
    }

    /// It names no MIG instance.
    pub fn raise_xid_on_card(&self, gpu: u16, xid: u64) {
        self.raise(gpu, None, xid);
    }

    fn raise(&self, gpu: u16, slot: Option<u8>, xid: u64) {
        let (serial, slot) = (self.serial.fetch_add(1, Ordering::Relaxed), slot.map_or(0, |slot| slot + 1));
        put(&self.dir.join(format!("xids/{serial:08}-{}-{slot}-{xid}", self.gpus[&gpu].0)), "");
    }

    fn card(&self, gpu: u16) -> PathBuf {
        self.dir.join(format!("cards/{}", self.gpus[&gpu].0))
    }

    fn folder(&self, gpu: u16) -> PathBuf {
        self.card(gpu).join(self.gpus[&gpu].1.map(|slot| slot.to_string()).unwrap_or_default())
    }
}

/// Replaces a GPU by MIG instances in these slots, so later GPUs move up. The node's links go.
pub fn split_into_mig(inventory: &mut Inventory, gpu: u16, slots: &[u8]) {
    let parent = inventory.gpu(GpuIndex(gpu)).clone();
    let parent_uuid = parent.uuid.clone().unwrap();
    let instances = slots.iter().map(|&slot| Gpu {
        key: GpuKey { partition: Some(slot), ..parent.key },
        kind: GpuKind::MigInstance { parent_uuid: parent_uuid.clone() },
        model: format!("{} MIG 1g", parent.model),
        uuid: Some(format!("MIG-{slot:02x}{}", &parent_uuid[4..10]) + &parent_uuid[12..]),
        memory_bytes: parent.memory_bytes.map(|bytes| bytes / 8),
        ..parent.clone()
    });
    inventory.gpus.splice(usize::from(gpu)..=usize::from(gpu), instances);
    inventory.links.clear();
}

/// More than four GPUs that are all alike linked can only be on NVSwitch.
fn nvlinks(inventory: &Inventory, gpu: GpuIndex) -> Vec<String> {
    let (links, count) = (&inventory.links, inventory.gpus.len());
    // A strength is a number of links, or else a bandwidth in MB/s.
    let lanes = |strength: u32| (if strength < 1000 { strength } else { strength.div_ceil(25_000) }) as usize;
    let are_alike = links.windows(2).all(|pair| pair[0].strength == pair[1].strength);
    if count > 4 && are_alike && links.len() == count * (count - 1) / 2 {
        return vec!["switch".into(); lanes(links[0].strength)];
    }
    let own = links.iter().filter(|link| link.ends.0 == gpu || link.ends.1 == gpu);
    own.flat_map(|link| {
        let peer = if link.ends.0 == gpu { link.ends.1 } else { link.ends.0 };
        vec![inventory.gpu(peer).key.bus_id.to_string(); lanes(link.strength)]
    })
    .collect()
}

/// By rename, so that the library never reads half a file.
fn put(path: &Path, contents: impl ToString) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let draft = tempfile::NamedTempFile::new_in(folder).unwrap().into_temp_path();
    fs::write(&draft, contents.to_string()).unwrap();
    fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    draft.persist(path).unwrap();
}

fn flag(path: &Path, on: bool) {
    if on {
        put(path, "");
    } else if path.exists() {
        fs::remove_file(path).unwrap();
    }
}

fn install(dir: &Path, release: Release) {
    let (folder, draft) = (dir.join("lib"), dir.join("lib/draft"));
    fs::create_dir_all(&folder).unwrap();
    symlink(release.library(), &draft).unwrap();
    fs::rename(draft, folder.join(build::LIBRARY)).unwrap();
}
