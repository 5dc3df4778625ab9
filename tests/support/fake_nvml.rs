//! A fake NVML that a test steers while a broker runs. It needs `sysfs_tree` as a sibling module.
//!
//! `gpu` is always a node index in the inventory that the fake was made from.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use gpubroker_broker::inventory::{Gpu, GpuIndex, GpuKey, GpuKind, Inventory, Vendor};

use super::sysfs_tree::nvidia_minor;

const SOURCE: &str = include_str!("fake_nvml.c");

pub struct FakeNvml {
    dir: PathBuf,
    /// By node index: the card's number, and the folder of the GPU or MIG instance.
    gpus: BTreeMap<u16, (usize, PathBuf)>,
    xids_raised: AtomicU32,
}

impl FakeNvml {
    /// Shows the inventory's NVIDIA GPUs, with their MIG instances and NVLinks.
    pub fn new(dir: &Path, inventory: &Inventory) -> Self {
        let mut fake = Self { dir: dir.to_owned(), gpus: BTreeMap::new(), xids_raised: AtomicU32::new(0) };
        for folder in ["cards", "xids"] {
            fs::create_dir_all(dir.join(folder)).unwrap();
        }
        let mut cards = BTreeMap::new();
        for (index, gpu) in inventory.indexed_gpus().filter(|(_, gpu)| gpu.vendor == Vendor::Nvidia) {
            let next = cards.len();
            let number = *cards.entry(gpu.key.bus_id).or_insert(next);
            let mut folder = dir.join(format!("cards/{number}"));
            put(&folder.join("bus_id"), gpu.key.bus_id);
            put(&folder.join("minor"), nvidia_minor(inventory, gpu));
            if let GpuKind::MigInstance { parent_uuid } = &gpu.kind {
                put(&folder.join("mig"), "");
                put(&folder.join("uuid"), parent_uuid);
                folder.push(gpu.key.partition.unwrap().to_string());
            }
            put(&folder.join("name"), &gpu.model);
            gpu.uuid.iter().for_each(|uuid| put(&folder.join("uuid"), uuid));
            gpu.memory_bytes.iter().for_each(|bytes| put(&folder.join("memory"), bytes));
            fake.gpus.insert(index.0, (number, folder));
            fake.set_nvlinks(index.0, &nvlinks(inventory, index));
        }
        fake
    }

    /// The variables that make a child process load the fake.
    pub fn env(&self) -> [(&'static str, PathBuf); 2] {
        Self::env_for(&self.dir)
    }

    /// Until `new` fills `dir`, the fake says that no driver is loaded. That hides a real NVML.
    pub fn env_for(dir: &Path) -> [(&'static str, PathBuf); 2] {
        static LIBRARY_DIR: OnceLock<PathBuf> = OnceLock::new();
        [("LD_LIBRARY_PATH", LIBRARY_DIR.get_or_init(build).clone()), ("FAKE_NVML_DIR", dir.to_owned())]
    }

    pub fn set_processes(&self, gpu: u16, pids: &[u32]) {
        self.set_pids(gpu, "compute", pids);
    }

    pub fn set_graphics_processes(&self, gpu: u16, pids: &[u32]) {
        self.set_pids(gpu, "graphics", pids);
    }

    pub fn set_mps_clients(&self, gpu: u16, pids: &[u32]) {
        self.set_pids(gpu, "mps", pids);
    }

    pub fn set_memory_used(&self, gpu: u16, bytes: u64) {
        put(&self.gpus[&gpu].1.join("memory_used"), bytes);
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

    /// Its handle is refused, as in a device cgroup.
    pub fn set_denied(&self, gpu: u16, denied: bool) {
        flag(&self.card(gpu).join("denied"), denied);
    }

    pub fn refuse_events(&self, gpu: u16) {
        flag(&self.card(gpu).join("refuses_events"), true);
    }

    pub fn refuse_pci_info(&self, gpu: u16) {
        put(&self.card(gpu).join("no_pci_info"), "");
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

    /// It is delivered once, and unlike a real one it waits for a listener.
    pub fn raise_xid(&self, gpu: u16, xid: u64) {
        let serial = self.xids_raised.fetch_add(1, Ordering::Relaxed);
        put(&self.dir.join(format!("xids/{serial:08}-{}-{xid}", self.gpus[&gpu].0)), "");
    }

    fn card(&self, gpu: u16) -> PathBuf {
        self.dir.join(format!("cards/{}", self.gpus[&gpu].0))
    }

    fn set_pids(&self, gpu: u16, kind: &str, pids: &[u32]) {
        put(&self.gpus[&gpu].1.join(kind), pids.iter().map(|pid| format!("{pid}\n")).collect::<String>());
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

/// Once per version of the source. Test processes may race: each renames a whole library into place.
fn build() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    SOURCE.hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fake-nvml-{:016x}", hasher.finish()));
    let library = folder.join("libnvidia-ml.so.1");
    if !library.exists() {
        fs::create_dir_all(&folder).unwrap();
        let scratch = tempfile::tempdir_in(&folder).unwrap();
        fs::write(scratch.path().join("fake.c"), SOURCE).unwrap();
        let arguments = ["-shared", "-fPIC", "-Wall", "-Wextra", "-o", "fake.so", "fake.c"];
        let status = Command::new("cc").args(arguments).current_dir(&scratch).status().expect("cc is needed");
        assert!(status.success(), "the fake NVML does not compile");
        fs::rename(scratch.path().join("fake.so"), &library).unwrap();
    }
    folder
}
