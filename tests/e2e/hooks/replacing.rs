//! A task's own request replaces the seat of a hook that could not see it coming.

use super::*;

fn script(host: &Host, text: &str) {
    host.write("script", &format!("#!/bin/bash\nset -eo pipefail\n{text}\n"));
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn a_script_may_ask_for_more_than_the_hook_took_even_in_a_pipeline() {
    let host = Host::simulating("perlmutter");
    script(&host, "gpubroker-shim --gpus 2 hold both | cat");
    host.run(&format!("{} -n 2 ./script", hooked(OPEN_MPI_4))).ok();
    let seats = host.seats("both", 2);
    assert!(are_disjoint(&seats, &[2, 2]), "{seats:?}");
    assert_eq!(seats[0].lease(), seats[1].lease());
    host.becomes_idle();
}

#[test]
fn the_users_visibility_narrows_the_request_and_the_hooks_does_not() {
    let host = Host::simulating("p4d");
    script(&host, "gpubroker run --gpus 3 hold three\n! gpubroker run --gpus 4 true");
    host.run("CUDA_VISIBLE_DEVICES=4,5,6 gpubroker-shim --hook ./script").ok();
    assert_eq!(host.seat("three").gpus(), "4,5,6");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn ranks_that_ask_go_on_without_those_that_keep_the_hooks_seat() {
    let host = Host::simulating("perlmutter");
    script(&host, "gpubroker-shim --gpus 3 hold mixed");
    let gate = host.gate("mixed");
    let launch = host.start(&format!("{} -n 1 hold mixed : -n 1 ./script", hooked(OPEN_MPI_4)));
    assert!(are_disjoint(&host.seats("mixed", 2), &[1, 3]));
    drop(gate);
    launch.finish().ok();
    host.becomes_idle();
}

#[test]
fn requests_stay_inside_the_lease_that_the_hooks_seat_came_from() {
    let host = Host::simulating("perlmutter");
    script(&host, "gpubroker run --gpus 2 hold inner\ngpubroker run --gpus 2 hold inner");
    host.run("gpubroker run --from 2,3 --gpus 2 gpubroker-shim --hook ./script").ok();
    assert_eq!(gpus(&host.seats("inner", 2)), ["2,3"; 2]);
    host.becomes_idle();
}

#[test]
fn a_job_that_only_inherits_a_tasks_variables_leaves_its_seat_alone() {
    let host = Host::simulating("perlmutter");
    let _task = host.holding("gpubroker-shim --hook", "task");
    let task = host.seat("task");
    let copy = |name| format!("{name}='{}'", task.get(name));
    let variables =
        ["GPUBROKER_LEASE_MARK", "GPUBROKER_LEASE_HOOK", "GPUBROKER_LEASE_UNDO", "CUDA_VISIBLE_DEVICES"]
            .map(copy);
    assert_eq!(host.granted(&format!("{} gpubroker run", variables.join(" ")))[0].gpus(), "1");
    assert!(host.status().leases.iter().any(|lease| lease.id == task.lease()));
}

#[test]
fn a_replaced_seats_gpu_is_withheld_while_the_driver_shows_a_process_on_it() {
    let machine = Machine::like("perlmutter");
    let (_early, turn) = (machine.gate("early"), machine.gate("turn"));
    script(&machine, "hold early &\nhold turn\ngpubroker run hold own");
    let _task = machine.start("gpubroker-shim --hook ./script");
    machine.nvml.set_processes(0, &[machine.seat("early").pid()]);
    drop(turn);
    assert_ne!(machine.seat("own").gpus(), "0");

    script(&machine, "gpubroker run --gpus 3 --timeout 0 hold rest");
    machine.status_when("the request's end", |status| status.leases.len() == 1);
    machine.run("gpubroker-shim --hook ./script").ok();
    assert_eq!(machine.seat("rest").gpus(), "1,2,3");
}
