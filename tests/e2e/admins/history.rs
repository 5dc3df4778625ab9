//! `history`, and the files behind it.

use std::{fs, time::SystemTime};

use gpubroker_broker::view::json;
use gpubroker_proto::v1;

use super::{HOSTILE, HOSTILE_AS_TEXT, is_inert};
use crate::support::*;

fn history(host: &Host, options: &str) -> Vec<v1::Lease> {
    let text = host.run(&format!("gpubroker history --json {options}"));
    json::from_line::<v1::History>(text.ok().as_bytes()).unwrap().leases
}

fn names(host: &Host, options: &str) -> Vec<String> {
    history(host, options).into_iter().map(|lease| lease.name).collect()
}

fn run_named(host: &Host, name: &str) {
    host.run(&format!("gpubroker run --name {name} true")).ok();
    host.becomes_idle();
}

#[test]
fn it_says_who_held_what_when_and_after_what_wait() {
    let host = Host::simulating("p4d");
    assert_eq!(host.run("gpubroker history").ok(), "no lease has ended yet");
    let (gate, _first) = host.holding("gpubroker run --gpus 8 --name first", "first");
    let first_id = host.seat("first").lease().to_owned();
    let second = host.start("gpubroker run --gpus 0.5 --name second true");
    second.says("waiting");
    let released = SystemTime::now();
    drop(gate);
    second.finish().ok();
    host.becomes_idle();

    let [first, second] = &history(&host, "")[..] else { panic!("two leases have ended") };
    assert_eq!((&first.id, first.uid), (&first_id, rustix::process::getuid().as_raw()));
    let times =
        [first.granted_at, second.requested_at, Some(released.into()), second.granted_at, second.ended_at];
    assert!(times.map(|time| SystemTime::try_from(time.unwrap()).unwrap()).is_sorted(), "{times:?}");

    let table = host.run("TZ=UTC-9 gpubroker history");
    let rows: Vec<Vec<&str>> = table.ok().lines().map(|line| line.split_whitespace().collect()).collect();
    let granted = host.run(&format!("TZ=UTC-9 date -d @{} '+%F %T'", first.granted_at.unwrap().seconds));
    assert_eq!(rows[0], ["GRANTED", "LEASE", "USER", "GPUS", "RANKS", "WAITED", "HELD", "NAME"]);
    assert_eq!(rows[1][..2].join(" "), granted.ok());
    assert_eq!(rows[1][2..6], [&first_id, host.run("id -un").ok(), "0-7", "1"]);
    assert_eq!((&rows[2][4..6], rows[2][9]), (&["0", "(0.5)"][..], "second"));
    assert_ne!(rows[2][7], "0s", "a wait is announced only after a second");
    assert_eq!(names(&host, "-n 1"), ["second"]);
}

#[test]
fn it_survives_restarts_as_one_lease_a_line() {
    let host = Host::simulating("p4d");
    run_named(&host, "before");
    let (gate, across) = host.holding("gpubroker run --name across", "across");
    host.seat("across");
    host.kill_broker();
    drop(gate);
    across.finish().ok();
    host.becomes_idle();
    host.run("gpubroker stop").ok();
    run_named(&host, "after");
    assert_eq!(names(&host, ""), ["before", "across", "after"]);
    assert_eq!(fs::read_to_string(host.state_dir().join("history.jsonl")).unwrap().lines().count(), 3);
}

#[test]
fn a_torn_line_costs_only_itself() {
    let host = Host::simulating("p4d");
    run_named(&host, "whole");
    host.kill_broker();
    let file = host.state_dir().join("history.jsonl");
    let line = fs::read(&file).unwrap();
    fs::write(&file, [&line, &b"\0\xff\0\n"[..], &line[..line.len() / 2]].concat()).unwrap();
    run_named(&host, "next");
    assert_eq!(names(&host, ""), ["whole", "next"]);
}

#[test]
fn it_keeps_two_files_of_four_mebibytes() {
    let host = Host::simulating("p4d");
    run_named(&host, "oldest");
    let [newer, older] = ["history.jsonl", "history.old.jsonl"].map(|name| host.state_dir().join(name));
    let line = fs::read_to_string(&newer).unwrap();
    for round in ["one", "two"] {
        host.kill_broker();
        let filler = line.replace("oldest", &format!("{round:6}"));
        fs::write(&newer, filler.repeat(((4 << 20) - 1) / line.len())).unwrap();
        run_named(&host, "the-last-that-fits");
        run_named(&host, round);
        assert_eq!(names(&host, "-n 2"), ["the-last-that-fits", round]);
    }
    let [newer, older] = [newer, older].map(|file| fs::read_to_string(file).unwrap());
    assert_eq!(newer.lines().count(), 1);
    assert!(older.len() < (4 << 20) + 2 * line.len() && !older.contains("\"one"));
    assert_eq!(host.run(&format!("ls {} | grep -c history", host.state_dir().display())).ok(), "2");
}

#[test]
fn hostile_names_stay_text() {
    let mut host = Host::simulating("p4d");
    host.set("HOSTILE", HOSTILE);
    run_named(&host, "\"$HOSTILE\"");
    let table = host.run("gpubroker history");
    assert!(table.ok().ends_with(HOSTILE_AS_TEXT) && is_inert(table.ok()), "{table:?}");
    assert_eq!(names(&host, ""), [HOSTILE]);
    assert!(is_inert(host.run("gpubroker history --json").ok()));
}
