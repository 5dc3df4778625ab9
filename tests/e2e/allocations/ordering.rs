//! Launches that span nodes run one after the other.

use super::*;

/// `arrive ROUND INDEX COUNT CMD…` lets launches reach node1's broker in the order of their indices,
/// and node2's in the opposite order. Each waits until the ranks of the one before have been seen.
const ARRIVE: &str = r#"#!/bin/bash
round=$1 index=$2 count=$3
if [ "$HOSTNAME" = node1 ]; then before=$((index - 1)); else before=$((index + 1)); fi
if ((before >= 0 && before < count)); then flock --shared "gates/$round-$HOSTNAME-$index" true; fi
exec gpubroker-shim --name "launch-$index" occupy "${@:4}"
"#;

fn contend(cluster: &Cluster, mpirun: &str, round: usize, count: usize, command: &str) {
    let gates =
        |node| Vec::from_iter((0..count).map(|index| cluster.gate(&format!("{round}-node{node}-{index}"))));
    let (mut on_first, mut on_second) = (gates(1), gates(2));
    on_first.reverse();
    let launches: Vec<Job> = (0..count)
        .map(|index| cluster.launch(mpirun, [1, 2], &format!("./arrive {round} {index} {count} {command}")))
        .collect();
    // Until the orders cross, each node has parts that the other lacks, and holds them back.
    for arrived in 1..=count / 2 {
        drop((on_first.pop(), on_second.pop()));
        for node in [1, 2] {
            cluster.node_when(node, "the next part", |status| {
                status.waiters.iter().filter(|waiter| waiter.position > 0).count() == arrived
            });
        }
    }
    while !on_first.is_empty() {
        drop((on_first.pop(), on_second.pop()));
    }
    launches.into_iter().for_each(|launch| assert_eq!(launch.finish().ok(), "6 ranks met"));
}

