//! The broker's log.

use serde_json::Value;

use super::{HOSTILE, is_inert};
use crate::support::*;

/// The log of a wait, a grant, its end and a drain, each with a hostile text.
fn log_of_a_short_life(options: &str) -> String {
    let mut host = Host::simulating("p4d");
    host.set("HOSTILE", HOSTILE);
    let broker = host.serve(options);
    let (gate, holder) = host.holding(r#"gpubroker run --gpus 8 --name "$HOSTILE""#, "all");
    host.seat("all");
    let waiter = host.start(r#"gpubroker run --name "$HOSTILE" true"#);
    broker.says("queued");
    waiter.kill();
    broker.says("withdrawn");
    drop(gate);
    holder.finish().ok();
    host.becomes_idle();
    host.run(r#"gpubroker drain 0 --reason "$HOSTILE" && gpubroker stop"#).ok();
    let outcome = broker.finish();
    assert_eq!(outcome.ok(), "", "the log goes to stderr");
    outcome.stderr
}

const EVENTS: [&str; 7] =
    ["serving", "granted", "queued", "withdrawn", "ended", "a GPU changed state", "exiting"];

#[test]
fn json_has_an_object_a_line_with_fields() {
    let log = log_of_a_short_life("--log-format json");
    assert!(is_inert(&log), "{log:?}");
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["message"])), EVENTS);
    assert!(events.iter().all(|event| event["timestamp"].is_string() && event["level"].is_string()));
    let (granted, ended) = (&events[1], &events[4]);
    assert_eq!(granted["gpus"], "0,1,2,3,4,5,6,7");
    assert_eq!(granted["uid"], rustix::process::getuid().as_raw());
    assert!(granted["lease"].is_string() && granted["lease"] == ended["lease"]);
    assert_eq!(granted["name"], HOSTILE);
}

#[test]
fn no_name_forges_a_line_of_text() {
    let log = log_of_a_short_life("");
    assert!(is_inert(&log) && log.lines().count() == EVENTS.len(), "{log}");
    assert!(log.lines().zip(EVENTS).all(|(line, event)| line.contains(event)), "{log}");
}
