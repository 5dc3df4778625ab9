//! The ledger checked against the drivers, through the fake NVML and a generated KFD tree.

mod calls;
mod changes;
mod compute_mode;
mod faults;
mod hangs;
mod memory;
mod outsiders;
mod platforms;

use gpubroker_broker::inventory::{ComputeMode, Inventory};
use gpubroker_proto::v1::GpuState;

use crate::support::{fake_nvml::*, *};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Returns the reason.
#[track_caller]
fn state_becomes(host: &Host, gpu: usize, state: GpuState) -> String {
    let mut status =
        host.status_when(&format!("GPU {gpu} to be {state:?}"), |status| status.gpus[gpu].state() == state);
    status.gpus.remove(gpu).reason
}

/// Whether a request with these options would have to wait.
#[track_caller]
fn must_wait(host: &Host, options: &str) -> bool {
    let outcome = host.run(&format!("gpubroker run {options} --timeout 0 true"));
    assert!(matches!(outcome.status.code(), Some(0 | 124)), "{outcome:#?}");
    !outcome.status.success()
}

/// The first GPUs of a node whose cards have 40 GiB each.
fn cards(count: usize) -> Inventory {
    let mut node = inventory("perlmutter");
    node.gpus.truncate(count);
    node.links.clear();
    node
}

/// A process of this name that has no lease.
fn program(host: &Host, name: &str) -> Job {
    let job = host.start(&format!("cp $(command -v sleep) '{name}'; exec './{name}' 600"));
    let has_started = || host.run(&format!("readlink /proc/{}/exe", job.pid())).stdout.trim().ends_with(name);
    wait_for(name, || has_started().then_some(()));
    job
}
