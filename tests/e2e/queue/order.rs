//! The default queue, on a real broker.

use std::time::SystemTime;

use gpubroker_proto::v1::{self, GpuState};

use crate::support::*;

fn names(status: &v1::Status) -> Vec<&str> {
    status.waiters.iter().map(|waiter| waiter.name.as_str()).collect()
}

/// Starts `gpubroker run` with each of these options, one after the other.
fn queue(host: &Host, options: &[&str]) -> Vec<Job> {
    let start = |(earlier, options): (usize, &&str)| {
        let waiter = host.start(&format!("gpubroker run {options} sh -c 'echo {earlier} >> order'"));
        host.queued(earlier + 1);
        waiter
    };
    options.iter().enumerate().map(start).collect()
}

#[test]
fn gpus_that_are_kept_for_a_waiter_are_shown_so_and_lent_to_jobs_that_end_in_time() {
    let host = Host::simulating("perlmutter");
    let _holder = host.holding("gpubroker run --time 2h", "holder");
    host.seat("holder");
    let wide = host.start("gpubroker run --gpus 4 --time 10m --name wide true");
    let status = host.queued(1);
    let kept = format!("kept for wide (waiter {})", status.waiters[0].id);
    assert!(
        status.gpus[1..].iter().all(|gpu| (gpu.state(), &gpu.reason) == (GpuState::Reserved, &kept)),
        "{status:#?}"
    );
    assert!(host.run("gpubroker status").ok().contains("0 of 4 GPUs free"));

    let expected = SystemTime::try_from(status.waiters[0].expected_start.unwrap()).unwrap();
    let granted = SystemTime::try_from(status.leases[0].granted_at.unwrap()).unwrap();
    assert_eq!(expected.duration_since(granted).unwrap().as_secs_f64().round(), 7200.0);
    wide.says("estimated start in about ");

    let would_wait = |time| host.run(&format!("gpubroker plan --time {time}")).ok().contains("would wait");
    assert_eq!([would_wait("3h"), would_wait("1h")], [true, false]);
    host.run("gpubroker run --time 3h --timeout 0 true").fails(124, &["kept for a request ahead", "wide"]);
    host.run("gpubroker run --gpus 3 --time 1h --timeout 0 true").ok();
}

#[test]
fn a_job_for_one_gpu_gets_it_if_the_waiter_can_do_with_others() {
    let host = Host::simulating("perlmutter");
    let _holder = host.holding("gpubroker run --gpus 2 --from 0-1 --time 1h", "holder");
    host.seat("holder");
    let _wide = host.start("gpubroker run --gpus 3 --time 1m true");
    host.queued(1);
    for gpu in ["2", "3"] {
        assert_eq!(host.granted(&format!("gpubroker run --from {gpu} --time 9h --timeout 0"))[0].gpus(), gpu);
        host.status_when("its end", |status| status.leases.len() == 1);
    }
}

#[test]
fn run_times_are_learned_from_the_history_of_an_earlier_broker() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker run --name slow true; gpubroker run --name quick true").ok();
    wait_for("the history", || host.run("gpubroker history").ok().contains("quick").then_some(()));
    host.kill_broker();
    let file = host.state_dir().join("history.jsonl");
    let lengthen = |(line, ended): (&str, &str)| {
        let mut lease: serde_json::Value = serde_json::from_str(line).unwrap();
        (lease["granted_at"], lease["ended_at"]) = ("2026-01-01T00:00:00Z".into(), ended.into());
        format!("{lease}\n")
    };
    let lines = std::fs::read_to_string(&file).unwrap();
    let ends = ["2026-01-02T00:00:00Z", "2026-01-01T00:01:00Z"];
    std::fs::write(&file, lines.lines().zip(ends).map(lengthen).collect::<String>()).unwrap();

    let _busy = host.holding("gpubroker run --gpus 4", "busy");
    host.seat("busy");
    let _waiters = queue(&host, &["--name slow", "--name quick"]);
    assert_eq!(names(&host.status()), ["quick", "slow"]);
}

#[test]
fn short_jobs_go_first_and_a_priority_orders_ones_own() {
    let host = Host::simulating("perlmutter");
    let _broker = host.serve("--pool 0");
    let (gate, _busy) = host.holding("gpubroker run", "busy");
    host.seat("busy");
    let waiters = queue(
        &host,
        &["--name long --time 9h", "--name short --time 1m", "--name urgent --time 20h --priority 1"],
    );
    assert_eq!(names(&host.status()), ["urgent", "short", "long"]);
    host.kill_broker();
    assert_eq!(names(&host.queued(3)), ["urgent", "short", "long"]);
    drop(gate);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().ok());
    assert_eq!(host.run("head -n 1 order").ok(), "2");
}

#[test]
fn a_strict_queue_keeps_the_order_of_arrival() {
    let host = Host::simulating("perlmutter");
    let _broker = host.serve("--pool 0 --queue strict");
    let (gate, _busy) = host.holding("gpubroker run", "busy");
    host.seat("busy");
    let waiters = queue(&host, &["--name a --time 9h", "--name b --time 1m", "--name a --time 9h"]);
    assert_eq!(names(&host.status()), ["a", "b", "a"]);
    drop(gate);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().ok());
    assert_eq!(host.run("cat order").ok(), "0\n1\n2");
}

#[test]
fn a_priority_holds_even_when_all_have_waited_longer_than_any_job_has_run() {
    let host = Host::simulating("perlmutter");
    let _broker = host.serve("--pool 0");
    host.run("gpubroker run true && gpubroker drain 0").ok();
    let waiters = queue(&host, &["", "--priority 1", "--priority 3", "--priority 2"]);
    waiters[0].says("drained");
    host.run("gpubroker resume 0").ok();
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().ok());
    assert_eq!(host.run("xargs < order").ok(), "2 3 1 0");
}
