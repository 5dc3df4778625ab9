//! Which requests replace a hook's seat, and which are served from it.

use super::*;

fn script(host: &Host, text: &str) {
    host.write("script", &format!("#!/bin/bash\nset -eo pipefail\n{text}\n"));
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn a_rank_may_exec_a_larger_request_even_with_its_output_in_a_pipe() {
    let host = Host::simulating("perlmutter");
    script(&host, "exec > >(cat)\nexec gpubroker-shim --gpus 2 hold both");
    let outcome = host.run(&format!("{} -n 2 ./script", hooked(OPEN_MPI_4)));
    outcome.ok();
    assert_eq!(outcome.stderr, "");
    let seats = host.seats("both", 2);
    assert!(are_disjoint(&seats, &[2, 2]), "{seats:?}");
    assert_eq!(seats[0].lease(), seats[1].lease());
    host.becomes_idle();
}

#[test]
fn a_child_shim_never_gives_the_scripts_gpu_to_another_job() {
    for request in ["gpubroker-shim --gpus 2 true", "gpubroker-shim --gpus 2 true | cat"] {
        let host = Host::simulating("perlmutter");
        script(&host, &format!("{request} || echo refused $?\nhold rest"));
        let gate = host.gate("rest");
        let task = host.start("gpubroker-shim --hook ./script");
        assert_eq!(host.seat("rest").get("CUDA_VISIBLE_DEVICES"), "0");
        assert_eq!(host.granted("gpubroker run --gpus 3")[0].gpus(), "1,2,3");
        host.run("gpubroker run --from 0 --timeout 0 true").fails(124, &["gave up"]);
        drop(gate);
        let outcome = task.finish();
        assert_eq!(outcome.ok(), "refused 125");
        let remedies = ["`exec`", "GPUBROKER_GPUS", "GPUBROKER_HOOK=off"];
        assert!(remedies.iter().all(|remedy| outcome.stderr.contains(remedy)), "{outcome:?}");
        host.becomes_idle();
    }
}

#[test]
fn the_users_visibility_narrows_the_request_and_the_hooks_does_not() {
    let host = Host::simulating("p4d");
    script(&host, "exec gpubroker-shim --gpus $1 hold three");
    let task = "CUDA_VISIBLE_DEVICES=4,5,6 gpubroker-shim --hook ./script";
    host.run(&format!("{task} 3")).ok();
    assert_eq!(host.seat("three").gpus(), "4,5,6");
    host.run(&format!("{task} 4")).fails(125, &["4 GPUs wanted", "4,5,6"]);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn ranks_that_ask_go_on_without_those_that_keep_the_hooks_seat() {
    let host = Host::simulating("perlmutter");
    script(&host, "exec gpubroker-shim --gpus 3 hold mixed");
    let gate = host.gate("mixed");
    let launch = host.start(&format!("{} -n 1 hold mixed : -n 1 ./script", hooked(OPEN_MPI_4)));
    assert!(are_disjoint(&host.seats("mixed", 2), &[1, 3]));
    drop(gate);
    launch.says("granted without them");
    launch.finish().ok();
    host.becomes_idle();
}

#[test]
fn requests_stay_inside_the_lease_that_the_hooks_seat_came_from() {
    let host = Host::simulating("perlmutter");
    for wrapper in ["gpubroker-shim", "gpubroker run"] {
        script(&host, &format!("exec {wrapper} --gpus 2 hold inner"));
        host.run("gpubroker run --from 2,3 --gpus 2 gpubroker-shim --hook ./script").ok();
    }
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
fn a_ranks_background_child_keeps_the_hooks_gpu_until_it_ends() {
    for request in ["exec gpubroker-shim --gpus 2", r#"eval "$(gpubroker acquire --gpus 2 --pid $$)";"#] {
        let host = Host::simulating("perlmutter");
        let (early, _own) = (host.gate("early"), host.gate("own"));
        script(&host, &format!("hold early &\n{request} hold own"));
        let _task = host.start("gpubroker-shim --hook ./script");
        assert_eq!(host.seat("early").gpus(), "0");
        assert!(!host.seat("own").gpus().contains('0'));
        host.kill_broker();
        host.run("gpubroker run --from 0 --timeout 0 true").fails(124, &[]);
        drop(early);
        host.run("gpubroker run --from 0 true").ok();
    }
}

#[test]
fn a_rank_that_needs_its_own_childs_gpu_is_refused_and_one_that_does_not_waits() {
    let host = Host::simulating("perlmutter");
    let (monitor, (gate, _other)) = (host.gate("monitor"), host.holding("gpubroker run --from 3", "other"));
    host.seat("other");
    script(&host, "hold monitor &\nexec gpubroker-shim --gpus $1 hold own");
    host.run("gpubroker-shim --hook ./script 4").fails(125, &["flock (pid", "start it after this request"]);
    drop(monitor);
    host.status_when("one lease", |status| status.leases.len() == 1);

    // This one waits only for the other job, and is not served from the seat that it gave up.
    let _monitor = host.gate("monitor");
    let task = host.start("gpubroker-shim --hook ./script 3");
    task.says("waiting");
    host.kill_broker();
    host.queued(1);
    drop(gate);
    task.finish().ok();
    assert_eq!(host.seat("own").gpus(), "1,2,3");
}

#[test]
fn a_rank_passes_an_older_waiter_that_needs_its_monitors_gpu() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker serve --detach --queue strict").ok();
    script(&host, "tail --pid $$ -s 0.05 -f /dev/null &\nhold turn\nexec gpubroker-shim --gpus 2 true");
    let (turn, task) = (host.gate("turn"), host.start("gpubroker-shim --hook ./script"));
    host.seat("turn");
    let older = host.start("gpubroker run --gpus 4 true");
    host.queued(1);
    drop(turn);
    task.finish().ok();
    older.finish().ok();
}

#[test]
fn a_rank_whose_monitor_takes_it_past_its_users_limit_is_refused() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker serve --detach --max-gpus-per-user 2").ok();
    script(&host, "tail --pid $$ -s 0.05 -f /dev/null &\nexec gpubroker-shim --gpus 2 true");
    host.run("gpubroker-shim --hook ./script").fails(125, &["tail (pid"]);
}

#[test]
fn a_request_may_have_filters_in_its_pipeline_but_no_program_that_could_use_the_hooks_gpu() {
    let host = Host::simulating("perlmutter");
    script(&host, "gpubroker acquire --gpus 4 --pid $$ | $1 | cat > saved\n. ./saved\nhold own");
    host.run("gpubroker-shim --hook ./script 'tee log'").ok();
    assert_eq!(host.seat("own").gpus(), "0,1,2,3");
    host.run("gpubroker-shim --hook ./script 'awk 1'").fails(125, &["awk (pid", "`$(...)`"]);
}

#[test]
fn two_ranks_do_not_wait_for_each_others_children() {
    let host = Host::simulating("perlmutter");
    let turn = host.gate("turn");
    let monitor = "tail --pid $$ -f /dev/null &";
    script(&host, &format!("{monitor}\nhold turn\nexec gpubroker-shim --gpus 3 true"));
    let tasks = [(); 2].map(|()| host.start("gpubroker-shim --hook ./script"));
    host.seats("turn", 2);
    drop(turn);
    let outcomes = tasks.map(Job::finish);
    assert!(outcomes.iter().any(|outcome| outcome.stderr.contains("tail (pid")), "{outcomes:?}");
    host.becomes_idle();
}

#[test]
fn a_rank_without_children_gets_its_own_gpu_again_even_through_a_logger() {
    let machine = Machine::like("perlmutter");
    for logger in [":", "exec > >(cat)", "exec 3> >(tee log)"] {
        script(&machine, &format!("{logger}\nexec gpubroker run --gpus 4 --timeout 0 true"));
        machine.run("gpubroker-shim --hook ./script").ok();
        machine.becomes_idle();
    }
}

/// Runs `request` in each of two hooked ranks, and checks that both then still have the hook's seat.
fn keeps_the_hooks_seats(host: &Host, request: &str, tag: &str) -> Outcome {
    script(host, &format!("{request}\nhold {tag}"));
    let gate = host.gate(tag);
    let launch = host.start(&format!("{} -n 2 ./script", hooked(OPEN_MPI_4)));
    let seats = host.seats(tag, 2);
    let status = host.status();
    let lease = status.leases.iter().find(|lease| lease.id == seats[0].lease()).expect(request);
    assert!(lease.seats.iter().all(|seat| !seat.processes.is_empty()), "{request}: {lease:?}");
    let other = host.granted("gpubroker run").remove(0);
    assert!(!gpus(&seats).contains(&other.gpus()), "{request}");
    drop(gate);
    let outcome = launch.finish();
    outcome.ok();
    outcome
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn a_request_that_the_hooks_seat_can_serve_leaves_it_to_the_script() {
    let host = Host::simulating("p4d");
    let same_gpu = r#"sh -c "test \$CUDA_VISIBLE_DEVICES = $CUDA_VISIBLE_DEVICES""#;
    let requests = [
        format!("[ $OMPI_COMM_WORLD_RANK = 1 ] || gpubroker run {same_gpu}"),
        format!("[ $OMPI_COMM_WORLD_RANK = 1 ] || gpubroker-shim {same_gpu}"),
        format!("gpubroker-shim --gpus 0.5 {same_gpu}"),
        "gpubroker run --gpus 0 true".to_owned(),
        "gpubroker acquire --json --ttl 1ms > /dev/null".to_owned(),
    ];
    for (index, request) in requests.iter().enumerate() {
        assert_eq!(keeps_the_hooks_seats(&host, request, &format!("solver{index}")).stderr, "");
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI and protobuf")]
fn a_python_lease_is_served_from_the_hooks_seat() {
    let mut host = Host::simulating("p4d");
    host.set("PYTHONPATH", python_package(&host));
    host.write(
        "app.py",
        "import gpubroker, os\nwith gpubroker.lease(): pass\nos.execlp('hold', 'hold', 'solver')\n",
    );
    keeps_the_hooks_seats(&host, "exec $GPUBROKER_TEST_TOOLS/engines/bin/python -B app.py", "solver");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn a_request_that_fails_at_once_does_not_cost_the_hooks_seat() {
    let host = Host::simulating("p4d");
    let _busy = host.holding("gpubroker run", "busy");
    host.seat("busy");
    let cases = [
        ("gpubroker run --gpus 2 true", "enlarge it with GPUBROKER_GPUS"),
        ("gpubroker-shim --gpus 5 true", "start the command with `exec`"),
        ("gpubroker-shim --gpus 4 --timeout 0 true", "start the command with `exec`"),
        ("gpubroker-shim --visibility launch true", "cannot see the other ranks' GPUs"),
        ("gpubroker acquire --json --pid $$ --from 99", "99"),
        ("gpubroker acquire --json --pid $$ --gpus 99", "99 GPUs wanted"),
        ("gpubroker acquire --json --pid $$ --gpus 8 --timeout 0", "gave up"),
    ];
    for (index, (request, words)) in cases.into_iter().enumerate() {
        let outcome = keeps_the_hooks_seats(&host, &format!("! {request}"), &format!("solver{index}"));
        assert!(outcome.stderr.contains(words), "{outcome:?}");
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn ranks_that_are_to_see_each_others_gpus_wait_for_a_late_one() {
    let host = Host::simulating("perlmutter");
    script(
        &host,
        "[ $OMPI_COMM_WORLD_RANK = 0 ] || hold late\nexec gpubroker-shim --visibility launch hold both",
    );
    let gate = host.gate("late");
    let launch = host.start(&format!("{} -n 2 ./script", hooked(OPEN_MPI_4)));
    launch.says("only 1 of this launch's 2 local ranks");
    drop(gate);
    launch.finish().ok();
    assert_eq!(column(&host.seats("both", 2), "CUDA_VISIBLE_DEVICES"), ["0,1"; 2]);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn ranks_that_ask_for_unequal_amounts_get_the_hooks_gpus_too() {
    let host = Host::simulating("p4d");
    script(&host, "exec gpubroker-shim --gpus $((2 + 4 * OMPI_COMM_WORLD_RANK)) hold both");
    host.run(&format!("{} -n 2 ./script", hooked(OPEN_MPI_4))).ok();
    assert!(are_disjoint(&host.seats("both", 2), &[2, 6]));
}
