//! `run --detach`, `logs`, `wait` and `run --lease`.

mod ends;
mod joining;
mod output;
mod starting;

use gpubroker_proto::v1;

use crate::support::*;

/// Returns the job's id.
#[track_caller]
fn detach(host: &Host, rest: &str) -> String {
    let id = host.run(&format!("gpubroker run --detach {rest}")).ok().to_owned();
    assert!(id.len() == 12 && id.bytes().all(|digit| digit.is_ascii_hexdigit()), "{id:?}");
    id
}

#[track_caller]
fn status_of(host: &Host, ids: &str) -> i32 {
    host.run(&format!("gpubroker wait {ids}")).status.code().unwrap()
}

/// What the history says, once the lease is in it.
#[track_caller]
fn recorded_exit(host: &Host, id: &str) -> Option<(u32, u32)> {
    let lease = wait_for("the lease's end", || {
        let json = host.run("gpubroker history --json").stdout;
        let history: v1::History = gpubroker_broker::view::json::from_line(json.as_bytes())?;
        history.leases.into_iter().find(|lease| lease.id == id)
    });
    lease.exit.map(|exit| (exit.status, exit.signal))
}

fn parent_of(pid: u32) -> u32 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()
}
