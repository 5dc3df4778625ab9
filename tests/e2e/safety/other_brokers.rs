//! Several brokers on one live-path node.

use std::{fs, ops::Deref, path::Path};

use gpubroker_broker::inventory::{GpuKey, Inventory};
use gpubroker_proto::v1::GpuState;
use rustix::process::Signal;

use crate::support::{fake_nvml::split_into_mig, *};

/// A second broker. One that started on demand would not be told where the fake NVML keeps its state.
struct Other {
    _broker: Job,
    host: Host,
}

impl Deref for Other {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// Two brokers of a node with four GPUs.
fn two() -> (Machine, Other) {
    two_on(&inventory("perlmutter"))
}

fn two_on(node: &Inventory) -> (Machine, Other) {
    let machine = Machine::new(node, "", |_, _| {});
    let host = machine.neighbour();
    (machine, Other { _broker: host.serve(""), host })
}

/// The GPUs that the broker does not hand out.
#[track_caller]
fn withheld(host: &Host) -> Vec<usize> {
    let gpus = host.status().gpus.into_iter().enumerate();
    gpus.filter(|(_, gpu)| gpu.state() == GpuState::Withheld).map(|(index, _)| index).collect()
}

#[track_caller]
fn comes_to_withhold(host: &Host, gpus: &[usize]) {
    wait_for(&format!("GPUs {gpus:?} to be withheld"), || (withheld(host) == gpus).then_some(()));
}

fn keeper_of(broker: u32) -> Option<u32> {
    let children = fs::read_to_string(format!("/proc/{broker}/task/{broker}/children")).unwrap();
    children.split_whitespace().map(|pid| pid.parse().unwrap()).find(|&pid| is_running(pid))
}

#[test]
fn a_waiter_starts_when_the_other_brokers_job_ends() {
    let (machine, other) = two();
    let (gate, _job) = machine.holding("gpubroker run --from 0-2 --gpus 3", "first");
    machine.nvml.set_processes(0, &[machine.seat("first").pid()]);
    assert_eq!(other.granted("gpubroker run")[0].gpus(), "3");
    assert_eq!(other.status().gpus[0].intruders, []);
    other.run("gpubroker run --gpus 1/8 --from 0 --timeout 0 true").fails(124, &["GPU 0", "another broker"]);

    let waiter = other.start("gpubroker run --gpus 4 true");
    other.queued(1);
    machine.nvml.set_processes(0, &[]);
    drop(gate);
    waiter.finish().ok();
    comes_to_withhold(&machine, &[]);
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn users_and_containers_exclude_each_other_and_status_names_the_user() {
    let machine = Machine::like("perlmutter");
    let mut other = machine.neighbour();
    machine.run("chmod -R a+rwX root").ok();
    other.share_with_all_users();
    let as_nobody = "setpriv --reuid nobody --regid 65534 --clear-groups";
    let own_shm = "unshare --mount --pid --fork --kill-child --mount-proc sh -c \
                   'mount -t tmpfs shm /dev/shm; unset GPUBROKER_PRIVATE_DIR; exec \"$@\"' -";
    // It has another sysfs, as with its own network, and the same device files.
    let own_sysfs = "cp -a $GPUBROKER_SYSFS_ROOT/sys copy; unshare --mount --net sh -c \
                     'mount --bind copy $GPUBROKER_SYSFS_ROOT/sys; exec \"$@\"' -";
    let places = [
        (format!("GPUBROKER_PRIVATE_DIR=private-1 {as_nobody}"), "nobody"),
        (format!("GPUBROKER_PRIVATE_DIR=private-2 {as_nobody} unshare -Ur"), "nobody"),
        (own_shm.to_owned(), "root"),
        (own_sysfs.to_owned(), "root"),
    ];
    let _jobs = Vec::from_iter(places.iter().enumerate().map(|(index, (place, user))| {
        let job = other.holding(&format!("{place} gpubroker run"), &index.to_string());
        let gpu: usize = other.seat(&index.to_string()).get("GPUBROKER_LEASE_GPUS").parse().unwrap();
        assert_eq!(withheld(&machine).len(), index + 1, "{place}");
        assert_eq!(machine.status().gpus[gpu].reason, format!("leased to {user} by another broker"));
        job
    }));
    assert!(machine.run("gpubroker status").ok().contains("leased to nobody"));
}

#[test]
fn a_job_keeps_its_gpus_after_its_broker_and_no_longer() {
    for end in ["kill -KILL $0", "kill -TERM $0", "kill -INT -$0", "gpubroker stop"] {
        let (machine, other) = two();
        let (first, _job) = machine.holding("gpubroker run --from 0", "first");
        let (orphan, _parent) = machine.holding("gpubroker run --from 1 setsid --fork", "orphan");
        let unmarked = machine.start("sleep 600");
        machine.run(&format!("gpubroker acquire --from 2 --pid {}", unmarked.pid())).ok();
        _ = (machine.seat("first"), machine.seat("orphan"));
        // Its wish for GPU 3 ends with the broker too.
        let _waiter = machine.start("gpubroker run --gpus 4 true");
        machine.queued(1);
        machine.run(&format!("bash -c '{end}' {}", machine.broker.pid())).ok();
        wait_for("the broker's end", || (!is_running(machine.broker.pid())).then_some(()));

        comes_to_withhold(&other, &[0, 1, 2]);
        drop(first);
        comes_to_withhold(&other, &[1, 2]);
        unmarked.kill();
        comes_to_withhold(&other, &[1]);
        let waiter = other.start("gpubroker run --gpus 4 true");
        other.queued(1);
        drop(orphan);
        waiter.finish().ok();
    }
}

#[test]
fn a_time_to_live_runs_out_without_its_broker() {
    let (machine, other) = two();
    machine.run("gpubroker acquire --from 0 --ttl 1s && gpubroker acquire --from 1 --ttl 3m").ok();
    machine.kill_broker();
    comes_to_withhold(&other, &[1]);
    // The next broker takes the lock over, and so can give it up.
    let _next = machine.serve("");
    let status = machine.status_when("one lease", |status| status.leases.len() == 1);
    machine.run(&format!("gpubroker release {}", status.leases[0].id)).ok();
    comes_to_withhold(&other, &[]);
}

#[test]
fn restarts_leave_no_gap_and_a_broker_is_no_stranger_to_itself() {
    let (mut machine, other) = two();
    let (gate, _job) = machine.holding("gpubroker run --gpus 1/2 --from 0", "job");
    machine.seat("job");
    let _prober =
        other.start("until gpubroker run --from 0 --timeout 0 touch intruded; do touch tried; done");
    wait_for("a try", || other.path("tried").exists().then_some(()));
    for _ in 0..6 {
        let keeper = keeper_of(machine.broker.pid()).unwrap();
        machine.restart_broker();
        machine.run("gpubroker run --gpus 1/2 --from 0 --timeout 0 true").ok();
        machine.status_when("one lease", |status| status.leases.len() == 1);
        wait_for("the old keeper's end", || (!is_running(keeper)).then_some(()));
    }
    assert!(!other.path("intruded").exists());
    drop(gate);
    wait_for("the other's turn", || other.path("intruded").exists().then_some(()));
}

#[test]
fn a_keeper_that_is_killed_is_replaced() {
    let (machine, other) = two();
    let _job = machine.holding("gpubroker run --from 0", "job");
    machine.seat("job");
    let keeper = keeper_of(machine.broker.pid()).unwrap();
    kill(keeper, Signal::KILL);
    wait_for("another keeper", || keeper_of(machine.broker.pid()).filter(|&pid| pid != keeper));
    machine.status();
    machine.kill_broker();
    assert_eq!(withheld(&other), [0]);
}

#[test]
fn a_large_waiter_gets_through_streams_of_small_jobs_at_both_brokers() {
    let (machine, other) = two_on(&inventory("p4d"));
    let stream = "seq 12 | xargs -P 0 -I % sh -c 'until [ -e done ]; do gpubroker run sh -c \"touch ran; sleep 0.%\"; done'";
    let streams = [&*machine, &*other].map(|host| (host, host.start(stream)));
    streams.iter().for_each(|(host, _)| wait_for("a job", || host.path("ran").exists().then_some(())));
    other.run("gpubroker run --gpus 8 true").ok();
    for (host, stream) in streams {
        host.run("touch done").ok();
        stream.finish().ok();
    }
}

#[test]
fn brokers_that_each_hold_half_and_want_all_do_not_deadlock() {
    let (machine, other) = two();
    let hosts = [&*other, &*machine];
    let halves = hosts.map(|host| (host.holding("gpubroker run --gpus 2", "half"), host.seat("half")));
    let waiters = hosts.map(|host| {
        let waiter = host.start("gpubroker run --gpus 4 true");
        waiter.says("waiting");
        waiter
    });
    drop(halves);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().ok());
}

#[test]
fn a_gpu_goes_to_the_older_waiter_though_its_own_broker_has_one_too() {
    let (machine, other) = two();
    let (gate, _job) = machine.holding("gpubroker run --from 0", "job");
    machine.seat("job");
    let order = machine.path("order");
    let waiters = [(&*other, "older"), (&*machine, "younger")].map(|(host, name)| {
        let waiter =
            host.start(&format!("gpubroker run --from 0 sh -c 'echo {name} >> {}'", order.display()));
        waiter.says("waiting");
        waiter
    });
    drop(gate);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().ok());
    assert_eq!(fs::read_to_string(order).unwrap(), "older\nyounger\n");
}

