//! What the end-to-end tests share. Each test has a [`Host`] with a private broker of its own.

mod dvm;
#[path = "../../support/fake_nvml.rs"]
pub mod fake_nvml;
mod host;
mod job;
mod machine;
mod python;
mod seat;
pub mod seccomp;
#[path = "../../support/sysfs_tree.rs"]
pub mod sysfs_tree;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

pub use dvm::PRUN;
pub use host::Host;
pub use job::{Job, Outcome, is_running, kill};
pub use machine::{Machine, inventory};
pub use python::python_package;
pub use seat::{Seat, column};

/// Only a broken test waits this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(pause);
        // Many probes start processes, which over a long wait would take a core from the other tests.
        let longest = (start.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_millis(250));
        pause = (pause * 2).min(longest);
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A command that runs Cargo. With what Cargo tells a test about its package, `ring` would be built again.
pub fn builder(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let prefixes = ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"];
    for name in names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))) {
        command.env_remove(name);
    }
    command
}

/// Runs the tests that these arguments choose once more, with these variables.
#[track_caller]
pub fn other_tests_pass(arguments: &str, variables: &[(&str, &Path)]) {
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(arguments.split(' ')).envs(variables.iter().copied());
    let output = tests.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !report.contains(" 0 passed"), "{report}");
}

/// A folder of the unpacked tarball, if the tests are to run that instead of Cargo's build.
pub fn packaged(folder: &str) -> Option<PathBuf> {
    env::var_os("GPUBROKER_TEST_PREFIX").map(|prefix| Path::new(&prefix).join(folder))
}

/// Where `scripts/test` installed what does not come from the system's packages.
pub fn tools() -> PathBuf {
    env::var_os("GPUBROKER_TEST_TOOLS").expect("scripts/test sets it").into()
}

/// A captured node, such as `hwloc/aws-p4d.xml`.
pub fn capture(name: &str) -> String {
    format!("{}/{name}", env::var("GPUBROKER_TEST_TOPOLOGIES").expect("scripts/test sets it"))
}

/// The start of a command line for each real `mpirun`.
pub const OPEN_MPI_4: &str = "mpirun.openmpi --oversubscribe";
pub const OPEN_MPI_5: &str = "$GPUBROKER_TEST_TOOLS/openmpi5/bin/mpirun --oversubscribe";
pub const HYDRA: &str = "mpirun.mpich";

/// The start of a command line for a launch that needs no launcher. `options` are the shim's.
pub fn ranks(count: usize, options: &str) -> String {
    let shim = format!("gpubroker-shim --ranks {count} --local-rank-var TEST_RANK {options}");
    format!("seq 0 {} | xargs -P 0 -I % env TEST_RANK=% {shim}", count - 1)
}
