//! A node that refuses its part, a sequencer that dies, and a network that breaks.

use gpubroker_proto::v1::GpuState;

use super::*;

fn is_paused(status: &v1::Status) -> bool {
    status.leases.is_empty() && status.waiters.iter().any(|waiter| waiter.reason.contains("is silent"))
}

/// A launch runs on both nodes, and a second waits behind it.
fn one_runs_and_one_waits(cluster: &Cluster, nodes: [usize; 2]) -> (impl Drop + use<>, [Job; 2]) {
    let gate = cluster.gate("first");
    let first = cluster.launch(MPICH, nodes, "gpubroker-shim occupy hold first");
    cluster.seats("first", 6);
    let second = cluster.launch(MPICH, nodes, "gpubroker-shim occupy hold second");
    for node in nodes {
        cluster.node_when(node, "an ordered waiter", |status| {
            status.waiters.iter().any(|waiter| waiter.reason.contains("needs 3 GPUs"))
        });
    }
    (gate, [first, second])
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn when_one_node_refuses_its_part_the_others_let_theirs_go() {
    let cluster = Cluster::new(2);
    cluster.write(
        "picky",
        "#!/bin/sh\n[ $(hostname) = node2 ] && options=$1\nexec gpubroker-shim $options hold never\n",
    );
    let _gate = cluster.gate("local");
    let _local = cluster.on(2, "gpubroker run --gpus 2 hold local");
    cluster.seat("local");
    for (options, cause) in
        [("--gpus=2", "only 4 can be had"), ("--from=9", "no GPU \"9\""), ("--timeout=0", "gave up")]
    {
        let outcome = cluster
            .launch(
                &format!("{MPICH} -disable-auto-cleanup -hosts node1:3,node2:3 -n 6 ./picky {options} #"),
                [1, 2],
                "",
            )
            .finish();
        let told = outcome
            .stderr
            .lines()
            .filter(|line| line.contains("failed on another node: node2: ") && line.contains(cause));
        assert_eq!(told.count(), 1, "{outcome:#?}");
    }
    assert!(cluster.seats_so_far("never").is_empty());
    cluster.node_when(1, "nothing held", |status| status.leases.is_empty() && status.waiter_count == 0);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn work_goes_on_when_the_sequencer_is_killed_and_order_returns_with_it() {
    let cluster = Cluster::new(3);
    let (gate, launches) = one_runs_and_one_waits(&cluster, [2, 3]);
    let sequencer = cluster.node_when(1, "a broker", |_| true).broker_pid;
    cluster.on(1, &format!("kill -9 {sequencer}")).finish().ok();
    cluster.node_when(2, "the loss", |status| !status.orders_launches);
    cluster.on(2, "gpubroker run --timeout 0 occupy true").finish().ok();
    cluster.on(2, "gpubroker status --all-nodes").finish().fails(125, &["no answer from node1;"]);

    drop(gate);
    launches.into_iter().for_each(|launch| _ = launch.finish().ok());
    // The next client on its node starts it again.
    cluster.on(1, "gpubroker run true && gpubroker wait --allocation shared --nodes 3").finish().ok();
    cluster.all_become_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn a_launch_waits_whole_for_a_node_that_is_cut_off() {
    let cluster = Cluster::new(2);
    let gate = cluster.gate("local");
    let _local = cluster.on(2, "gpubroker run --gpus 2 occupy hold local");
    cluster.seat("local");
    let launch = cluster.launch(MPICH, [1, 2], "gpubroker-shim occupy hold rank");
    cluster.node_when(1, "a part that fits", |status| {
        status.waiters.iter().any(|waiter| waiter.reason.contains("does not fit yet"))
    });

    cluster.run("on-node switch ip link set node2 nomaster").ok();
    let table = cluster.on(1, "gpubroker status --all-nodes").finish();
    assert!(table.fails(125, &["no answer from node2"]).stdout.contains("node2: no answer"), "{table:?}");
    drop(gate);
    for node in [1, 2] {
        cluster.node_when(node, "a part that holds nothing", is_paused);
    }

    cluster.run("on-node switch ip link set node2 master switch").ok();
    cluster.seats("rank", 6);
    launch.finish().ok();
    cluster.node_when(2, "the sequencer's return", |status| status.orders_launches);
    cluster.all_become_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn a_lost_rank_fails_its_launch_everywhere_but_not_the_next_on_the_same_port() {
    let cluster = Cluster::new(2);
    let mpirun =
        format!("MPIEXEC_PORT_RANGE=20000:20100 {MPICH} -disable-auto-cleanup -hosts node1,node2 -n 2");
    let (gate, _local) = (cluster.gate("local"), cluster.on(2, "gpubroker run --gpus 4 hold local"));
    cluster.seat("local");
    let launch =
        cluster.on(1, &format!("{mpirun} sh -c 'echo $$ > $(hostname).pid; exec gpubroker-shim true'"));
    launch.says("does not fit yet on another node");
    cluster.on(2, "kill -9 $(cat node2.pid)").finish().ok();
    launch.says("failed on another node: node2");
    launch.finish();
    drop(gate);

    // Only node1's part of this one ever comes, and only node2's is early in the next.
    cluster
        .on(1, &format!("{mpirun} sh -c '[ $(hostname) = node2 ] || gpubroker-shim --gpus 9 true'"))
        .finish();
    let (gate, next) = (
        cluster.gate("node1"),
        cluster.on(1, &format!("{mpirun} sh -c 'hold $(hostname); gpubroker-shim true'")),
    );
    next.says("have not all arrived");
    drop(gate);
    next.finish().ok();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn gpus_do_not_stay_reserved_for_a_node_whose_broker_is_stopped() {
    let stop_one = |[fits, stopped]: [usize; 2]| {
        let cluster = Cluster::new(2);
        let (gate, _local) =
            (cluster.gate("local"), cluster.on(stopped, "gpubroker run --gpus 2 hold local"));
        cluster.seat("local");
        let launch = cluster.launch(MPICH, [1, 2], "gpubroker-shim occupy hold rank");
        let reserved =
            |status: &v1::Status| status.gpus.iter().filter(|gpu| gpu.state() == GpuState::Reserved).count();
        cluster.node_when(fits, "reserved GPUs", |status| reserved(status) == 3);
        assert!(cluster.on(fits, "gpubroker status").finish().ok().contains("1 of 4 GPUs free"));

        let broker = cluster.node_when(stopped, "a broker", |_| true).broker_pid;
        cluster.on(stopped, &format!("kill -STOP {broker}")).finish().ok();
        cluster.node_when(fits, "the reservation's end", is_paused);
        cluster.on(fits, "gpubroker run --gpus 4 --timeout 0 true").finish().ok();
        assert!(cluster.seats_so_far("rank").is_empty());
        cluster.on(stopped, &format!("kill -CONT {broker}")).finish().ok();
        drop(gate);
        launch.finish().ok();
        cluster.on(1, "gpubroker wait --allocation shared --nodes 2").finish().ok();
        cluster.all_become_idle();
    };
    std::thread::scope(|threads| {
        [[1, 2], [2, 1]].into_iter().for_each(|nodes| _ = threads.spawn(move || stop_one(nodes)))
    });
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn queued_launches_keep_their_turns_when_the_sequencer_or_a_node_restarts() {
    let cluster = Cluster::new(2);
    let (first_gate, [first, second]) = one_runs_and_one_waits(&cluster, [1, 2]);
    let second_gate = cluster.gate("second");
    // It would fit beside either of the others.
    let third = cluster.on(1, &format!("{MPICH} -hosts node1,node2 -n 2 gpubroker-shim occupy hold third"));
    let is_in_turn = |status: &v1::Status| {
        status
            .waiters
            .iter()
            .any(|waiter| waiter.reason.contains("an earlier launch that spans nodes goes first"))
    };
    let brokers = [1, 2].map(|node| cluster.node_when(node, "the third's turn", is_in_turn).broker_pid);
    for (node, old) in [1, 2].into_iter().zip(brokers) {
        cluster.on(node, &format!("kill -9 {old}")).finish().ok();
        cluster.node_when(node, "the same turns", |status| status.broker_pid != old && is_in_turn(status));
    }
    assert!(cluster.seats_so_far("third").is_empty());
    drop((first_gate, second_gate));
    [first, second, third].into_iter().for_each(|launch| _ = launch.finish().ok());
    cluster.all_become_idle();
}

#[test]
#[ignore = "long: it waits out the minute"]
fn without_a_sequencer_crossed_launches_end_after_a_minute_with_the_cause() {
    let cluster = Cluster::without_brokers(2);
    cluster.run(&format!("mpicc.openmpi {}/tests/support/barrier.c -o barrier", repository().display())).ok();
    // The test hosts share their processes, so a broker that started later would find the other's jobs.
    for node in [1, 2] {
        cluster.node_when(node, "a broker", |_| true);
    }
    let gates = ["node1-late", "node2-late"].map(|tag| cluster.gate(tag));
    let launches = ["node1", "node2"].map(|late| {
        let rank = format!(
            "sh -c '[ $(hostname) != {late} ] || hold {late}-late; exec gpubroker-shim occupy ./barrier'"
        );
        cluster.launch(OPEN_MPI, [1, 2], &rank)
    });
    for node in [1, 2] {
        cluster.node_when(node, "one part granted", |status| status.leases.len() == 1);
    }
    drop(gates);
    let outcomes = launches.map(Job::finish);
    assert!(
        outcomes.iter().any(|outcome| outcome.stderr.contains("both launches span nodes")),
        "{outcomes:#?}"
    );
    assert_eq!(cluster.overlaps(), "");
}
