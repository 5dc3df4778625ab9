//! `cancel`, ids, and which processes are ended.

use rustix::process::Signal;

use super::*;

#[test]
fn a_waiters_id_is_shown_and_becomes_its_leases() {
    let host = Host::simulating("p4d");
    let (gate, _job) = host.holding("gpubroker run --gpus 8", "job");
    host.seat("job");
    let waiter = host.start("gpubroker run printenv GPUBROKER_LEASE");
    let id = host.queued(1).waiters.remove(0).id;
    waiter.says(&id);
    assert!(host.run("gpubroker status").ok().contains(&id));
    host.run(&format!("gpubroker release {id}")).fails(125, &["still waiting", "gpubroker cancel"]);
    drop(gate);
    assert_eq!(waiter.finish().ok(), id);
}

#[test]
fn a_cancelled_waiter_exits_with_125_and_others_stay() {
    let host = Host::simulating("p4d");
    let (gate, job) = host.holding("gpubroker run --gpus 8", "job");
    host.seat("job");
    let [first, second, third] =
        ["sweep", "sweep", "other"].map(|name| host.start(&format!("gpubroker run --name {name} echo ran")));
    host.queued(3);
    assert_eq!(host.run("gpubroker cancel --name sweep").ok().matches("withdrew").count(), 2);
    for waiter in [first, second] {
        assert_eq!(waiter.finish().fails(125, &["was cancelled while"]).stdout, "");
    }
    host.run("gpubroker cancel --name sweep").fails(125, &["no waiter or lease named \"sweep\""]);
    drop(gate);
    job.finish().ok();
    assert_eq!(third.finish().ok(), "ran");
}

#[test]
fn a_launch_has_its_id_and_can_be_cancelled_while_it_is_gathered() {
    let host = Host::simulating("p4d");
    let rank = |launch, number| {
        host.start(&format!(
            "PALS_APID={launch} PALS_LOCAL_SIZE=2 PALS_LOCAL_RANKID={number} gpubroker-shim printenv GPUBROKER_LEASE"
        ))
    };
    let id = || host.status_when("a launch", |status| status.waiter_count == 1).waiters.remove(0).id;
    let early = rank(1, 0);
    host.run(&format!("gpubroker cancel {}", id())).ok();
    early.finish().fails(125, &["cancelled"]);
    rank(1, 1).finish().fails(125, &["cancelled"]);

    let (_early, id) = (rank(2, 0), id());
    assert_eq!(rank(2, 1).finish().ok(), id);
}

#[test]
fn any_unique_prefix_will_do_and_an_ambiguous_one_lists_the_matches() {
    let host = Host::simulating("p4d");
    host.run("for _ in $(seq 17); do gpubroker acquire --gpus 0.1 --ttl 1h --json; done").ok();
    let mut ids = Vec::from_iter(host.status().leases.into_iter().map(|lease| lease.id));
    ids.sort();
    let alike = ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap();
    for command in ["cancel", "release", "renew"] {
        host.run(&format!("gpubroker {command} {}", &alike[0][..1]))
            .fails(125, &[&alike[0], &alike[1], "more digits"]);
    }
    let short = |index: usize| &ids[index][..5];
    host.run(&format!("gpubroker renew ' {} ' && gpubroker release {}", short(0).to_uppercase(), short(0)))
        .ok();
    let outcome = host.run(&format!("gpubroker cancel {},{} {} {}", short(1), ids[2], ids[2], ids[0]));
    let said =
        outcome.fails(125, &[&ids[0]]).stdout.lines().map(|line| line.split_once(';').unwrap().0.to_owned());
    assert_eq!(
        Vec::from_iter(said),
        [1, 2].map(|index| format!("revoked {}: its holder gets no signal", ids[index]))
    );
    host.status_when("three to end", |status| status.leases.len() == 14);

    for arguments in ["", "''", "--name ''", "xyz", "0123456789abc", "--mine --name a"] {
        host.run(&format!("gpubroker cancel {arguments}")).fails(125, &[]);
    }
    assert_eq!(host.run("gpubroker cancel --mine").ok().lines().count(), 14);
    host.becomes_idle();
    assert_eq!(host.run("gpubroker cancel --mine").ok(), "you have no waiter and no lease");
}

