//! What outlives a job without being its work: session helpers, and the servers of tmux and screen.

use gpubroker_proto::v1::SeatState;
use rustix::process::Signal;

use crate::support::*;

/// A detached process, which is killed with the test.
struct Daemon(u32);

impl Daemon {
    /// The first number in what a command printed.
    fn named_in(text: &str) -> Self {
        Self(
            text.split(|letter: char| !letter.is_ascii_digit())
                .find_map(|word| word.parse().ok())
                .expect(text),
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if is_running(self.0) {
            kill(self.0, Signal::TERM);
        }
    }
}

/// `job` prints the pid of the helper that it leaves.
#[track_caller]
fn holds_nothing(host: &Host, job: &str) {
    host.write("job", &format!("#!/bin/sh\nset -e\n{job}\n"));
    let helper = Daemon::named_in(host.run("gpubroker run --gpus 8 ./job").ok());
    host.becomes_idle();
    assert!(is_running(helper.0), "{job}");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs OpenSSH, GnuPG and D-Bus")]
fn an_agent_or_a_bus_holds_no_seat() {
    let host = Host::simulating("p4d");
    holds_nothing(&host, "ssh-agent | grep -o 'PID=[0-9]*'");
    holds_nothing(&host, "ssh-agent -D > /dev/null & echo $!");
    holds_nothing(&host, "dbus-daemon --session --address=unix:path=$PWD/bus --fork --print-pid");
    holds_nothing(&host, "mkdir -m 700 .gnupg; gpg-connect-agent 'getinfo pid' /bye");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs OpenSSH and AsyncSSH")]
fn an_ssh_control_master_holds_no_seat() {
    let host = Host::simulating("p4d");
    // OpenSSH's own server would be started as a service when it is installed.
    let program = "import asyncio, asyncssh, sys
async def serve() -> None:
    server = await asyncssh.listen('127.0.0.1', 0, server_host_keys='key', authorized_client_keys='key.pub',
                                   process_factory=lambda process: process.exit(0))
    print(server.get_port(), 'is open', file=sys.stderr)
    await asyncio.sleep(300)
asyncio.run(serve())";
    host.write("server.py", program);
    host.run("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    let server = host.start("$GPUBROKER_TEST_TOOLS/ssh/bin/python -W ignore server.py");
    server.says("is open");
    let port = server.stderr().split(' ').next().unwrap().to_owned();
    let ssh = format!("ssh -F /dev/null -S control -p {port} -i key -o UserKnownHostsFile=known 127.0.0.1");
    for master in ["-o ControlPersist=300 true", "-fN"] {
        let connect = format!("{ssh} -o StrictHostKeyChecking=no -M {master}");
        holds_nothing(&host, &format!("{connect}\n{ssh} -O check 2>&1"));
        wait_for("the master's end", || (!host.path("control").exists()).then_some(()));
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs OpenSSH")]
fn a_command_that_an_agent_runs_holds_the_seat_and_waiters_are_told_so() {
    let host = Host::simulating("p4d");
    let gate = host.gate("child");
    host.run("gpubroker run --gpus 8 sh -c 'ssh-agent hold child &'").ok();
    let in_the_way = format!("kept by flock (pid {})", host.seat("child").pid());
    let waiter = host.start("gpubroker run true");
    host.status_when("a reason", |status| {
        status.waiters.iter().any(|waiter| waiter.reason.contains(&in_the_way))
    });
    host.run("gpubroker run --timeout 0 true").fails(124, &[&in_the_way]);
    drop(gate);
    waiter.finish().ok();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs OpenSSH")]
fn a_helper_that_uses_the_gpu_keeps_it_but_an_mps_server_does_not() {
    let machine = Machine::like("perlmutter");
    machine.run("cp $(command -v sleep) nvidia-cuda-mps-server").ok();
    let gate = machine.gate("job");
    let helpers = "ssh-agent | grep -o PID=[0-9]* > agent; ./nvidia-cuda-mps-server 300 & echo $! > mps";
    let job = machine.start(&format!("gpubroker run --gpus 4 sh -c '{helpers}; hold job'"));
    machine.seat("job");
    let [agent, mps] =
        ["agent", "mps"].map(|file| Daemon::named_in(machine.run(&format!("cat {file}")).ok()));
    machine.nvml.set_processes(0, &[agent.0, mps.0]);
    drop(gate);
    job.finish().ok();
    let waiter = machine.start("gpubroker run --gpus 4 true");
    let in_the_way = format!("kept by ssh-agent (pid {})", agent.0);
    machine.status_when("a reason", |status| {
        status.waiters.iter().any(|waiter| waiter.reason.contains(&in_the_way))
    });
    machine.nvml.set_processes(0, &[mps.0]);
    waiter.finish().ok();
}

/// `first` and `later` start a line that opens a window for a command. `server` prints the server's pid.
fn only_the_jobs_windows_hold_its_seat(first: &str, later: &str, server: &str) {
    let mut host = Host::simulating("p4d");
    host.set("SCREENDIR", host.path("screens"));
    let (first_gate, _idle_gate) = (host.gate("first"), host.gate("idle"));
    host.run(&format!("gpubroker run {first} hold first")).ok();
    let window = host.seat("first");
    let server = Daemon::named_in(host.run(server).ok());
    host.status_when("the window to hold the seat", |status| {
        let seat = &status.leases[0].seats[0];
        seat.state() == SeatState::HeldByDescendants
            && seat.processes.iter().map(|process| process.pid).eq([window.pid()])
    });
    host.run(&format!("{later} hold idle")).ok();
    host.seat("idle");

    host.kill_broker();
    host.run("gpubroker run --gpus 8 --timeout 0 true").fails(124, &["7 free"]);
    host.run(&format!("{later} gpubroker run --gpus 2 hold later")).ok();
    let later = host.seat("later");
    assert!(later.gpus().split(',').all(|gpu| gpu != window.gpus()), "{later:?}");
    drop(first_gate);
    host.becomes_idle();
    assert!(is_running(server.0));
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn later_tmux_sessions_are_outside_the_lease_and_the_server_holds_nothing() {
    let new = "tmux -S tmux.socket new -d";
    only_the_jobs_windows_hold_its_seat(new, new, "tmux -S tmux.socket display -p '#{pid}'");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs screen")]
fn later_screen_windows_are_outside_the_lease_and_the_server_holds_nothing() {
    only_the_jobs_windows_hold_its_seat("screen -dmS job", "screen -S job -X screen", "ls screens");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn every_session_that_a_job_opens_is_inside_its_lease() {
    let host = Host::simulating("p4d");
    let gates = ["one", "between", "two"].map(|tag| host.gate(tag));
    let new = "tmux -S tmux.socket new -d";
    host.run(&format!("gpubroker run --gpus 8 sh -c '{new} hold one; (hold between; {new} hold two) &'"))
        .ok();
    host.status_when("the job's end", |status| {
        status.leases[0].seats[0].state() == SeatState::HeldByDescendants
    });
    let [one, between, two] = gates;
    drop(between);
    let last = host.seat("two").pid();
    drop(one);
    host.status_when("the last session", |status| {
        status.leases[0].seats[0].processes.iter().map(|process| process.pid).eq([last])
    });
    drop(two);
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn a_command_for_a_tmux_server_that_already_runs_is_refused() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("first");
    let (before, _job) = host.holding("gpubroker run --gpus 8", "before");
    host.seat("before");
    let tmux = "tmux -S tmux.socket";
    let waiter = host.start(&format!("gpubroker run {tmux} new -d true"));
    host.queued(1);
    host.run(&format!("{tmux} new -d hold first")).ok();
    let remedy = ["tmux new -d 'gpubroker run CMD'"];
    for command in ["new -d true", "-u neww true", "split-window true"] {
        host.run(&format!("gpubroker run {tmux} {command}")).fails(125, &remedy);
    }
    drop(before);
    waiter.finish().fails(125, &remedy);
    host.run(&format!("gpubroker run {tmux} list-sessions")).ok();
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs screen")]
fn a_command_for_a_screen_session_that_already_runs_is_refused() {
    let mut host = Host::simulating("p4d");
    host.set("SCREENDIR", host.path("screens"));
    let _gate = host.gate("first");
    host.run("screen -dmS job hold first").ok();
    let inside = format!("STY={}", host.seat("first").get("STY"));
    for line in ["gpubroker run screen -S job -X screen true", &format!("{inside} gpubroker run screen true")]
    {
        host.run(line).fails(125, &["screen -X screen gpubroker run CMD"]);
    }
    host.run("gpubroker run screen -S job -X title quiet").ok();
    host.run(&format!("{inside} gpubroker run screen -dm true -X screen")).ok();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn a_tmux_session_has_the_leases_variables_and_holds_it_only_if_the_job_opened_it() {
    let host = Host::simulating("p4d");
    let tmux = "tmux -S tmux.socket";
    let [running, first, second, _later] = ["running", "first", "second", "later"].map(|tag| host.gate(tag));
    // The client runs on, so the job has not ended when the other session comes.
    let job = host.start(&format!("gpubroker run {tmux} new -d -s job hold first \\; run 'hold running'"));
    let gpus = host.seat("first").gpus().to_owned();
    host.run(&format!("{tmux} new -d 'gpubroker run --gpus 2 hold run; hold later'")).ok();
    let later = host.seat("later");
    assert!(!host.seat("run").gpus().contains(&gpus));
    let variables = host.run(&format!("tr '\\0' '\\n' < /proc/{}/environ", later.pid()));
    assert!(!variables.ok().contains("CUDA_VISIBLE_DEVICES"), "{variables:?}");
    drop(running);
    job.finish().ok();

    host.run(&format!("{tmux} neww -t job: hold second")).ok();
    let window = host.seat("second");
    assert_eq!(window.get("CUDA_VISIBLE_DEVICES"), gpus);
    drop(first);
    host.status_when("the second window to hold the seat", |status| {
        status.leases[0].seats[0].processes.iter().map(|process| process.pid).eq([window.pid()])
    });
    drop(second);
    host.becomes_idle();
    assert!(is_running(later.pid()));
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn later_sessions_of_a_server_that_a_script_started_are_outside_the_lease() {
    let new = "tmux -S tmux.socket new -d";
    only_the_jobs_windows_hold_its_seat(
        &format!("env {new}"),
        new,
        "tmux -S tmux.socket display -p '#{pid}'",
    );
}
