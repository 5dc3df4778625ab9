//! Compiles the fake NVML in the shape of a driver release.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

pub const LIBRARY: &str = "libnvidia-ml.so.1";
const SOURCE: &str = include_str!("fake_nvml.c");
const TYPES: &str = include_str!("fake_nvml_types.h");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It has no `_v3` process lists, and only the memory query that counts reserved memory as used.
    R470,
    /// Its `_v3` process lists have larger entries than the header says.
    R535_54,
    /// It has no `_v3` process lists.
    R535_98,
    Current,
}

impl Release {
    pub const ALL: [Self; 4] = [Self::R470, Self::R535_54, Self::R535_98, Self::Current];

    pub fn version(self) -> &'static str {
        match self {
            Self::R470 => "470.256.02",
            Self::R535_54 => "535.54.03",
            Self::R535_98 => "535.98",
            Self::Current => "580.95.05",
        }
    }

    /// Built once per version of the source. Tests may race: each renames a whole library into place.
    pub fn library(self) -> PathBuf {
        let (header, mut hasher) = (header(), DefaultHasher::new());
        (SOURCE, TYPES, &header).hash(&mut hasher);
        let folder =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fake-nvml-{:016x}", hasher.finish()));
        let library = folder.join(format!("libnvidia-ml.so.{}", self.version()));
        if !library.exists() {
            fs::create_dir_all(&folder).unwrap();
            let scratch = tempfile::tempdir_in(&folder).unwrap();
            fs::write(scratch.path().join("fake.c"), SOURCE).unwrap();
            fs::write(scratch.path().join("types.h"), TYPES).unwrap();
            let numbers = ["MAJOR", "MINOR"].iter().zip(self.version().split('.'));
            let status = Command::new("cc")
                .args([
                    "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror", "-o", "fake.so", "fake.c",
                ])
                .args(numbers.map(|(name, number)| format!("-D{name}={number}")))
                .args([format!("-DVERSION={:?}", self.version()), format!("-DHEADER={header:?}")])
                // With NVIDIA's header, a function that it does not declare is a mistake.
                .args(cfg!(have_tools).then_some("-Wmissing-prototypes"))
                .current_dir(&scratch)
                .status()
                .expect("cc is needed");
            assert!(status.success(), "the fake NVML does not compile");
            fs::rename(scratch.path().join("fake.so"), &library).unwrap();
        }
        library
    }
}

/// NVIDIA's own, if the test tools are installed.
fn header() -> PathBuf {
    if !cfg!(have_tools) {
        return "types.h".into();
    }
    let tools = PathBuf::from(env::var_os("GPUBROKER_TEST_TOOLS").expect("scripts/test sets it"));
    let python = fs::read_dir(tools.join("nvml/lib")).expect("scripts/install-tools makes it").next();
    python.unwrap().unwrap().path().join("site-packages/nvidia/cu13/include/nvml.h")
}
