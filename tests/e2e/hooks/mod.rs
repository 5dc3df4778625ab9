//! Seats without a wrapper on the command line.

mod allocation;
mod flux;
mod library;
mod openmpi;
mod replacing;
mod slurm;

use std::fs;

use crate::support::*;

/// The absolute path of a file in the repository.
fn file(path: &str) -> String {
    repository().join(path).display().to_string()
}

/// The start of a command line for an `mpirun` that has the hook.
fn hooked(mpirun: &str) -> String {
    format!(". {} && {mpirun}", file("deploy/hooks/openmpi.sh"))
}

fn gpus(seats: &[Seat]) -> Vec<&str> {
    column(seats, "GPUBROKER_LEASE_GPUS")
}

/// Whether the seats have this many GPUs each, and none in common.
fn are_disjoint(seats: &[Seat], counts: &[usize]) -> bool {
    let all: std::collections::BTreeSet<&str> =
        seats.iter().flat_map(|seat| seat.gpus().split(',')).collect();
    seats.iter().map(|seat| seat.gpus().split(',').count()).eq(counts.iter().copied())
        && all.len() == counts.iter().sum::<usize>()
        && !all.contains("unset")
}

fn read(host: &Host, name: &str) -> String {
    fs::read_to_string(host.path(name)).unwrap()
}
