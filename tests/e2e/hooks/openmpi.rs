//! Open MPI 4's fork agent and 5's exec agent.

use super::*;

fn ranks_get_seats_and_launches_queue(mpirun: &str) {
    let host = Host::simulating("perlmutter");
    let (gate, first) = host.holding(&format!("{} -n 3", hooked(mpirun)), "first");
    assert_eq!(column(&host.seats("first", 3), "CUDA_VISIBLE_DEVICES"), ["0", "1", "2"]);
    let second = host.start(&format!("{} -n 2 hold second", hooked(mpirun)));
    second.says("waiting: needs 2 GPUs");
    drop(gate);
    first.finish().ok();
    second.finish().ok();
    assert!(are_disjoint(&host.seats("second", 2), &[1, 1]));
    host.becomes_idle();

    host.write("app", "#!/bin/sh\necho \"$1 on $CUDA_VISIBLE_DEVICES\"\n");
    let outcome = host.run(&format!("{} -n 1 env GPUBROKER_GPUS=2 ./app --help", hooked(mpirun)));
    assert_eq!(outcome.ok(), "--help on 0");
    assert_eq!(
        host.run(&format!("export GPUBROKER_GPUS=2; {} -n 1 app it", hooked(mpirun))).ok(),
        "it on 0,1"
    );
}

fn a_shim_on_some_ranks_is_gathered_with_the_hooks_ranks(mpirun: &str) {
    let host = Host::simulating("perlmutter");
    host.run(&format!("{} -n 1 hold mixed : -n 1 gpubroker-shim --gpus 3 hold mixed", hooked(mpirun))).ok();
    let seats = host.seats("mixed", 2);
    assert!(are_disjoint(&seats, &[1, 3]), "{seats:?}");
    assert_eq!(seats[0].lease(), seats[1].lease());
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn open_mpi_4_ranks_get_seats_and_launches_queue() {
    ranks_get_seats_and_launches_queue(OPEN_MPI_4);
    a_shim_on_some_ranks_is_gathered_with_the_hooks_ranks(OPEN_MPI_4);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn open_mpi_5_ranks_get_seats_and_launches_queue() {
    ranks_get_seats_and_launches_queue(OPEN_MPI_5);
    a_shim_on_some_ranks_is_gathered_with_the_hooks_ranks(OPEN_MPI_5);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn the_hook_does_not_wait_for_gpus_that_the_commands_own_request_does_not_need() {
    let host = Host::simulating("perlmutter");
    let _busy = host.holding("gpubroker run --gpus 3", "busy");
    host.seat("busy");
    for wrapper in ["gpubroker-shim", "gpubroker-shim --ranks 2", "gpubroker run"] {
        let seats = host.granted(&format!("{} -n 2 {wrapper} --gpus 0.5", hooked(OPEN_MPI_4)));
        assert_eq!(gpus(&seats), ["3", "3"], "{wrapper}");
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn a_launcher_gets_no_seat_and_its_fellow_ranks_do_not_wait_for_it() {
    let host = Host::simulating("perlmutter");
    let inner = format!("{HYDRA} -n 3 gpubroker-shim hold inner");
    host.run(&format!("{} -n 1 hold outer : -n 1 {inner}", hooked(OPEN_MPI_4))).ok();
    assert!(are_disjoint(&host.seats("inner", 3), &[1, 1, 1]));
    assert_eq!(host.seat("outer").gpus(), "0");

    host.write("python3", "#!/bin/sh\nexec hold torchrun\n");
    host.run(&format!("{} -n 1 ./python3 -m torch.distributed.run train.py", hooked(OPEN_MPI_4))).ok();
    assert_eq!(host.seat("torchrun").lease(), "unset");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn the_hook_steps_aside_when_it_is_off_or_no_gpu_is_allowed() {
    let host = Host::simulating("perlmutter");
    for (variable, visible) in [("GPUBROKER_HOOK=Off", "unset"), ("CUDA_VISIBLE_DEVICES=-1", "-1")] {
        let seats = host.granted(&format!("export {variable} GPUBROKER_GPUS=2; {} -n 2", hooked(OPEN_MPI_4)));
        assert_eq!(column(&seats, "GPUBROKER_LEASE"), ["unset"; 2]);
        assert_eq!(column(&seats, "CUDA_VISIBLE_DEVICES"), [visible; 2]);
    }
    host.becomes_idle();
}

#[test]
fn a_node_without_gpus_runs_its_tasks_with_or_without_a_broker() {
    let mut inventory = inventory("perlmutter");
    inventory.gpus.clear();
    let machine = Machine::new(&inventory, "", |_, _| {});
    for socket in ["$GPUBROKER_SOCKET", "nobody.sock"] {
        let seats = machine.granted(&format!("GPUBROKER_SOCKET={socket} gpubroker-shim --hook"));
        assert_eq!(seats[0].lease(), "unset");
    }
}

#[test]
fn a_bad_variable_stops_the_task_and_is_named() {
    let host = Host::simulating("perlmutter");
    host.run("GPUBROKER_HOOK=maybe gpubroker-shim --hook hold never")
        .fails(125, &["GPUBROKER_HOOK", "on or off"]);
    host.run("GPUBROKER_BIND=tight gpubroker-shim --hook hold never").fails(125, &["tight", "GPUBROKER_*"]);
    assert!(host.seats_so_far("never").is_empty());
}
