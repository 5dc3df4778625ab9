//! Two real uids on one socket.

use std::time::Duration;

use gpubroker_client::Request;

use crate::support::*;

pub const ALICE: &str = "setpriv --reuid 61001 --regid 61001 --clear-groups";
pub const BOB: &str = "setpriv --reuid 61002 --regid 61002 --clear-groups";

/// `launcher` starts the broker, as root unless it says otherwise.
pub fn shared_node(launcher: &str) -> (Host, Job) {
    let mut host = Host::simulating("p4d");
    // The checkout may be somewhere that other users cannot reach.
    host.run("mkdir bin; cp $(command -v gpubroker gpubroker-shim hold) bin; chmod 1777 . seats gates").ok();
    host.set("PATH", format!("{}:/usr/bin:/bin", host.path("bin").display()));
    host.set("GPUBROKER_SOCKET", host.path("shared.sock"));
    let broker = host.start(&format!("{launcher} gpubroker serve"));
    broker.says("serving");
    (host, broker)
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_user_cannot_touch_anothers_lease_or_process() {
    let (host, _broker) = shared_node("");
    let _job = host.holding(&format!("{ALICE} gpubroker run --gpus 4"), "alice");
    let alice = host.seat("alice");
    let timed = host.run(&format!(
        "{ALICE} gpubroker acquire --ttl 1h --gpus 0.5 | sed -n 's/;//; s/^export GPUBROKER_LEASE=//p'"
    ));
    for attempt in [
        format!("release --force {}", alice.lease()),
        format!("release {}", timed.ok()),
        format!("renew {}", timed.ok()),
    ] {
        host.run(&format!("{BOB} gpubroker {attempt}")).fails(125, &["belongs to another user"]);
    }
    host.run(&format!("{BOB} gpubroker acquire --pid {}", alice.pid()))
        .fails(125, &["belongs to another user"]);

    let mark = alice.get("GPUBROKER_LEASE_MARK");
    let nested = format!(
        "GPUBROKER_LEASE={} GPUBROKER_LEASE_MARK={mark} prlimit --locks={mark}: {BOB} gpubroker run --gpus 3",
        alice.lease()
    );
    assert_eq!(host.granted(&nested)[0].gpus(), "5,6,7", "Bob is served from the node, not from her lease");

    host.run(&format!("{ALICE} gpubroker renew {}", timed.ok())).ok();
    host.run(&format!("gpubroker renew {}", timed.ok())).ok();
    host.run(&format!("gpubroker release --force {}", timed.ok())).ok();
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_user_can_neither_join_anothers_launch_nor_keep_their_lease_alive() {
    let (host, _broker) = shared_node("");
    let rank = |user, rank, tag| {
        host.start(&format!(
            "PALS_APID=1 PALS_LOCAL_SIZE=2 PALS_LOCAL_RANKID={rank} {user} gpubroker-shim hold {tag}"
        ))
    };
    let gate = host.gate("alice");
    let (_first, intruder) = (rank(ALICE, 0, "alice"), rank(BOB, 1, "bob"));
    host.status_when("two separate gatherings", |status| status.waiter_count == 2);
    let _second = rank(ALICE, 1, "alice");
    let mark = host.seats("alice", 2)[0].get("GPUBROKER_LEASE_MARK").to_owned();
    intruder.kill();

    let _squatter =
        host.holding(&format!("GPUBROKER_LEASE_MARK={mark} prlimit --locks={mark}: {BOB}"), "squatter");
    host.seat("squatter");
    drop(gate);
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn only_the_owner_and_root_run_the_node_and_an_unprivileged_broker_tracks_others() {
    let (host, broker) = shared_node(ALICE);
    for attempt in ["drain 0", "resume 0", "stop"] {
        host.run(&format!("{BOB} gpubroker {attempt}")).fails(125, &["only the broker's owner and root"]);
    }
    let gate = host.gate("orphan");
    host.run(&format!("{BOB} gpubroker run --gpus 8 setsid --fork hold orphan")).ok();
    host.seat("orphan");
    host.run("gpubroker run --timeout 200ms true").fails(124, &["with 0 free"]);
    drop(gate);
    host.run(&format!("{ALICE} gpubroker drain 0 && gpubroker resume 0 && {ALICE} gpubroker stop")).ok();
    broker.finish().ok();
}

#[tokio::test]
#[cfg_attr(not(have_root), ignore = "needs root")]
async fn one_users_flood_of_connections_locks_nobody_else_out() {
    let (host, _broker) = shared_node("prlimit --nofile=300:300");
    let held = host.client().acquire(Request::gpus(1).time_to_live(Duration::from_secs(600))).await.unwrap();
    let flood =
        host.start(&format!("seq 140 | {BOB} xargs -P 0 -I % gpubroker run --from {} true", held.gpus()[0]));
    flood.says("connections to the broker, which is the limit");
    assert_eq!(host.granted(&format!("{ALICE} gpubroker run --gpus 7")).len(), 1);
}

#[test]
fn names_stay_plain_text_in_tables_notices_and_logs() {
    let host = Host::simulating("p4d");
    let broker = host.serve("");
    let hostile = "$'evil\\e[2J\\r\\nfake line\\xe2\\x80\\xae'";
    let _job = host.holding(&format!("gpubroker run --gpus 7 --name {hostile}"), "job");
    host.seat("job");
    host.run(&format!("gpubroker run --name {hostile} true; gpubroker drain 7 --reason {hostile}")).ok();
    let waiter = host.start(&format!("gpubroker run --name {hostile} true"));
    waiter.says("waiting");
    let refusals = host.run(&format!("gpubroker run --gpus 8 --timeout 0 true; gpubroker run --from {hostile} true; gpubroker release {hostile}"));

    let tables = host.run("gpubroker status; gpubroker history").stdout;
    for shown in [tables, waiter.stderr(), refusals.stderr, broker.stderr()] {
        assert!(shown.contains("evil\\u{1b}"), "{shown}");
        assert!(!shown.contains(['\x1b', '\r', '\u{202e}']) && !shown.contains("\nfake"), "{shown:?}");
    }
    assert_eq!(host.status().leases[0].name, "evil\x1b[2J\r\nfake line\u{202e}");
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_child_that_changes_its_uid_holds_the_lease_and_a_copied_mark_does_not() {
    for child in
        [format!("{ALICE} hold child &"), "su nobody -s /bin/sh -c \"$PWD/bin/hold child &\"".to_owned()]
    {
        let (host, _broker) = shared_node("");
        let gate = host.gate("child");
        host.run(&format!("gpubroker run --gpus 8 sh -c '{child}'")).ok();
        let child = host.seat("child");
        let mark = child.get("GPUBROKER_LEASE_MARK");
        let forged =
            format!("GPUBROKER_LEASE_MARK={mark} GPUBROKER_LEASE_PROOF={mark} prlimit --locks={mark}:");
        let _squatter = host.holding(&format!("{BOB} env {forged}"), "squatter");
        host.seat("squatter");
        host.run("gpubroker run --timeout 200ms true").fails(124, &["with 0 free"]);
        host.kill_broker();
        let _broker = host.serve("");
        host.status_when("the child alone", |status| {
            status.leases[0].seats[0].processes.iter().map(|process| process.pid).eq([child.pid()])
        });
        drop(gate);
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn another_users_request_from_inside_a_job_is_served_beside_it_or_refused() {
    let (host, _broker) = shared_node("");
    let inner = "su nobody -s /bin/sh -c \"$PWD/bin/gpubroker run true\"";
    host.run(&format!("gpubroker run --gpus 7 {inner}")).ok();
    host.run(&format!("gpubroker run --gpus 8 {inner}"))
        .fails(125, &["su (pid", "which started this request"]);
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn another_users_request_does_not_wait_for_a_seat_that_it_keeps_itself() {
    let (host, _broker) = shared_node("");
    host.write("job", &format!("{ALICE} gpubroker run true 2> refusal &"));
    host.run("gpubroker run --gpus 8 sh job").ok();
    host.becomes_idle();
    assert!(host.run("cat refusal").ok().contains("lasts as long as gpubroker (pid"));
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_child_that_became_a_third_user_long_before_the_jobs_end_holds_the_lease_while_a_waiter_waits() {
    let (host, _broker) = shared_node("");
    let (child_gate, job_gate) = (host.gate("child"), host.gate("job"));
    let may_switch = "--inh-caps=+setuid,+setgid --ambient-caps=+setuid,+setgid";
    let script = format!("{BOB} setsid --fork hold child; seq 200 | xargs -n1 true; hold job");
    let _job = host.start(&format!("{ALICE} {may_switch} gpubroker run --gpus 8 sh -c '{script}'"));
    let child = host.seat("child").pid();
    host.seat("job");
    let next = host.start(&format!("{ALICE} gpubroker run true"));
    next.says("waiting");
    drop(job_gate);
    host.status_when("the child alone", |status| {
        status.leases[0].seats[0].processes.iter().map(|process| process.pid).eq([child])
    });
    drop(child_gate);
    next.finish().ok();
}
