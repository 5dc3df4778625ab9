//! Mixed launches while jobs are cancelled and moved in the queue, and while ranks, launchers, waiters and
//! brokers are killed at random. Each job takes a lock file for each of its GPUs, so the check does not
//! depend on the broker.
//!
//! `GPUBROKER_CHAOS=LAUNCHES,KILLS` sets the size of the run.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::ffi::OsStrExt,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal},
};

use crate::support::*;

/// Each kind of job has a name and a run time, for the queue to learn.
const KINDS: u8 = 4;

fn random_launch(random: &mut fastrand::Rng) -> String {
    let kind = random.u8(..KINDS);
    let mut work = format!("occupy sh -c 'echo >> ran; sleep 0.0{kind}'");
    let limit = match random.u8(..20) {
        0 => {
            work = "occupy sh -c 'echo >> ran; sleep 1'".to_owned();
            "100ms"
        }
        1..8 => "1m",
        _ => "",
    };
    let priority = if random.u8(..5) == 0 { random.i8(-2..=2) } else { 0 };
    let line = random_interface(random, &work);
    format!("export GPUBROKER_NAME=kind-{kind} GPUBROKER_TIME={limit} GPUBROKER_PRIORITY={priority}; {line}")
}

fn random_interface(random: &mut fastrand::Rng, work: &str) -> String {
    let (gpus, count) = (random.usize(1..=4), random.usize(2..=4));
    match random.u8(..12) {
        0 if cfg!(have_tools) => format!("{HYDRA} -n {count} gpubroker-shim --timeout 20 {work}"),
        1 if cfg!(have_tools) && random.u8(..4) == 0 => {
            format!("TMPDIR=$(mktemp -d) {OPEN_MPI_4} -n {count} gpubroker-shim --timeout 20 {work}")
        }
        0..=2 => format!("{} {work}", ranks(count, "--timeout 5")),
        3 => format!("gpubroker run --gpus {gpus} setsid --fork {work}"),
        4 => format!("gpubroker run --gpus {gpus} xargs -a <(seq {count}) -P 0 -I % gpubroker run {work}"),
        5 => format!("gpubroker run --gpus {gpus} --timeout 20ms {work}"),
        6 => format!("gpubroker run --gpus 1/{count} {}", work.replace("occupy", "occupy --shared")),
        7 => format!("eval \"$(gpubroker acquire --gpus {gpus} --pid $$)\"; {work}; gpubroker release"),
        8 if cfg!(have_tools) => {
            format!("gpubroker launch --launcher {HYDRA} -n {count} --timeout 20 {work}")
        }
        9 => format!("id=$(gpubroker run --detach --gpus {gpus} {work}) && gpubroker wait --timeout 20 $id"),
        _ => format!("gpubroker run --gpus {gpus} {work}"),
    }
}

/// A command's name, and a line that succeeds if the command found its job.
fn random_control(random: &mut fastrand::Rng) -> (&'static str, String) {
    let new_job = "$(gpubroker run --detach --gpus 6 occupy sleep 0.05)";
    match random.u8(..4) {
        0 => ("cancel", format!("gpubroker cancel --name kind-{}", random.u8(..KINDS))),
        1 => ("cancel", format!("gpubroker cancel {new_job}")),
        _ => ("priority", format!("gpubroker priority {new_job} {}", random.u8(..4))),
    }
}

/// Kills one of this host's brokers, or one of its other processes. Returns whether there was one.
fn kill_one(host: &Host, random: &mut fastrand::Rng, broker: bool) -> bool {
    let private_dir = host.path("private");
    let has = |pid: i32, file: &str, text: &[u8]| {
        fs::read(format!("/proc/{pid}/{file}"))
            .is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text))
    };
    let mut pids: Vec<i32> = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    random.shuffle(&mut pids);
    // Where there is a pidfd, it is opened first, so a pid that another test has reused since is never hit.
    pids.into_iter().any(|pid| {
        let victim = Pid::from_raw(pid).unwrap();
        let pidfd = pidfd_open(victim, PidfdFlags::empty());
        [&b"serve\0--background"[..], b"serve\0--socket"].iter().any(|words| has(pid, "cmdline", words))
            == broker
            && has(pid, "environ", private_dir.as_os_str().as_bytes())
            && match pidfd {
                Err(Errno::NOSYS) => kill_process(victim, Signal::KILL).is_ok(),
                pidfd => pidfd.and_then(|pidfd| pidfd_send_signal(pidfd, Signal::KILL)).is_ok(),
            }
    })
}

#[test]
fn random_kills_cause_no_overlap_and_no_leak() {
    run_amid_kills(&Host::simulating("p4d"), &[String::new()]);
}

