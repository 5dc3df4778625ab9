//! Which GPUs, cores and NICs a rank gets, and how it is told.

mod all_gpus;
mod binding;
mod cores;
mod frameworks;
mod gpu_direct;
mod models;
mod nics;
mod notices;
mod queries;
mod sharing;
mod steering;
pub mod vendors;
mod visibility;

use crate::support::{Host, ranks};

/// Like `ranks`, but rank 0 has options of its own, as in `mpirun -n 1 A : -n 7 B`.
fn first_rank_apart(host: &Host, first: &str, count: usize, others: &str) -> String {
    let script = format!(
        "#!/bin/sh\n[ $TEST_RANK = 0 ] && exec gpubroker-shim {first} \"$@\"\nexec gpubroker-shim {others} \"$@\"\n"
    );
    host.write("by-rank", &script);
    ranks(count, "").replace("gpubroker-shim", "./by-rank")
}