fn every_descendant_is_ended() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("job");
    let job = host.start(
        "gpubroker run --gpus 4 bash -c 'setsid --fork hold job; env -u GPUBROKER_LEASE_MARK hold job &
           gpubroker run --gpus 2 gpubroker run hold job & gpubroker run --gpus 0 hold job & hold job & wait'",
    );
    let _neighbour = host.holding("gpubroker run", "neighbour");
    let (seats, neighbour) = (host.seats("job", 5), host.seat("neighbour"));
    kill(job.pid(), Signal::STOP);
    let lease = host.status().leases.into_iter().find(|lease| lease.name.starts_with("bash")).unwrap();
    assert_eq!(host.run(&format!("gpubroker cancel {}", lease.id)).ok(), format!("ending {}", lease.id));

    assert_eq!(was_ended_by(job, libc::SIGTERM).stderr.matches("was cancelled").count(), 1);
    seats.iter().for_each(|seat| ends(seat.pid()));
    assert!(history(&host, 4).iter().all(|lease| cause(lease) == Some(TerminationCause::Cancelled)));
    assert!(is_running(neighbour.pid()));
}

#[test]
fn detached_stopped_and_nested_processes_are_ended_and_no_others() {
    every_descendant_is_ended();
}

#[test]
fn the_same_processes_are_ended_without_pidfds() {
    seccomp::as_on_linux_4_18(every_descendant_is_ended);
}

#[test]
fn a_job_without_gpus_takes_the_jobs_that_it_started_with_it() {
    let host = Host::simulating("p4d");
    let _flow =
        host.holding("gpubroker run --gpus 0 --name flow bash -c 'gpubroker run \"$@\" & wait' -", "task");
    let task = host.seat("task");
    host.run("gpubroker cancel --name flow").ok();
    ends(task.pid());
    host.becomes_idle();
}

#[test]
fn a_script_that_took_a_lease_is_ended_and_does_not_go_on_without_it() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("step");
    let script = host.start("sleep 0.05; eval \"$(gpubroker acquire --pid $$)\"; hold step; echo next step");
    host.run(&format!("gpubroker cancel {}", host.seat("step").lease())).ok();
    assert_eq!(was_ended_by(script, libc::SIGTERM).stdout, "");
    host.becomes_idle();
}

#[test]
fn a_process_that_was_named_with_pid_is_ended() {
    let host = Host::simulating("p4d");
    for (limit, then) in [("", "gpubroker cancel --name other"), ("--time 1s", "true")] {
        let holder = host.start("exec sleep 100");
        host.run(&format!("gpubroker acquire --pid {} --name other --json {limit} && {then}", holder.pid()))
            .ok();
        was_ended_by(holder, libc::SIGTERM);
        host.becomes_idle();
    }
    let mut holder = host.start("exec sleep 100");
    host.run(&format!("gpubroker acquire --pid {} --json", holder.pid())).ok();
    host.run(&format!("gpubroker release {}", host.status().leases[0].id)).ok();
    host.becomes_idle();
    assert!(!holder.has_ended(), "a release ends nothing");
}

#[test]
fn a_waiter_that_is_not_back_after_a_restart_can_be_cancelled() {
    let host = Host::simulating("p4d");
    for (tag, selection) in [("a", "ID"), ("b", "--name echo"), ("c", "--mine")] {
        let (gate, job) = host.holding("gpubroker run --gpus 8", tag);
        host.status_when("the job", |status| status.leases.len() == 1);
        let waiter = host.start("gpubroker run echo ran");
        let id = host.queued(1).waiters.remove(0).id;
        waiter.says(&id);
        kill(waiter.pid(), Signal::STOP);
        host.kill_broker();
        host.run(&format!("gpubroker priority {id} 1")).ok();
        let said = host.run(&format!("gpubroker cancel {}", selection.replace("ID", &id)));
        assert!(said.ok().contains(&format!("withdrew {id}")));
        host.kill_broker();
        drop(gate);
        job.finish();
        kill(waiter.pid(), Signal::CONT);
        assert_eq!(waiter.finish().fails(125, &["was cancelled"]).stdout, "");
        host.becomes_idle();
    }
}

#[test]
fn a_program_is_a_name_too_and_a_word_for_an_id_points_to_that() {
    let host = Host::simulating("p4d");
    let job = host.start("gpubroker run sleep 100");
    host.status_when("the job", |status| status.leases.len() == 1);
    host.run("gpubroker cancel sleep").fails(125, &["not an id", "--name"]);
    host.run("gpubroker cancel --name sleep").ok();
    was_ended_by(job, libc::SIGTERM);
}