/// On the live path, two users have private brokers, and two share one that root runs.
#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn random_kills_cause_no_overlap_and_no_leak_between_users_and_their_brokers() {
    let mut host = Host::bare();
    let tree = sysfs_tree::SysfsTree::write(&host.path("root"), &inventory("p4d"));
    host.set("GPUBROKER_SYSFS_ROOT", tree.root());
    fake_nvml::FakeNvml::env_for(&host.path("nvml"))
        .into_iter()
        .for_each(|(name, value)| host.set(name, value));
    host.share_with_all_users();
    // Both users write to the files that the jobs make.
    host.run("chmod -R a+rwX root; chmod -t .").ok();
    let user = |(name, socket)| {
        let own = format!("XDG_STATE_HOME=$PWD/state-{name} GPUBROKER_PRIVATE_DIR=$PWD/private-{name}");
        format!(
            "umask 0; {own} GPUBROKER_SOCKET={socket} setpriv --reuid {name} --regid 65534 --clear-groups"
        )
    };
    let users = [("daemon", ""), ("nobody", ""), ("bin", "$PWD/shared.sock"), ("sys", "$PWD/shared.sock")];
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        // As systemd would, it starts the shared broker again.
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let mut broker = host.start("gpubroker serve --socket $PWD/shared.sock --log warn");
                while !broker.has_ended() && !is_over.load(Relaxed) {
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
        let outcome = scope.spawn(|| run_amid_kills(&host, &users.map(user))).join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
}

/// Each of `users` is the start of a command line.
fn run_amid_kills(host: &Host, users: &[String]) {
    let run = |user: &str, line: &str| {
        host.run(&format!("{user} bash --norc -c '{}'", line.replace('\'', r"'\''")))
    };
    let size = std::env::var("GPUBROKER_CHAOS").unwrap_or("200,20".to_owned());
    let (launches, broker_kills) = size
        .split_once(',')
        .map(|(a, b)| (a.parse::<usize>().unwrap(), b.parse::<usize>().unwrap()))
        .unwrap();
    let (started, succeeded) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let (mut brokers_killed, mut others_killed) = (0, 0);
    let controls = Mutex::new(BTreeMap::from([("cancel", 0), ("priority", 0)]));

    thread::scope(|scope| {
        let (started, succeeded, controls) = (&started, &succeeded, &controls);
        let launch_until_done = move |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            while started.fetch_add(1, Relaxed) < launches {
                let user = &users[seed as usize % users.len()];
                succeeded.fetch_add(run(user, &random_launch(&mut random)).status.success().into(), Relaxed);
                if random.u8(..8) == 0 {
                    let (verb, line) = random_control(&mut random);
                    let has_acted = run(user, &line).status.success();
                    *controls.lock().unwrap().entry(verb).or_default() += usize::from(has_acted);
                }
            }
        };
        let launchers: Vec<_> = (0..12).map(|seed| scope.spawn(move || launch_until_done(seed))).collect();
        let mut random = fastrand::Rng::with_seed(99);
        while !launchers.iter().all(|launcher| launcher.is_finished()) {
            let progress = started.load(Relaxed).min(launches);
            if brokers_killed < broker_kills.min(progress * broker_kills * 11 / 10 / launches)
                && kill_one(host, &mut random, true)
            {
                brokers_killed += 1;
                // Every other time, its successor is hit as soon as it exists, while it opens the store.
                let hit_successor = brokers_killed < broker_kills
                    && random.bool()
                    && (0..20).any(|_| kill_one(host, &mut random, true));
                brokers_killed += usize::from(hit_successor);
            }
            if others_killed < progress / 5 {
                others_killed += usize::from(kill_one(host, &mut random, false));
            }
            thread::sleep(Duration::from_millis(random.u64(1..10)));
        }
    });

    assert_eq!(host.overlaps(), "");
    for user in users {
        run(user, "gpubroker run --gpus 8 --timeout 60 occupy true").ok();
        wait_for("an idle broker", || run(user, "gpubroker status").ok().contains(" 0 leases").then_some(()));
    }
    assert_eq!(host.overlaps(), "");
    let (succeeded, tasks) = (succeeded.into_inner(), fs::read(host.path("ran")).unwrap().len());
    let set_aside = host.run("find . -name '*damaged*'").ok().lines().count();
    println!(
        "{launches} launches ({succeeded} ended well), {tasks} tasks, {brokers_killed} brokers and {others_killed} others killed, {set_aside} stores set aside"
    );
    let controls = controls.into_inner().unwrap();
    println!("commands that found their job: {controls:?}");
    assert!(controls.values().sum::<usize>() > 0);
    assert!(succeeded > launches / 2 && brokers_killed > broker_kills / 2);
}
