//! A broker that is frozen is given up on. One that is only slow is waited for.

use std::{
    io::Read,
    os::unix::net::{UnixListener, UnixStream},
};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn commands_give_up_on_a_frozen_broker_and_a_waiter_without_a_timeout_does_not() {
    let host = Host::simulating("p4d");
    let (gate, _job) = host.holding("gpubroker run --gpus 8", "job");
    let lease = host.seat("job").lease().to_owned();
    let early = host.start("gpubroker run true");
    let broker = host.queued(1).broker_pid;
    kill(broker, Signal::STOP);
    let late = host.start("gpubroker-shim true");
    let others =
        ["run --detach true", "acquire --json --ttl 1ms", "launch --dry-run --launcher ./srun -n 1 true"];
    host.write("srun", "#!/bin/sh\n");
    let others = others.map(|command| host.start(&format!("gpubroker {command}")));
    let successor = host.start("gpubroker serve");
    let commands = [
        "status",
        "history",
        "cancel --mine",
        "priority abc 1",
        "stop --if-idle",
        &format!("release {lease}"),
        "run --timeout 0 true",
        "run --timeout 2 true",
        "acquire --ttl 1h --timeout 2",
    ];
    for command in commands.map(|command| host.start(&format!("gpubroker {command}"))) {
        let outcome = command.finish();
        let (_, rest) = outcome.fails(124, &["stopped or hung"]).stderr.split_once("answered for ").unwrap();
        assert!(rest.split(' ').next().unwrap().parse::<u32>().unwrap() < 90, "it was not the last resort");
    }
    successor.finish().fails(125, &[&format!("(pid {broker}) but does not answer")]);

    let waiters = Vec::from_iter([early, late].into_iter().chain(others));
    waiters.iter().for_each(|waiter| waiter.says("waiting: the broker does not answer"));

    kill(broker, Signal::CONT);
    drop(gate);
    for outcome in waiters.into_iter().map(Job::finish) {
        outcome.ok();
        assert_eq!(outcome.stderr.matches("does not answer").count(), 1, "{outcome:?}");
    }
    host.becomes_idle();
}

#[test]
fn a_command_does_not_ask_again_after_it_has_given_up() {
    let give_up = |command: &str| {
        let mut host = Host::simulating("p4d");
        // It takes connections and says nothing, as a frozen broker does.
        let listener = UnixListener::bind(host.path("frozen")).unwrap();
        host.set("GPUBROKER_SOCKET", host.path("frozen"));
        host.run(&format!("gpubroker {command}")).fails(124, &["stopped or hung"]);
        listener.set_nonblocking(true).unwrap();
        let is_a_call = |mut stream: &UnixStream| stream.read(&mut [0]).is_ok_and(|count| count > 0);
        let calls = listener.incoming().map_while(Result::ok).filter(is_a_call);
        assert_eq!(calls.count(), 1, "{command}");
    };
    std::thread::scope(|threads| {
        for command in ["cancel --mine", "cancel abc", "priority abc 1"] {
            threads.spawn(move || give_up(command));
        }
    });
}

#[test]
fn a_broker_that_loads_a_cold_driver_is_waited_for_at_its_start_and_after_being_idle() {
    let mut machine = Machine::like("perlmutter");
    machine.kill_broker();
    machine.host.set("GPUBROKER_DRIVER_IDLE", "100ms");
    machine.nvml.set_init_hung(true);
    // As a client starts it: the socket first, then the driver.
    machine.broker = machine.start("gpubroker serve --background");
    wait_for("the socket", || UnixStream::connect(machine.socket()).ok());
    // It gives up after longer than a request with no time to wait would.
    let frozen = Host::simulating("p4d");
    kill(frozen.status().broker_pid, Signal::STOP);

    for _ in ["starting", "idle"] {
        let requests = ["run --timeout 0 true", "acquire --ttl 1s --timeout 0"]
            .map(|command| machine.start(&format!("gpubroker {command}")));
        frozen.run("gpubroker run --timeout 4 true").fails(124, &["stopped or hung"]);
        machine.nvml.set_init_hung(false);
        requests.into_iter().for_each(|request| _ = request.finish().ok());
        wait_for("the broker to let the driver go", || (!machine.nvml.is_held_open()).then_some(()));
        machine.nvml.set_init_hung(true);
    }
}
