//! A node that brokers take for a real one: a generated sysfs tree, and the tests' fake NVML.

use gpubroker_broker::discovery::{Source, discover};
use tempfile::TempDir;

use super::NODE;
use crate::{Result, bench::Bench, fake_nvml::FakeNvml, sysfs_tree::SysfsTree};

pub struct LiveNode {
    pub tree: SysfsTree,
    pub nvml: FakeNvml,
    _dir: TempDir,
}

impl LiveNode {
    pub fn new(bench: &Bench) -> Result<Self> {
        let inventory = discover(&Source { simulate: Some(NODE.to_owned()), ..Source::default() })?.inventory;
        let dir = bench.fresh_dir()?;
        Ok(Self {
            tree: SysfsTree::write(&dir.path().join("root"), &inventory),
            nvml: FakeNvml::new(&dir.path().join("nvml"), &inventory),
            _dir: dir,
        })
    }
}