/// One test, since each case would wait 30 seconds.
#[test]
fn sigkill_follows_even_after_a_restart_but_spares_an_interactive_shell() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("stubborn");
    let command = host.start(&format!("gpubroker run {STUBBORN} hold stubborn"));
    let execed = host
        .start(&format!("sleep 0.05; eval \"$(gpubroker acquire --pid $$)\"; exec {STUBBORN} hold stubborn"));
    host.run("mkfifo input").ok();
    let shell = |holder| {
        host.start(&format!(
            "exec bash --norc -i <<< 'sleep 0.05; eval \"$(gpubroker acquire {holder})\"
               {STUBBORN} hold stubborn
               echo survived; read -r < input'"
        ))
    };
    let shells = ["--pid $$", "--ttl 1h"].map(shell);
    let _steps = host.gate("step");
    let scripts = [("echo cleanup", "--pid $$"), ("echo cleanup", "--ttl 1h"), ("", "--pid $$")].map(|(trap, holder)| {
        host.start(&format!(
            "trap '{trap}' TERM; sleep 0.05; eval \"$(gpubroker acquire {holder})\"; hold step; read -r < input"
        ))
    });
    host.seats("step", 3);
    let stubborn = host.seats("stubborn", 4);
    host.run("gpubroker cancel --mine").ok();
    command.says("was cancelled");
    assert_eq!(host.run("gpubroker status").ok().matches("cancelled").count(), 7);
    for script in &scripts[..2] {
        wait_for("the script's trap", || script.stdout().contains("cleanup").then_some(()));
    }
    host.kill_broker();
    assert_eq!(host.status().leases.len(), 7, "the GPUs stay theirs while they run");

    stubborn.iter().for_each(|seat| ends(seat.pid()));
    was_ended_by(command, libc::SIGKILL);
    was_ended_by(execed, libc::SIGKILL);
    for script in scripts {
        was_ended_by(script, libc::SIGKILL);
    }
    host.becomes_idle();
    for mut shell in shells {
        wait_for("the shell to go on", || shell.stdout().contains("survived").then_some(()));
        assert!(!shell.has_ended());
    }
}

#[test]
fn force_does_not_take_a_running_commands_gpus_and_points_to_cancel() {
    let host = Host::simulating("p4d");
    let _job = host.holding("gpubroker run --gpus 8", "job");
    let lease = host.seat("job").lease().to_owned();
    let pointer = format!("gpubroker cancel {lease}");
    for command in ["release --force", "release", "release --force"] {
        let refused = host.run(&format!("gpubroker {command} {lease}"));
        assert!(!refused.fails(125, &[&pointer]).stderr.contains("--force"));
        assert_eq!(host.status().leases[0].seats[0].state(), v1::SeatState::HeldByProcess);
    }
    host.run("gpubroker run --timeout 0 true").fails(124, &[]);
    host.run(&pointer).ok();
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn a_jobs_tmux_window_is_ended_but_not_the_server_or_a_later_window() {
    let host = Host::simulating("p4d");
    let _gates = ["job", "later"].map(|tag| host.gate(tag));
    host.run("gpubroker run tmux -S tmux.sock new -d hold job").ok();
    let job = host.seat("job");
    host.status_when("the window to hold the lease", |status| {
        status.leases[0].seats[0].processes.iter().any(|process| process.pid == job.pid())
    });
    host.run("tmux -S tmux.sock new -d hold later").ok();
    let later = host.seat("later");
    host.run(&format!("gpubroker cancel {}", job.lease())).ok();
    ends(job.pid());
    host.becomes_idle();
    assert!(is_running(later.pid()));
    host.run("tmux -S tmux.sock has-session").ok();
}

#[test]
fn a_job_that_is_cancelled_just_before_the_broker_stops_gets_sigterm() {
    let host = Host::simulating("perlmutter");
    let lines = "gpubroker run sh -c 'touch started; exec sleep 600' &\n\
                 until [ -e started ]; do sleep 0.05; done\n\
                 gpubroker cancel --mine; gpubroker stop; wait $!\n";
    host.write("job", lines);
    host.run("bash job").fails(143, &[]);
}
