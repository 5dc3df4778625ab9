//! What keeps a lease alive.

use std::time::Duration;

use gpubroker_client::Request;
use gpubroker_proto::v1::{self, SeatState, acquire_request::Holder};
use tonic::Code;

use super::wire::*;
use crate::support::*;

/// Starts `hold task` with nothing of the grant's but its variables.
fn start_task(host: &Host, grant: &v1::Grant) -> Job {
    let task = Job::start("hold task", host.command("hold").arg("task").envs(&grant.set_environment));
    host.seat("task");
    task
}

fn pids(processes: &[v1::Process]) -> Vec<u32> {
    processes.iter().map(|process| process.pid).collect()
}

#[test]
fn a_lease_bound_to_a_pid_outlives_its_call_and_a_crash_and_ends_with_the_process() {
    let engine = Engine::new();
    let (_gate, holder) = engine.host.holding("", "holder");
    engine.outcome(&mut engine.ask(&request("pid", 2, Holder::Pid(holder.pid())))).unwrap();
    engine.restart_broker();
    assert_eq!(pids(&engine.seat_becomes(SeatState::HeldByProcess).processes), [holder.pid()]);
    holder.kill();
    engine.host.becomes_idle();
}

#[test]
fn a_waiter_fails_when_the_process_that_was_to_hold_it_ends() {
    let engine = Engine::new();
    let _blocker = engine.lease(Request::gpus(4));
    let (_gate, holder) = engine.host.holding("", "holder");
    let mut updates = engine.ask(&request("pid", 2, Holder::Pid(holder.pid())));
    engine.reaches(&mut updates, 1);
    holder.kill();
    assert_eq!(engine.outcome(&mut updates).unwrap_err().code(), Code::Aborted);
}

#[test]
fn a_stream_reattaches_after_a_crash_and_its_end_ends_the_lease() {
    let engine = Engine::new();
    let mut updates = engine.ask(&request("stream", 2, STREAM));
    let grant = engine.outcome(&mut updates).unwrap();
    engine.restart_broker();
    assert_eq!(engine.lease(Request::gpus(2)).gpus(), [2, 3], "its GPUs are kept for it meanwhile");

    let reattach = v1::AcquireRequest { reattach: true, ..request("stream", 2, STREAM) };
    let mut updates = engine.ask(&reattach);
    assert_eq!(engine.outcome(&mut updates).unwrap().lease_id, grant.lease_id);
    drop(updates);
    engine.host.becomes_idle();
    assert_eq!(engine.outcome(&mut engine.ask(&reattach)).unwrap_err().code(), Code::NotFound);
}

#[test]
fn the_library_reattaches_by_itself() {
    let engine = Engine::new();
    // The library notices nothing until this runtime is driven again.
    let paused = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = paused.block_on(async { engine.host.client() });
    let _lease = paused.block_on(client.acquire(Request::gpus(2).key("kept"))).unwrap();
    engine.restart_broker();

    // It shows that it is back by taking the lease from this call.
    let mut rival = engine.ask(&v1::AcquireRequest { reattach: true, ..request("kept", 2, STREAM) });
    engine.outcome(&mut rival).unwrap();
    let taken = paused.block_on(async { tokio::time::timeout(PATIENCE, rival.message()).await });
    assert_eq!(taken.unwrap().unwrap_err().code(), Code::Cancelled);
    engine.seat_becomes(SeatState::HeldByStream);
}

#[test]
fn a_clock_is_restarted_by_renewing_and_ends_the_lease_when_it_runs_out() {
    let engine = Engine::new();
    let lease = engine.lease(Request::gpus(2).time_to_live(HOUR));
    engine.renew(lease.id(), Some(2 * HOUR)).unwrap();
    engine.restart_broker();
    assert_eq!(engine.wait(lease.renew()).unwrap(), 2 * HOUR);
    engine.seat_becomes(SeatState::HeldByTimeToLive);

    engine.renew(lease.id(), Some(Duration::from_millis(1))).unwrap();
    engine.host.becomes_idle();
    assert_eq!(engine.wait(lease.renew()).unwrap_err().code(), Some(Code::NotFound));
}

#[test]
fn a_task_with_only_the_environment_keeps_the_lease_when_any_kind_of_holder_is_gone() {
    for kind in ["pid", "stream", "clock"] {
        let engine = Engine::new();
        let (_engine_gate, process) = engine.host.holding("", "engine");
        let holder = match kind {
            "pid" => Holder::Pid(process.pid()),
            "stream" => STREAM,
            _ => clock(HOUR),
        };
        let mut updates = engine.ask(&request(kind, 4, holder));
        let grant = engine.outcome(&mut updates).unwrap();
        let gate = engine.host.gate("task");
        let task = start_task(&engine.host, &grant);

        process.kill();
        drop(updates);
        if kind == "clock" {
            engine.renew(&grant.lease_id, Some(Duration::from_millis(1))).unwrap();
        }
        assert_eq!(pids(&engine.seat_becomes(SeatState::HeldByDescendants).processes), [task.pid()]);
        engine.host.run("gpubroker run --timeout 0 true").fails(124, &["0 free"]);
        drop(gate);
        engine.host.becomes_idle();
    }
}

#[test]
fn a_release_names_the_tasks_that_keep_the_lease_and_force_ends_it_without_killing_them() {
    let engine = Engine::new();
    let lease = engine.lease(Request::gpus(4));
    let lease_id = lease.id().to_owned();
    let _gate = engine.host.gate("task");
    let task = start_task(&engine.host, lease.grant());

    assert_eq!(pids(&engine.wait(lease.release()).unwrap()), [task.pid()]);
    engine.seat_becomes(SeatState::HeldByDescendants);
    assert_eq!(engine.release(id(&lease_id), true).unwrap(), []);
    engine.host.becomes_idle();
    assert!(is_running(task.pid()));
}
