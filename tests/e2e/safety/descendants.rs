//! A seat lives while its holder or any descendant does.

use gpubroker_proto::v1::SeatState;
use rustix::process::Signal;

use crate::support::*;

/// `job` must leave a process behind that runs `hold child`.
#[track_caller]
fn the_child_holds_the_lease(job: &str) {
    let host = Host::simulating("p4d");
    let gate = host.gate("child");
    host.run(&format!("gpubroker run --gpus 8 {job}")).ok();
    let child = host.seat("child").pid();
    let status = host.status_when("the child to be found", |status| {
        let seat = &status.leases[0].seats[0];
        seat.state() == SeatState::HeldByDescendants
            && seat.processes.iter().any(|process| process.pid == child)
    });
    assert_eq!(status.gpus[7].leased_share, 1.0);
    assert!(host.run("gpubroker status").ok().contains(&child.to_string()));

    let next = host.start("gpubroker run hold next");
    host.queued(1);
    drop(gate);
    next.finish().ok();
    host.becomes_idle();
}

#[test]
fn a_child_left_by_an_ampersand_holds_the_lease() {
    the_child_holds_the_lease("sh -c 'hold child &'");
}

#[test]
fn a_child_left_by_setsid_holds_the_lease() {
    the_child_holds_the_lease("setsid --fork hold child");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python")]
fn a_child_left_by_popen_holds_the_lease() {
    the_child_holds_the_lease("python3 -c 'import subprocess; subprocess.Popen([\"hold\", \"child\"])'");
}

#[test]
fn a_child_with_either_mark_wiped_holds_the_lease() {
    the_child_holds_the_lease("env -i PATH=\"$PATH\" TEST_DIR=\"$TEST_DIR\" setsid --fork hold child");
    the_child_holds_the_lease("bash -c 'ulimit -S -x unlimited; hold child &'");
}

#[test]
fn a_chain_of_processes_that_each_fork_and_exit_never_slips_through() {
    let host = Host::simulating("p4d");
    host.write("relay", "#!/bin/sh\nif [ $1 = 0 ]; then touch finished; else ./relay $(($1 - 1)) & fi\n");
    host.run("gpubroker run --gpus 8 ./relay 300").ok();
    host.run("gpubroker run test -e finished").ok();
}

#[test]
fn a_stopped_process_keeps_its_lease() {
    let host = Host::simulating("p4d");
    let (_gate, job) = host.holding("gpubroker run --gpus 8", "stopped");
    kill(host.seat("stopped").pid(), Signal::STOP);
    host.run("gpubroker run --timeout 100ms true").fails(124, &["with 0 free"]);
    job.kill();
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_reused_pid_does_not_inherit_a_lease() {
    let host = Host::simulating("p4d");
    // In a pid namespace of its own, the script can choose the next pid.
    let script = "
        gpubroker serve 2> /dev/null & broker=$!
        until [ -S private/*.sock ]; do sleep 0.01; done
        gpubroker run --gpus 8 sh -c 'touch started; exec sleep 60' & holder=$!
        until [ -e started ]; do sleep 0.01; done
        sleep 0.02; kill -9 $broker; wait $broker; kill -9 $holder; wait $holder
        echo $((holder - 1)) > /proc/sys/kernel/ns_last_pid
        sleep 60 & [ $! = $holder ] && gpubroker run --gpus 8 --timeout 30 echo granted";
    host.write("script", script);
    assert_eq!(host.run("unshare --pid --fork --kill-child --mount-proc bash script").ok(), "granted");
}

#[test]
fn only_force_releases_a_lease_that_a_stray_holds() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("stray");
    host.run("gpubroker run --gpus 8 setsid --fork hold stray").ok();
    let stray = host.seat("stray");
    let lease = stray.lease();
    host.run(&format!("gpubroker release {lease}")).fails(125, &[&stray.pid().to_string(), "--force"]);
    assert_eq!(host.status().leases.len(), 1);

    host.run(&format!("gpubroker release --force {lease}")).ok();
    assert!(is_running(stray.pid()));
    host.kill_broker();
    host.becomes_idle();
    host.run(&format!("gpubroker release {lease}")).fails(125, &["there is no lease"]);
}

#[test]
fn releasing_a_running_job_from_outside_does_not_hand_its_gpus_on() {
    let host = Host::simulating("p4d");
    let _job = host.holding("gpubroker run --gpus 8", "job");
    host.run(&format!("gpubroker release {}", host.seat("job").lease())).fails(125, &["gpubroker cancel"]);
    host.kill_broker();
    host.run("gpubroker run --timeout 200ms true").fails(124, &["with 0 free"]);
}

#[test]
fn a_parent_outlives_the_leases_served_from_it() {
    let host = Host::simulating("p4d");
    let gate = host.gate("inner");
    host.run("gpubroker run --gpus 8 setsid --fork gpubroker run hold inner").ok();
    let inner = host.seat("inner");
    let status = host.status();
    assert_eq!(
        (status.leases[1].id.as_str(), &status.leases[1].parent_lease_id),
        (inner.lease(), &status.leases[0].id)
    );
    host.run("gpubroker run --timeout 100ms true").fails(124, &["with 0 free"]);
    drop(gate);
    host.becomes_idle();
}

#[test]
fn a_simulation_inside_a_lease_does_not_hide_its_task() {
    the_child_holds_the_lease("setsid --fork gpubroker run --simulate frontier hold child");
}

#[test]
fn a_simulation_inside_a_lease_does_not_hide_a_shells_child() {
    the_child_holds_the_lease(
        r#"bash -c 'eval "$(gpubroker acquire --simulate frontier --pid $$)"; hold child &'"#,
    );
}

#[test]
fn a_shells_children_hold_its_lease_without_their_environment() {
    for shell in ["bash", "dash"] {
        let host = Host::simulating("p4d");
        let _gate = host.gate("child");
        let child = "env -i PATH=\"$PATH\" TEST_DIR=\"$TEST_DIR\" setsid --fork hold child";
        host.run(&format!("{shell} -c 'eval \"$(gpubroker acquire --gpus 8 --pid $$)\"; {child}'")).ok();
        host.seat("child");
        host.run("gpubroker run --timeout 200ms true").fails(124, &["with 0 free"]);
    }
}

#[test]
fn a_shell_that_released_its_lease_does_not_get_it_back() {
    let host = Host::simulating("p4d");
    let child = host.gate("child");
    // The shell waits in a builtin, since any child of its own would carry the mark.
    let script = "hold child & gpubroker release; mkfifo fifo; echo released >&2; read < fifo";
    let shell = host.start(&format!("eval \"$(gpubroker acquire --gpus 8 --pid $$)\"; {script}"));
    shell.says("released");
    host.kill_broker();
    assert_eq!(host.status().leases.len(), 1);
    drop(child);
    host.becomes_idle();
}

#[test]
fn a_broker_that_was_started_inside_a_lease_does_not_keep_it() {
    let host = Host::simulating("p4d");
    let job = host.start("gpubroker run --gpus 8 sh -c 'gpubroker serve 2> log & until grep -q serving log; do sleep 0.01; done'");
    job.finish().ok();
    host.becomes_idle();
}

#[test]
fn a_child_from_long_before_the_jobs_end_holds_the_lease_while_a_waiter_waits() {
    let host = Host::simulating("p4d");
    let (early, job_gate) = (host.gate("early"), host.gate("job"));
    // So many new pids make the broker read marks ahead of the job's end.
    let job = host
        .start("gpubroker run --gpus 8 sh -c 'setsid --fork hold early; seq 200 | xargs -n1 true; hold job'");
    let child = host.seat("early").pid();
    host.seat("job");
    let next = host.start("gpubroker run true");
    next.says("waiting");
    drop(job_gate);
    let status = host.status_when("the job's end", |status| {
        status.leases.iter().all(|lease| lease.seats[0].state() == SeatState::HeldByDescendants)
    });
    assert!(status.leases[0].seats[0].processes.iter().any(|process| process.pid == child));
    drop(early);
    job.finish().ok();
    next.finish().ok();
}
