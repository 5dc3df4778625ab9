//! Ways to run discovery, and to read its result.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpubroker_broker::{
    discovery::{Discovered, DiscoveryError, Source, discover},
    inventory::{Gpu, Inventory, Nic},
    placement::preferred_nics,
};

use crate::{fake_nvml::FakeNvml, sysfs_tree::SysfsTree};

const SCRATCH: &str = "DISCOVERY_TEST_SCRATCH";

pub fn try_simulate(node: impl AsRef<Path>, topology: Option<&Path>) -> Result<Inventory, DiscoveryError> {
    let simulate = Some(node.as_ref().to_str().unwrap().to_owned());
    let source = Source { simulate, topology: topology.map(Path::to_owned), sysfs_root: None };
    discover(&source).map(|found| found.inventory)
}

pub fn simulate(node: impl AsRef<Path>) -> Inventory {
    try_simulate(node, None).unwrap()
}

pub fn file_with(contents: impl AsRef<[u8]>) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&path, contents).unwrap();
    path
}

pub fn live(root: &Path) -> Discovered {
    discover(&Source { sysfs_root: Some(root.to_owned()), ..Source::default() }).unwrap()
}

pub fn capture(name: &str) -> PathBuf {
    Path::new(&env::var_os("GPUBROKER_TEST_TOPOLOGIES").unwrap()).join(name)
}

pub fn captures(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(capture(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

/// Runs the calling test again in a process whose NVML is the fake, and hands it a scratch folder.
pub fn with_fake_nvml(test: impl FnOnce(&Path)) {
    with_nvml_timeout("", test);
}

pub fn with_nvml_timeout<Test: FnOnce(&Path)>(timeout: &str, test: Test) {
    if let Some(scratch) = env::var_os(SCRATCH) {
        return test(Path::new(&scratch));
    }
    // A closure's type is named after the function that holds it.
    let path = std::any::type_name::<Test>().trim_end_matches("::{{closure}}");
    let scratch = tempfile::tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args([path.split_once("::").unwrap().1, "--exact", "--include-ignored"])
        .envs(FakeNvml::env_for(&scratch.path().join("nvml")))
        .env(SCRATCH, scratch.path())
        .env("GPUBROKER_NVML_TIMEOUT", timeout)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// A live node with both sysfs and NVML.
pub fn stage(scratch: &Path, inventory: &Inventory) -> (SysfsTree, FakeNvml) {
    (SysfsTree::write(&scratch.join("root"), inventory), FakeNvml::new(&scratch.join("nvml"), inventory))
}

pub fn nearest_nics<'a>(inventory: &'a Inventory, gpu: &Gpu) -> Vec<&'a Nic> {
    let distance = |nic: &Nic| inventory.distance(&gpu.locality, &nic.locality);
    let up = inventory.indexed_nics().filter(|(_, nic)| nic.is_up()).map(|(index, _)| index);
    let usable = preferred_nics(inventory, up).into_iter().map(|nic| inventory.nic(nic));
    let least = usable.clone().map(distance).min();
    usable.filter(|nic| Some(distance(nic)) == least).collect()
}

pub fn nic_names(inventory: &Inventory) -> Vec<&str> {
    inventory.nics.iter().map(|nic| nic.name.as_str()).collect()
}

pub fn links(inventory: &Inventory) -> Vec<(u16, u16, u32)> {
    inventory.links.iter().map(|link| (link.ends.0.0, link.ends.1.0, link.strength)).collect()
}

/// The buses of the GPUs, in the order in which their runtime counts them.
pub fn runtime_buses(inventory: &Inventory) -> Vec<u8> {
    let mut gpus: Vec<&Gpu> = inventory.gpus.iter().collect();
    gpus.sort_by_key(|gpu| gpu.runtime_order);
    gpus.iter().map(|gpu| gpu.key.bus_id.bus).collect()
}

pub fn each<T>(inventory: &Inventory, property: impl Fn(&Gpu) -> T) -> Vec<T> {
    inventory.gpus.iter().map(property).collect()
}
