//! Allocations of several nodes. Each node is a set of namespaces with four simulated GPUs.

mod client;
mod credentials;
mod failures;
mod launch;
mod ordering;
mod python;
mod queue;
mod report;

use std::ops::Deref;

use gpubroker_proto::v1::{self, node_status::Outcome};

use crate::support::*;

const OPEN_MPI: &str = "TMPDIR=$(mktemp -d) mpirun.openmpi --oversubscribe --mca plm_rsh_agent on-node --mca oob_tcp_if_include eth0 \
                        --mca btl tcp,self --mca btl_tcp_if_include eth0 --mca rtc ^hwloc";
const MPICH: &str = "mpirun.mpich -iface eth0 -launcher ssh -launcher-exec $(command -v on-node)";

pub struct Cluster {
    /// Every process on the nodes ends with it.
    _nodes: Job,
    pub host: Host,
}

impl Cluster {
    pub fn without_brokers(nodes: usize) -> Self {
        let mut host = Host::simulating("perlmutter");
        let keeper = host.start(&format!("with-nodes {nodes}"));
        keeper.says("ready");
        host.set("TEST_NODES_PID", keeper.pid().to_string());
        Self { _nodes: keeper, host }
    }

    /// `node1` is the sequencer.
    fn new(nodes: usize) -> Self {
        let cluster = Self::without_brokers(nodes);
        for node in 1..=nodes {
            cluster.on(node, "gpubroker serve --detach --allocation shared").finish().ok();
        }
        cluster.on(1, &format!("gpubroker wait --allocation shared --nodes {nodes}")).finish().ok();
        cluster
    }

    pub fn on(&self, node: usize, line: &str) -> Job {
        self.start(&format!("on-node node{node} '{}'", line.replace('\'', "'\\''")))
    }

    /// Three ranks on each of two nodes, started from the first.
    fn launch(&self, mpirun: &str, [first, second]: [usize; 2], command: &str) -> Job {
        let hosts = if mpirun == MPICH { "-hosts" } else { "-H" };
        self.on(first, &format!("{mpirun} {hosts} node{first}:3,node{second}:3 -n 6 {command}"))
    }

    #[track_caller]
    fn node_when(&self, node: usize, what: &str, is_reached: impl Fn(&v1::Status) -> bool) -> v1::Status {
        let status = || {
            gpubroker_broker::view::json::from_line(
                self.on(node, "gpubroker status --json").finish().ok().as_bytes(),
            )
        };
        wait_for(&format!("{what} on node{node}"), || status().filter(&is_reached))
    }

    #[track_caller]
    fn all_become_idle(&self) {
        let is_idle = |node: &v1::NodeStatus| matches!(&node.outcome, Some(Outcome::Status(status)) if status.leases.is_empty() && status.waiter_count == 0);
        wait_for("idle nodes", || {
            let printed = self.on(1, "gpubroker status --all-nodes --json").finish();
            let all: v1::AllocationStatus = gpubroker_broker::view::json::from_line(printed.ok().as_bytes())?;
            all.nodes.iter().all(is_idle).then_some(())
        });
        assert_eq!(self.overlaps(), "");
    }
}

impl Deref for Cluster {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
