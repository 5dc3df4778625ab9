//! On one node, `launch` is as its launcher, and leaves nothing reserved however it ends.

use std::{fs, os::unix::process::ExitStatusExt};

use rustix::process::Signal;

use super::*;

fn launch(launcher: &str, options: &str) -> String {
    format!("gpubroker launch --launcher \"{launcher}\" {options}")
}

fn children(pid: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn input_output_and_the_exit_status_pass_through() {
    let host = Host::simulating("perlmutter");
    for launcher in [OPEN_MPI_4, OPEN_MPI_5, HYDRA] {
        // Open MPI 5.0 never passes on the end of so short an input.
        let job = launch(launcher, "-n 1 sh -c 'head -1; echo $0 >&2; exit 7' '$a \"b'");
        assert_eq!(host.run(&format!("echo in | {job}")).fails(7, &["$a \"b"]).stdout, "in\n");
    }
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn a_signal_reaches_the_ranks() {
    let host = Host::simulating("perlmutter");
    host.write(
        "rank",
        "#!/bin/sh\ntrap 'touch caught; exit 9' USR1\necho ready >&2\nwhile :; do sleep 0.05; done\n",
    );
    let job = host.start(&launch(HYDRA, "-n 1 ./rank"));
    job.says("ready");
    kill(job.pid(), Signal::USR1);
    // After a signal, Hydra exits with the rank's status or with 0.
    job.finish();
    assert!(host.path("caught").exists());
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn a_waiting_job_is_one_process_and_its_death_withdraws_it() {
    let host = Host::simulating("perlmutter");
    let (_gate, _holder) = host.holding("gpubroker run --gpus 3", "holder");
    host.seat("holder");
    let waiter = host.start(&launch(HYDRA, "-n 2 true"));
    host.queued(1);
    assert!(children(waiter.pid()).is_empty());
    waiter.kill();
    host.queued(0);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn killing_launch_ends_its_ranks() {
    let host = Host::simulating("perlmutter");
    for (tag, launcher) in [("4", OPEN_MPI_4), ("5", OPEN_MPI_5), ("hydra", HYDRA)] {
        let (_gate, job) = host.holding(&launch(launcher, "-n 2"), tag);
        host.seats(tag, 2);
        job.kill();
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn ranks_that_outlive_their_launcher_keep_their_gpus() {
    let host = Host::simulating("perlmutter");
    let (gate, job) = host.holding(&launch(OPEN_MPI_4, "-n 4 occupy"), "job");
    host.seats("job", 4);
    assert_eq!(fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap().count(), 1, "one SIGTERM for each");
    kill(children(job.pid()).pop().unwrap(), Signal::KILL);
    assert_eq!(job.finish().status.signal(), Some(9));
    let next = host.start(&launch(HYDRA, "-n 4 occupy true"));
    host.queued(1);
    drop(gate);
    next.finish().ok();
    assert_eq!(host.overlaps(), "");
}

#[test]
fn gpus_are_given_back_when_no_rank_comes() {
    let host = Host::simulating("perlmutter");
    host.write("srun", "#!/bin/sh\nexec hold launcher\n");
    let (gate, job) = (host.gate("launcher"), host.start(&launch("./srun", "-n 4 true")));
    host.seat("launcher");
    assert_eq!(host.status().leases.len(), 1);
    job.kill();
    host.becomes_idle();
    drop(gate);
    host.run(&launch("./srun", "-n 4 true")).ok();
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_suspended_launch_is_passed_over_and_keeps_its_place() {
    let cluster = Cluster::without_brokers(2);
    let lines = "shows() { until gpubroker status 2>&1 | grep -q \"$1\"; do sleep 0.05; done; }
                 hold() { gpubroker launch -n 8 sh -c \"touch $1; until [ -e $1-ends ]; do sleep 0.2; done\" &
                          until [ -e $1 ]; do sleep 0.05; done; }
                 hold first
                 gpubroker launch -n 8 sh -c 'echo stopped' & stopped=$!
                 shows 'has 1 waiting'; kill -STOP $stopped
                 until grep -q ') T ' /proc/$stopped/stat; do sleep 0.05; done; touch first-ends
                 timeout 30 gpubroker launch -n 8 true
                 hold second
                 gpubroker launch -n 8 sh -c 'echo later' &
                 shows 'has 1 waiting'; kill -CONT $stopped; shows 'has 2 waiting'
                 touch second-ends; wait";
    let outcome = cluster.script("job", lines).finish();
    assert_eq!(outcome.ok(), [["stopped"; 8], ["later"; 8]].concat().join("\n"));
    cluster.is_left_clean();
}