#[test]
fn free_gpus_are_kept_neither_behind_an_older_job_nor_for_a_frozen_broker() {
    let (machine, other) = two();
    let (older, _job) = machine.holding("gpubroker run --from 0", "older");
    machine.seat("older");
    let large = other.start("gpubroker run --gpus 4 true");
    large.says("waiting");
    other.run("gpubroker run --timeout 0 true").ok();
    let (younger, _job) = machine.holding("gpubroker run --from 1 --timeout 0", "younger");
    machine.seat("younger");

    drop(older);
    comes_to_withhold(&machine, &[0, 2, 3]);
    other.run("gpubroker run --timeout 0 true").fails(124, &["kept for"]);
    let frozen = other.status().broker_pid;
    kill(frozen, Signal::STOP);
    machine.run("gpubroker run --gpus 3 true").ok();
    kill(frozen, Signal::CONT);
    drop(younger);
    large.finish().ok();
}

#[test]
fn a_job_does_not_wait_for_its_own_gpus_at_another_broker() {
    let (machine, other) = two();
    let inner = format!(
        "env -u GPUBROKER_SOCKET GPUBROKER_PRIVATE_DIR={} gpubroker run --gpus 3 true",
        other.path("private").display()
    );
    // `su` resets the limit that holds the mark.
    for wrapper in ["", "prlimit --locks=unlimited"] {
        machine
            .run(&format!("gpubroker run --gpus 2 {wrapper} {inner}"))
            .fails(125, &["lease of another broker", "GPUBROKER_SOCKET"]);
        machine.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn nor_does_it_under_a_login_as_another_user() {
    let machine = Machine::like("perlmutter");
    let mut other = machine.neighbour();
    machine.run("chmod -R a+rwX root").ok();
    other.share_with_all_users();
    let variables = format!(
        "PATH={} GPUBROKER_PRIVATE_DIR={} GPUBROKER_SYSFS_ROOT={}",
        other.path("bin").display(),
        other.path("private-nobody").display(),
        machine.tree.root().display()
    );
    let login = |options| {
        machine.run(&format!(
            "gpubroker run --gpus 2 su - nobody -s /bin/sh -c '{variables} gpubroker run {options} /bin/true'"
        ))
    };
    login("--gpus 3").fails(125, &["lease of another broker"]);
    login("--gpus 2").ok();
}

#[test]
fn a_frozen_broker_keeps_only_its_running_jobs_gpus_and_later_grants_none_twice() {
    let (machine, other) = two();
    let (ends, _job) = machine.holding("gpubroker run --from 0", "ends");
    let _runs = machine.holding("gpubroker run --from 1", "runs");
    _ = (machine.seat("ends"), machine.seat("runs"));
    let (late, _waiter) = machine.holding("gpubroker run --from 0", "late");
    machine.queued(1);
    // It must be stopped between two steps.
    let broker = machine.broker.pid();
    wait_for("an idle moment", || {
        kill(broker, Signal::CONT);
        let is_idle = fs::read_to_string(format!("/proc/{broker}/stat")).unwrap().contains(") S ");
        is_idle.then(|| kill(broker, Signal::STOP))
    });
    drop(ends);
    let (theirs, _their_job) = other.holding("gpubroker run --from 0", "theirs");
    other.seat("theirs");
    assert_eq!(withheld(&other), [1]);

    kill(broker, Signal::CONT);
    let status = machine.status_when("the job's end", |status| status.leases.len() == 1);
    assert_eq!((status.waiter_count, status.gpus[0].state()), (1, GpuState::Withheld));
    drop(theirs);
    machine.seat("late");
    comes_to_withhold(&other, &[0, 1]);
    drop(late);
    comes_to_withhold(&other, &[1]);
}

#[test]
fn parts_of_one_card_are_locked_apart() {
    let mut mig = inventory("perlmutter");
    split_into_mig(&mut mig, 0, &[0, 1]);
    let mut partitioned = inventory("frontier");
    partitioned.links.clear();
    let bus_id = partitioned.gpus[0].key.bus_id;
    partitioned.gpus[1].locality = partitioned.gpus[0].locality.clone();
    (0..2).for_each(|number| {
        partitioned.gpus[usize::from(number)].key = GpuKey { bus_id, partition: Some(number) }
    });
    for node in [mig, partitioned] {
        let (machine, other) = two_on(&node);
        let _job = machine.holding("gpubroker run --from 1", "job");
        machine.seat("job");
        assert_eq!(withheld(&other), [1]);
    }
}

#[test]
fn simulated_nodes_and_other_roots_are_independent() {
    let (machine, another) = (Machine::like("perlmutter"), Machine::like("perlmutter"));
    let simulated = [(); 2].map(|()| Host::simulating("perlmutter"));
    let hosts = [&*machine, &*another, &simulated[0], &simulated[1]];
    let _jobs =
        hosts.map(|host| (host.holding("gpubroker run --gpus 4 --timeout 0", "job"), host.seat("job")));
}

#[test]
fn neither_a_job_nor_an_idle_broker_has_a_lock_file_open() {
    let mut machine = Machine::like("perlmutter");
    machine.host.set("GPUBROKER_DRIVER_IDLE", "100ms");
    machine.restart_broker();
    let has_one = |pid: u32| {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let is_one =
            |path: &Path| path.ends_with("root/sys") || path.starts_with(machine.tree.root().join("dev"));
        files.flat_map(|file| fs::read_link(file.path())).any(|path| is_one(&path))
    };
    let (gate, _job) = machine.holding("gpubroker run", "job");
    let broker = machine.broker.pid();
    assert!(!has_one(machine.seat("job").pid()) && has_one(broker));
    drop(gate);
    wait_for("the broker to let go", || (!has_one(broker) && keeper_of(broker).is_none()).then_some(()));
}
