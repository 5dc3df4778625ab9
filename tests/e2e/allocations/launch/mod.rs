//! `gpubroker launch`, with the real launchers.

mod brokers;
mod launchers;
mod passing_through;
mod reporting;
mod slurm;

use super::{Cluster, MPICH};
use crate::support::*;

/// Prints where each rank is, and on which GPU.
const WHERE: &str = "sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES $FROM_THE_SCRIPT'";
/// Fails while anything of ours runs on the nodes, or a directory with credentials is left.
const NOTHING_IS_LEFT: &str =
    "! grep -qs '(gpubroker) [^Z]' /proc/[0-9]*/stat && [ -z \"$(ls -A .gpubroker)\" ]";

impl Cluster {
    /// Runs a job script on the first node. `launch` in it has the options for two nodes and Hydra.
    fn script(&self, name: &str, lines: &str) -> Job {
        self.write("hosts", "node1 slots=1\r\nnode2 slots=1\r\n");
        let options = format!("GPUBROKER_HOSTFILE=hosts GPUBROKER_LAUNCHER=\"{MPICH}\"");
        self.write(name, &format!("#!/bin/bash\nset -e\nexport {options}\n{lines}\n"));
        self.on(1, &format!("./{name}"))
    }

    #[track_caller]
    fn is_left_clean(&self) {
        wait_for("the brokers' end", || self.on(1, NOTHING_IS_LEFT).finish().status.success().then_some(()));
        assert_eq!(self.overlaps(), "");
    }
}

/// The number of ranks on each host, the most first, after checking that no two have one GPU.
#[track_caller]
fn layout(printed: &str) -> Vec<usize> {
    let mut lines: Vec<Vec<&str>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    lines.sort();
    assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "{printed}");
    let mut counts: Vec<usize> = lines.chunk_by(|a, b| a[0] == b[0]).map(<[_]>::len).collect();
    counts.sort_by(|a, b| b.cmp(a));
    counts
}
