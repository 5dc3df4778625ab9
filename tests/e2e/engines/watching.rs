//! The stream of events.

use std::fs;

use gpubroker_client::Request;
use gpubroker_proto::v1::{self, EventKind, event::Subject};

use super::wire::*;

#[test]
fn events_come_in_the_order_in_which_they_happened() {
    let engine = Engine::new();
    let mut events = engine.wait(engine.client.watch()).unwrap();
    let first = engine.lease(Request::gpus(4).name("first"));
    let mut second = engine.ask(&request("second", 1, STREAM));
    engine.reaches(&mut second, 1);
    engine.reaches(&mut engine.ask(&request("quitter", 1, STREAM)), 2);
    engine.host.queued(1);
    drop(first);
    engine.outcome(&mut second).unwrap();
    engine.host.run("gpubroker drain 3").ok();

    for expected in [
        (EventKind::Granted, "first"),
        (EventKind::Queued, "second"),
        (EventKind::Queued, "quitter"),
        (EventKind::Withdrawn, "quitter"),
        (EventKind::Ended, "first"),
        (EventKind::Granted, "second"),
        (EventKind::GpuChanged, "3"),
    ] {
        let event = engine.wait(events.message()).unwrap().unwrap();
        let name = match event.subject.clone().unwrap() {
            Subject::Waiter(waiter) => waiter.name,
            Subject::Lease(lease) => lease.name,
            Subject::Gpu(status) => status.gpu.unwrap().index.to_string(),
            Subject::Missed(count) => panic!("missed {count}"),
        };
        assert_eq!((event.kind(), name.as_str()), expected);
    }
}

fn heap_kilobytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn watchers_that_never_read_hold_nobody_up_cost_bounded_memory_and_are_told_what_they_missed() {
    /// More than fit in all the buffers on the way.
    const BATCH: u64 = 3200;
    let engine = Engine::new();
    let broker = engine.host.status().broker_pid;
    let mut stalled = [(); 16].map(|()| engine.wait(engine.stub().watch(v1::WatchRequest {})).unwrap());
    let mut stub = engine.stub();
    let [before, after] = [(); 2].map(|()| {
        // Each call makes an event for each of the four GPUs.
        for _ in 0..BATCH / 8 {
            engine
                .wait(stub.drain(v1::DrainRequest { gpus: "0-3".into(), reason: "x".repeat(256) }))
                .unwrap();
            engine.wait(stub.resume(v1::ResumeRequest { gpus: "0-3".into() })).unwrap();
        }
        heap_kilobytes(broker)
    });
    // To keep the second batch for each watcher would take over 12 MB.
    assert!(after < before + 5000, "it grew from {before} to {after} kB");

    let (mut received, mut missed) = (0, 0);
    while received + missed < 2 * BATCH {
        match engine.wait(stalled[0].get_mut().message()).unwrap().unwrap().subject.unwrap() {
            Subject::Missed(count) => missed += count,
            _ => received += 1,
        }
    }
    assert_eq!(received + missed, 2 * BATCH);
    assert!(missed >= BATCH, "it missed only {missed}");
}
