//! A shell's seat is kept by what the shell started while it was in it, and by nothing else.

use crate::support::*;

const ACQUIRE: &str = r#"eval "$(gpubroker acquire --gpus 2 --pid $$)""#;

#[test]
fn an_idle_subshell_keeps_a_seat_inside_another_lease() {
    let first = format!("{ACQUIRE}; (read < go; hold first) &");
    // The shell asks again, or it ends and its parent asks.
    for script in [format!("{first} {ACQUIRE}; hold second"), format!("bash first; {ACQUIRE}; hold second")] {
        let host = Host::simulating("p4d");
        host.run("mkfifo go").ok();
        host.write("first", &first);
        host.write("script", &script);
        let gate = host.gate("first");
        let job = host.start("gpubroker run --gpus 2 bash script");
        job.says("kept by bash");
        host.run("echo > go").ok();
        let gpus = host.seat("first").gpus().to_owned();
        host.queued(1);
        drop(gate);
        job.finish().ok();
        assert_eq!(host.seat("second").gpus(), gpus);
        host.becomes_idle();
    }
}

#[test]
fn a_subshell_from_before_the_grant_keeps_nothing() {
    let host = Host::simulating("p4d");
    host.write("script", &format!("mkfifo go; (read < go) & {ACQUIRE}; {ACQUIRE}; echo > go"));
    host.run("gpubroker run --gpus 2 bash script").ok();
}

#[test]
fn what_a_shell_starts_after_it_let_go_is_outside_the_lease() {
    for (holder, let_go) in [("--pid $$", "gpubroker release"), ("--ttl 1h", "gpubroker renew --ttl 1ms")] {
        let host = Host::simulating("p4d");
        host.run("mkfifo go").ok();
        let (early, _late) = (host.gate("early"), host.gate("late"));
        let mut script = host.start(&format!(
            r#"eval "$(gpubroker acquire --gpus 2 {holder})"; hold early & {let_go}; read < go
               gpubroker run --gpus 4 hold run; hold late; :"#
        ));
        let first = host.seat("early");
        host.status_when("the job to keep the seat", |status| {
            status.leases[0].seats[0].state() == gpubroker_proto::v1::SeatState::HeldByDescendants
        });
        host.run("echo > go").ok();
        host.seat("late");
        assert!(host.seat("run").gpus().split(',').all(|gpu| !first.gpus().contains(gpu)));
        host.kill_broker();
        host.run("gpubroker run --gpus 8 --timeout 0 true").fails(124, &[]);
        drop(early);
        host.becomes_idle();
        assert!(!script.has_ended());
    }
}

#[test]
fn an_orphan_keeps_a_seat_that_was_let_go_only_if_the_seats_job_started_it() {
    for outer in ["", "gpubroker run --gpus 4"] {
        for (holder, let_go) in [("--pid $$", "gpubroker release"), ("--ttl 1h", "gpubroker renew --ttl 1ms")]
        {
            let host = Host::simulating("p4d");
            host.run("mkfifo go fork").ok();
            let (jobs, _shells, _rest) = (host.gate("jobs"), host.gate("shells"), host.gate("rest"));
            host.write(
                "script",
                &format!(
                    r#"eval "$(gpubroker acquire --gpus 2 {holder})"; sh -c 'read x < fork; hold jobs &' &
                       hold first; {let_go}; read < go; (hold shells &); echo > fork; wait; hold rest; :"#
                ),
            );
            let _script = host.start(&format!("{outer} bash script"));
            let lease = host.seat("first").lease().to_owned();
            let keepers = |status: &gpubroker_proto::v1::Status| {
                let seat = status.leases.iter().find(|each| each.id == lease)?.seats.first()?;
                (seat.state() == gpubroker_proto::v1::SeatState::HeldByDescendants)
                    .then(|| seat.processes.clone())
            };
            host.status_when("the job to keep the seat", |status| keepers(status).is_some());
            host.run("echo > go").ok();
            ["shells", "jobs", "rest"].into_iter().for_each(|tag| _ = host.seat(tag));
            host.status_when("the job's orphan to keep the seat", |status| {
                keepers(status).is_some_and(|all| all.iter().any(|process| process.name == "flock"))
            });
            drop(jobs);
            host.status_when("the lease's end", |status| status.leases.iter().all(|each| each.id != lease));
        }
    }
}

#[test]
fn the_filters_of_a_commands_own_pipeline_keep_nothing() {
    let host = Host::simulating("p4d");
    let again = r#"eval "$(gpubroker acquire --gpus 2 --pid $$ | tee log | cat)""#;
    host.write("script", &format!("set -eo pipefail; {ACQUIRE}; {again}; gpubroker release 2>&1 | cat"));
    host.run("gpubroker run --gpus 2 bash script").ok();
}

#[test]
fn what_takes_a_shells_output_does_not_keep_its_last_seat() {
    for logger in ["tee log", "cat | tee log"] {
        let host = Host::simulating("p4d");
        host.write("script", &format!("{ACQUIRE}; exec > >({logger}) 2>&1; {ACQUIRE}; hold second"));
        host.run("gpubroker run --gpus 2 bash script").ok();
        host.seat("second");
        host.becomes_idle();
    }
}

#[test]
fn a_logger_on_another_descriptor_keeps_nothing_but_a_worker_there_does() {
    let host = Host::simulating("p4d");
    host.write("script", &format!("{ACQUIRE}; exec 3> >($1); read < go; {ACQUIRE}; hold second"));
    host.run("mkfifo go").ok();
    let job = host.start("gpubroker run --gpus 2 bash script 'tee log'");
    host.run("echo > go").ok();
    job.finish().ok();

    let gate = host.gate("worker");
    let job = host.start("gpubroker run --gpus 2 bash script 'hold worker'");
    host.seat("worker");
    host.run("echo > go").ok();
    job.says("kept by");
    drop(gate);
    job.finish().ok();
}

#[test]
fn a_subshells_orphan_keeps_its_seat_and_a_siblings_does_not() {
    let host = Host::simulating("p4d");
    host.run("mkfifo go granted sibling never").ok();
    host.write(
        "script",
        r#"(read < granted; (read < never) & echo > sibling) &
           (me=$BASHPID; eval "$(gpubroker acquire --gpus 2 --pid $me)"; echo > granted; read < sibling
            (read < go; hold first) &)
           gpubroker run --gpus 2 hold second; echo > never"#,
    );
    let job = host.start("gpubroker run --gpus 2 bash script");
    job.says("kept by bash");
    host.run("echo > go").ok();
    job.finish().ok();
    assert_eq!(host.seat("first").gpus(), host.seat("second").gpus());
}
