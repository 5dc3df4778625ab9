//! The first `launch` starts the nodes' brokers, and they end with the script.

use super::*;

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn one_line_is_the_whole_pbs_script() {
    let cluster = Cluster::without_brokers(2);
    cluster.write("nodefile", "node1\nnode1\n10.77.0.2\n10.77.0.2\n");
    let lines = "ln -s node2 /run/10.77.0.2; unset GPUBROKER_HOSTFILE; export PBS_JOBID=1.server PBS_NODEFILE=$PWD/nodefile\n\
                 { for n in 1 6 2 4 3 8 1 2; do gpubroker launch -n $n occupy hold job & done; wait; } 2>&1 | cat\n\
                 gpubroker launch -n 1 stat -c %a .gpubroker/*";
    assert!(cluster.script("job", lines).finish().ok().ends_with("700"));
    cluster.seats("job", 27);
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_running_private_broker_joins_with_its_settings_and_its_jobs_and_goes_on_afterwards() {
    let cluster = Cluster::without_brokers(2);
    cluster.on(1, "gpubroker run true").finish().ok();
    cluster.on(2, "gpubroker serve --detach --pool 1-3").finish().ok();
    let (gate, holder) = (cluster.gate("holder"), cluster.on(2, "gpubroker run occupy hold holder"));
    cluster.seat("holder");
    let lines = "gpubroker launch -n 6 occupy true\ngpubroker launch -n 8 true";
    cluster.script("job", lines).finish().fails(125, &["8", "7"]);
    wait_for("the allocation's end", || cluster.run("ls -A .gpubroker").ok().is_empty().then_some(()));
    let status = cluster.node_when(2, "a broker on its own", |status| status.allocation.is_empty());
    assert_eq!((status.leases.len(), status.gpus[0].state()), (1, gpubroker_proto::v1::GpuState::NotInPool));
    drop(gate);
    holder.finish().ok();
    assert_eq!(cluster.overlaps(), "");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_service_is_left_running_and_its_drains_hold() {
    let cluster = Cluster::without_brokers(2);
    let named = "export GPUBROKER_SOCKET=$GPUBROKER_PRIVATE_DIR/service";
    cluster.on(2, &format!("{named}; gpubroker serve --detach; gpubroker drain 0-2")).finish().ok();
    let outcome = cluster.script("job", &format!("{named}\ngpubroker launch -n 5 {WHERE}")).finish();
    assert!(outcome.ok().contains("node2 3"), "{outcome:#?}");
    cluster.on(2, &format!("{named}; gpubroker stop | grep -x stopped")).finish().ok();
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_services_later_drains_and_its_limits_hold() {
    let cluster = Cluster::without_brokers(1);
    let named = "export GPUBROKER_SOCKET=$GPUBROKER_PRIVATE_DIR/service";
    let serve = "gpubroker serve --detach --max-time 1h --max-gpus-per-user 3";
    cluster.on(1, &format!("{named}; {serve}")).finish().ok();
    let lines = format!(
        "{named}; echo node1 > hosts
         shows() {{ until gpubroker status --all-nodes | grep -q \"$1\"; do sleep 0.05; done; }}
         gpubroker launch -n 1 true
         gpubroker drain 0-2 --reason repairs; shows repairs; shows '1 of 4 GPUs free'
         gpubroker launch -n 1 {WHERE}
         gpubroker launch --timeout 0 -n 2 true && exit 1
         gpubroker stop; {serve}; gpubroker resume all; shows '4 of 4 GPUs free'
         gpubroker launch --time 2h -n 1 true && exit 1
         gpubroker launch -n 4 true && exit 1
         gpubroker stop"
    );
    let outcome = cluster.script("job", &lines).finish();
    outcome.fails(0, &["give 1h or less", "lets one user hold 3"]);
    assert!(outcome.stdout.contains("node1 3"), "{outcome:#?}");
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn two_scripts_share_the_brokers_and_a_crashed_one_comes_back() {
    let cluster = Cluster::without_brokers(2);
    let (gate, first) =
        (cluster.gate("first"), cluster.script("a", "gpubroker launch -n 6 occupy hold first"));
    cluster.seats("first", 6);
    let second = cluster.script("b", "gpubroker launch -n 8 occupy true");
    second.says("waiting");
    for node in [1, 2] {
        let broker = cluster.node_when(node, "a broker", |_| true).broker_pid;
        cluster.on(node, &format!("kill -KILL {broker}")).finish().ok();
    }
    drop(gate);
    first.finish().ok();
    second.finish().ok();
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_failed_start_says_why_and_the_next_launch_tries_again() {
    let cluster = Cluster::without_brokers(2);
    let broken = "gpubroker launch --launcher 'mpirun.mpich -no-such-option' -n 1 true";
    cluster.script("a", broken).finish().fails(125, &["did not start", "no-such-option"]);
    let unseen = "gpubroker launch --shared-dir $GPUBROKER_PRIVATE_DIR/local -n 4 true";
    let outcome = cluster.script("b", unseen).finish();
    outcome.fails(0, &["left out: node2", "--shared-dir"]);
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_named_allocation_is_used_from_any_node_and_left_running() {
    let cluster = Cluster::without_brokers(3);
    for node in [2, 3] {
        cluster.on(node, "gpubroker serve --detach --allocation shared").finish().ok();
    }
    let line = format!("GPUBROKER_ALLOCATION=shared gpubroker launch -n 7 {WHERE}");
    let outcome = cluster.script("job", &line).finish();
    assert_eq!(layout(outcome.ok()), [4, 3]);
    assert!(!outcome.stdout.contains("node1") && !cluster.path(".gpubroker").exists());
    cluster.on(1, "gpubroker wait --allocation shared --nodes 2").finish().ok();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_node_that_is_none_of_the_hosts_can_see_and_stop_their_brokers() {
    let cluster = Cluster::without_brokers(2);
    let lines = "echo node2 > hosts\n\
                 gpubroker launch -n 4 true\n\
                 gpubroker status --all-nodes | grep -c node2\n\
                 gpubroker stop --all-nodes\n\
                 while [ -n \"$(ls .gpubroker)\" ]; do sleep 0.05; done\n\
                 gpubroker launch -n 1 hostname";
    assert!(cluster.script("job", lines).finish().ok().ends_with("stopped 1 broker\nnode2"));
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn neither_a_failed_start_nor_a_jobs_own_launcher_options_spoil_the_next_start() {
    let cluster = Cluster::without_brokers(2);
    let lines = "gpubroker launch --launcher 'mpirun.mpich -no-such-option' -n 1 true || true\n\
                 gpubroker launch --launcher \"$GPUBROKER_LAUNCHER -outfile-pattern out.%r\" -n 1 echo hello";
    cluster.script("job", lines).finish().ok();
    assert_eq!(cluster.run("cat out.*").ok(), "hello");
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_launch_over_several_nodes_is_refused_inside_a_lease() {
    let cluster = Cluster::without_brokers(2);
    for outer in ["run", "launch -n 1"] {
        let outcome =
            cluster.script("job", &format!("gpubroker {outer} gpubroker launch -n 8 true")).finish();
        outcome.fails(125, &["outside the lease that it runs in"]);
    }
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_second_set_of_brokers_keeps_the_drains_of_the_first() {
    let cluster = Cluster::without_brokers(2);
    let lines = "gpubroker launch -n 1 true; gpubroker drain 0; echo node1 > one\n\
                 gpubroker launch --hostfile one -n 4 true";
    cluster.script("job", lines).finish().fails(125, &["4", "3"]);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn the_brokers_outlast_a_wrapper_around_each_launch() {
    let cluster = Cluster::without_brokers(2);
    let lines = "timeout 100 nice gpubroker launch -n 1 true; before=$(ls .gpubroker); sleep 1\n\
                 timeout 100 gpubroker launch -n 1 test -d .gpubroker/$before";
    cluster.script("job", lines).finish().ok();
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn the_timeout_covers_the_start_of_the_brokers() {
    let cluster = Cluster::without_brokers(1);
    cluster.write("mpiexec.hydra", "#!/bin/sh\nexec sleep 300\n");
    let outcome =
        cluster.script("job", "gpubroker launch --launcher ./mpiexec.hydra --timeout 1 -n 1 true").finish();
    outcome.fails(124, &["brokers have not started", "--timeout"]);
}
