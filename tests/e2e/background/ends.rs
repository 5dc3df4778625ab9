//! Exit statuses, and what the supervisor may not hold up.

use rustix::process::Signal;

use super::*;

#[test]
fn wait_and_the_history_give_each_kind_of_end_its_status() {
    let host = Host::simulating("perlmutter");
    let _gate = host.gate("job");
    let [cancelled, killed] = [(); 2].map(|()| detach(&host, "hold job"));
    let seats = host.seats("job", 2);
    let [withdrawn, late] = ["", "--timeout 1"].map(|options| detach(&host, &format!("-g 4 {options} true")));
    assert_eq!(status_of(&host, &late), 124);
    host.run(&format!("gpubroker cancel {withdrawn} {cancelled}")).ok();
    host.run(&format!("gpubroker wait {withdrawn}")).fails(125, &["never started"]);
    assert!(host.run(&format!("gpubroker logs {withdrawn}")).ok().contains("cancelled while it waited"));
    kill(seats.iter().find(|seat| seat.lease() == killed).unwrap().pid(), Signal::KILL);

    for (id, status, signal) in [
        (detach(&host, "true"), 0, 0),
        (detach(&host, "sh -c 'exit 7'"), 7, 0),
        (detach(&host, "sh -c 'kill -KILL 0'"), 137, 9),
        (detach(&host, "--time 1s sleep 600"), 143, 15),
        (cancelled, 143, 15),
        (killed, 137, 9),
    ] {
        assert_eq!(status_of(&host, &id), status as i32);
        assert_eq!(recorded_exit(&host, &id), Some((status, signal)));
    }
    assert!(host.run("gpubroker history").ok().contains("143 (signal 15)"));
}

#[test]
fn wait_waits_for_all_and_gives_the_first_failure() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("slow");
    let ids = ["true", "sh -c 'exit 2'", "sh -c 'hold slow; exit 3'"].map(|command| detach(&host, command));
    let mut all = host.start(&format!("GPUBROKER_ALLOCATION=unrelated gpubroker wait {}", ids.join(" ")));
    all.says("status 2");
    assert!(!all.has_ended());
    drop(gate);
    all.finish().fails(2, &["status 3"]);
}

#[test]
fn an_id_that_names_no_one_job_is_refused() {
    let host = Host::simulating("perlmutter");
    host.run("mkdir -p .local/state/gpubroker/jobs/{abc000000001,abc000000002}").ok();
    for (line, words) in [
        ("wait abc", "abc000000001, abc000000002"),
        ("logs abc", "give more digits"),
        ("logs def", "no background job"),
        ("wait ../jobs", "no background job"),
        ("wait", "give the ids"),
        ("wait --allocation shared ''", "give the ids"),
    ] {
        host.run(&format!("gpubroker {line}")).fails(125, &[words]);
    }
}

#[test]
fn a_stopped_supervisor_holds_neither_its_jobs_gpus_nor_those_of_the_lease_around_it() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("job");
    let id = host.run("gpubroker run -g 4 gpubroker run -d -g 2 hold job").ok().to_owned();
    let supervisor = parent_of(host.seat("job").pid());
    kill(supervisor, Signal::STOP);
    drop(gate);
    let next = host.run("gpubroker run -g 4 --timeout 100 true");
    kill(supervisor, Signal::CONT);
    next.ok();
    assert_eq!(status_of(&host, &id), 0);
    assert_eq!(recorded_exit(&host, &id), Some((0, 0)));
}

#[test]
fn a_job_outlives_a_killed_supervisor_and_only_its_status_is_lost() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("job");
    let id = detach(&host, "hold job");
    let supervisor = parent_of(host.seat("job").pid());
    kill(supervisor, Signal::KILL);
    wait_for("the supervisor's end", || (!is_running(supervisor)).then_some(()));
    assert_eq!(status_of(&host, &format!("--timeout 0 {id}")), 124);
    drop(gate);
    host.run(&format!("gpubroker wait {id}")).fails(125, &["status was lost"]);
    assert_eq!(recorded_exit(&host, &id), None);
}