fn launches_in_opposite_orders_all_finish(mpirun: &str, mpicc: &str) {
    let mut cluster = Cluster::new(2);
    // Otherwise MPICH's ranks spin while they set up shared memory, and every rank probes the hardware.
    cluster.host.set("MPIR_CVAR_NOLOCAL", "1");
    cluster.host.set("HWLOC_COMPONENTS", "-x86,-linuxio");
    cluster.write("arrive", ARRIVE);
    cluster.run(&format!("{mpicc} {}/tests/support/barrier.c -o barrier", repository().display())).ok();
    for (round, count) in std::iter::repeat_n(2, 20).chain(std::iter::repeat_n(10, 20)).enumerate() {
        contend(&cluster, mpirun, round, count, "./barrier");
    }
    cluster.all_become_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn open_mpi_launches_that_arrive_in_opposite_orders_all_finish() {
    launches_in_opposite_orders_all_finish(OPEN_MPI, "mpicc.openmpi");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn hydra_launches_that_arrive_in_opposite_orders_all_finish() {
    launches_in_opposite_orders_all_finish(MPICH, "mpicc.mpich");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn launches_on_disjoint_nodes_run_at_the_same_time() {
    let cluster = Cluster::new(4);
    let gate = cluster.gate("rank");
    let launches = [(OPEN_MPI, [1, 2]), (MPICH, [3, 4])]
        .map(|(mpirun, nodes)| cluster.launch(mpirun, nodes, "gpubroker-shim occupy hold rank"));
    cluster.seats("rank", 12);
    drop(gate);
    launches.into_iter().for_each(|launch| _ = launch.finish().ok());
    cluster.all_become_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn a_launch_starts_nowhere_until_it_fits_everywhere() {
    let cluster = Cluster::new(2);
    let gate = cluster.gate("local");
    let _local = cluster.on(2, "gpubroker run --gpus 2 hold local");
    cluster.seat("local");
    let launch = cluster.launch(MPICH, [1, 2], "gpubroker-shim hold rank");
    cluster.node_when(1, "a part that fits", |status| {
        status.waiters.iter().any(|waiter| waiter.reason.contains("does not fit yet on another node"))
    });
    assert_eq!(cluster.on(1, "gpubroker run --timeout 0 printenv GPUBROKER_LEASE_GPUS").finish().ok(), "3");
    assert!(cluster.seats_so_far("rank").is_empty());
    drop(gate);
    launch.finish().ok();
    cluster.seats("rank", 6);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn one_line_starts_a_broker_on_every_node_and_wait_knows_how_many() {
    for mpirun in [format!("{OPEN_MPI} -H"), format!("{MPICH} -hosts")] {
        let cluster = Cluster::without_brokers(3);
        let brokers =
            cluster.on(1, &format!("{mpirun} node1,node2,node3 -n 3 gpubroker serve --allocation shared"));
        let table =
            cluster.on(1, "gpubroker wait --allocation shared && gpubroker status --all-nodes").finish();
        assert_eq!(table.ok().matches("4 of 4 GPUs free").count(), 3, "{table:?}");
        cluster
            .on(1, "gpubroker wait --allocation shared --nodes 4 --timeout 0")
            .finish()
            .fails(124, &["3 of 4 nodes are ready"]);
        assert_eq!(cluster.on(2, "gpubroker stop --all-nodes").finish().ok(), "stopped 3 brokers");
        brokers.finish().ok();
    }
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn the_slurm_recipe_starts_a_broker_that_steps_then_use() {
    let host = Host::simulating("perlmutter");
    host.write(
        "job",
        "export GPUBROKER_ALLOCATION=$PWD/gpubroker-$SLURM_JOB_ID
         srun --overlap --kill-on-bad-exit=0 -n \"$SLURM_JOB_NUM_NODES\" --ntasks-per-node=1 gpubroker serve --allocation \"$GPUBROKER_ALLOCATION\" &
         gpubroker wait
         srun --overlap --ntasks-per-node=4 gpubroker-shim hold rank
         gpubroker stop --all-nodes
         wait $!",
    );
    host.run("unshare --uts sh -c \"hostname localhost; with-slurm 4 'salloc -N 1 -n 4 --exclusive --gres=gpu:4 bash -e job'\"").ok();
    assert_eq!(column(&host.seats("rank", 4), "CUDA_VISIBLE_DEVICES"), ["0", "1", "2", "3"]);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn a_part_that_fits_keeps_its_gpus_from_older_waiters_and_lets_later_launches_use_the_rest() {
    let cluster = Cluster::new(3);
    let (first_gate, second_gate) = (cluster.gate("first"), cluster.gate("second"));
    let _holders = [
        cluster.on(1, "gpubroker run --gpus 2 hold first"),
        cluster.on(2, "gpubroker run --gpus 4 hold second"),
    ];
    cluster.seat("first");
    cluster.seat("second");
    let older = cluster.on(1, "gpubroker run --gpus 4 sh -c 'ls seats/rank | wc -l'");
    cluster.node_when(1, "a waiter", |status| status.waiter_count == 1);
    let launch = cluster.on(1, &format!("{MPICH} -hosts node1,node2 -n 2 gpubroker-shim hold rank"));
    cluster.node_when(1, "a part that fits", |status| {
        status.waiters.iter().any(|waiter| waiter.reason.contains("does not fit yet"))
    });

    cluster.on(1, &format!("{MPICH} -hosts node1,node3 -n 2 gpubroker-shim true")).finish().ok();
    drop(first_gate);
    cluster.node_when(1, "no lease", |status| status.leases.is_empty() && status.waiter_count == 2);
    drop(second_gate);
    launch.finish().ok();
    assert_ne!(older.finish().ok(), "0");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn open_mpi_5_is_ordered_and_so_is_a_launch_that_is_told_its_world_size() {
    let open_mpi_5 =
        format!("{OPEN_MPI_5} --prtemca plm_ssh_agent on-node -H node1:3,node2:3 -N 3 gpubroker-shim true");
    let without_size =
        format!("{MPICH} -pmi-port -hosts node1:3,node2:3 -n 6 gpubroker-shim --world-size 6 true");
    for line in [open_mpi_5, without_size] {
        let cluster = Cluster::new(2);
        let (gate, _local) = (cluster.gate("local"), cluster.on(2, "gpubroker run --gpus 2 hold local"));
        cluster.seat("local");
        let launch = cluster.on(1, &line);
        launch.says("does not fit yet on another node");
        drop(gate);
        launch.finish().ok();
    }
}
