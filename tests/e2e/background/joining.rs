//! `run --lease`.

use super::*;
use crate::safety::users::{ALICE, BOB, shared_node};

#[test]
fn commands_run_side_by_side_on_all_of_the_lease_and_keep_it() {
    let host = Host::simulating("perlmutter");
    let (gate, holder) = host.holding("gpubroker run -g 2 --from 1-2", "holder");
    let id = host.seat("holder").lease().to_owned();
    let _taken = host.holding(&format!("gpubroker run --lease {id} -g 2"), "taken");
    host.seat("taken");
    let line = format!("CUDA_VISIBLE_DEVICES=0 gpubroker run --visibility launch --lease {}", &id[..6]);
    let (guests_gate, guest) = host.holding(&line, "guest");
    for seat in [host.seat("guest"), host.granted(&line).remove(0)] {
        assert_eq!((seat.gpus(), seat.get("CUDA_VISIBLE_DEVICES")), ("1,2", "1,2"));
    }

    host.kill_broker();
    drop((gate, _taken));
    holder.finish().ok();
    host.status_when("the holder's end", |status| status.leases.len() == 2);
    host.run("gpubroker run --from 1 --timeout 0 true").fails(124, &[]);
    drop(guests_gate);
    guest.finish().ok();
    host.becomes_idle();
    host.run(&format!("gpubroker run --lease {id} true")).fails(125, &["no lease"]);
    let history = host.run("gpubroker history").stdout;
    assert!(history.lines().any(|line| line.ends_with("hold guest") && line.contains(" 1-2 ")), "{history}");
}

#[test]
fn a_lease_that_is_ending_says_so() {
    let host = Host::simulating("perlmutter");
    let _gate = host.gate("job");
    let id = detach(&host, "env --ignore-signal=TERM hold job");
    host.seat("job");
    host.run(&format!("gpubroker cancel {id}")).ok();
    host.run(&format!("gpubroker run --lease {id} true")).fails(125, &["is ending"]);
}

#[test]
fn with_an_amount_it_takes_a_part_of_the_lease() {
    let host = Host::simulating("perlmutter");
    let acquire =
        "gpubroker acquire --ttl 1h -g 2 --from 2-3 | sed -n 's/;//; s/^export GPUBROKER_LEASE=//p'";
    let inside = format!("gpubroker run --lease {}", host.run(acquire).ok());
    let _first = host.holding(&format!("{inside} -g 1"), "first");
    assert_eq!(host.seat("first").gpus(), "2");
    assert_eq!(host.granted(&format!("{inside} gpubroker run"))[0].gpus(), "3");
    host.run(&format!("{inside} -g 2 --timeout 0 true")).fails(124, &[]);
    host.run(&format!("{inside} -g 3 true")).fails(125, &["enclosing lease"]);
}

#[test]
fn it_is_a_job_of_its_own_that_also_ends_with_the_leases() {
    let host = Host::simulating("perlmutter");
    let _gate = host.gate("job");
    let outer = detach(&host, "-g 0.5 hold job");
    let [first, second] = [(); 2].map(|()| detach(&host, &format!("--lease {outer} hold job")));
    assert_eq!(column(&host.seats("job", 3), "XLA_PYTHON_CLIENT_MEM_FRACTION"), ["0.5"; 3]);
    host.run(&format!("gpubroker cancel {first}")).ok();
    assert_eq!([status_of(&host, &first), status_of(&host, &format!("--timeout 0 {outer}"))], [143, 124]);
    host.run(&format!("gpubroker cancel {outer}")).ok();
    assert_eq!([status_of(&host, &second), status_of(&host, &outer)], [143, 143]);
}

#[test]
fn a_launchs_first_rank_and_a_shell_have_seats_to_run_in_and_a_waiters_is_waited_for() {
    let host = Host::simulating("perlmutter");
    let (gate, _launch) = host.holding(&ranks(2, ""), "launch");
    let launch = host.seats("launch", 2)[0].lease().to_owned();
    let _shell = host.holding("eval \"$(gpubroker acquire --pid $$)\";", "shell");
    let _gpuless = host.holding("gpubroker run -g 0", "gpuless");
    let inside = |id: &str| format!("gpubroker run --lease {id}");
    assert_eq!(host.granted(&inside(&launch))[0].gpus(), "0");
    assert_eq!(host.granted(&inside(host.seat("shell").lease()))[0].gpus(), host.seat("shell").gpus());

    for (id, words) in [(host.seat("gpuless").lease(), "has no GPU"), ("train", "no lease")] {
        host.run(&format!("{} true", inside(id))).fails(125, &[words]);
    }
    let (waiters_gate, waiter) = (host.gate("waiter"), detach(&host, "-g 3 hold waiter"));
    host.run(&format!("{} --timeout 0 true", inside(&waiter))).fails(124, &["has no GPUs yet"]);
    host.run(&format!("{} --detach true", inside(&waiter))).fails(125, &["still waiting"]);
    let guest = host.start(&format!("{} hold guest", inside(&waiter[..6])));
    guest.says("waiting");
    drop(gate);
    assert_eq!(host.seat("guest").gpus(), host.seat("waiter").gpus());
    drop(waiters_gate);
    assert_eq!(status_of(&host, &waiter), 0);
}

#[test]
fn a_command_on_the_leases_gpu_is_no_intruder() {
    let machine = Machine::like("perlmutter");
    let _holder = machine.holding("gpubroker run", "holder");
    let _guest =
        machine.holding(&format!("gpubroker run --lease {}", machine.seat("holder").lease()), "guest");
    let guest = machine.seat("guest").pid();
    [0, 1].into_iter().for_each(|gpu| machine.nvml.set_processes(gpu, &[guest]));
    let status = machine.status_when("a reading", |status| status.gpus[1].state() == v1::GpuState::Withheld);
    assert_eq!(status.gpus[0].intruders, []);
}

#[test]
#[cfg_attr(not(have_landlock), ignore = "needs Landlock")]
fn the_leases_fence_holds_for_it_too() {
    let machine = Machine::like("perlmutter");
    let _holder = machine.holding("gpubroker run --fence", "holder");
    let count =
        "sh -c 'for file in root/dev/nvidia[0-9]; do cat $file 2> /dev/null && echo open; done; true'";
    let inside = format!("gpubroker run --lease {}", machine.seat("holder").lease());
    assert_eq!(machine.run(&format!("{inside} {count}")).ok(), "open");
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn only_its_user_may_run_in_a_lease() {
    let (host, _broker) = shared_node("");
    let _holder = host.holding(&format!("{ALICE} gpubroker run"), "holder");
    let inside = format!("gpubroker run --lease {} true", host.seat("holder").lease());
    for other in [BOB, ""] {
        host.run(&format!("{other} {inside}")).fails(125, &["another user, and only they can run in it"]);
    }
    host.run(&format!("{ALICE} {inside}")).ok();
}
