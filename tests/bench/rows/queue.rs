//! What the queue's policy costs.

use std::{cell::RefCell, io::Write, time::Duration};

use crate::{
    Result,
    bench::Bench,
    peers::{Broker, Connection, FullNode, LiveNode, Waiters, patiently, runtime},
    process::{output, seconds_of},
    report::{Bound, Unit, Verdict, comparison, table},
    sampling::{Samples, Turns},
};

pub fn unlike_waiters(bench: &Bench) -> Result<Vec<Verdict>> {
    let fill = |broker| FullNode::new(broker, Waiters::Unlike, bench.scaled(10_000));
    let simulated = Broker::start(bench)?;
    let mut all = events(bench, fill(&simulated)?, "on a simulated node")?;

    let node = LiveNode::new(bench)?;
    let (ours, other) = (Broker::live(bench, &node)?, Broker::live(bench, &node)?);
    let (full, runtime) = (fill(&ours)?, runtime()?);
    let _waiter = patiently(&runtime, async { Connection::open(&other).await?.queue().await })?;
    all.extend(events(bench, full, "on the live path, where another broker has a waiter")?);

    comparison(&all, Unit::Milliseconds, &[]);
    let verdict = |samples: &Samples| {
        let median = samples.quantile(0.5).map(|seconds| seconds * 1e3);
        Verdict::new(
            &format!("{}, with 10,000 unlike waiters", samples.name),
            median,
            Bound::Under(5.0),
            "ms",
        )
    };
    Ok(all.iter().map(verdict).collect())
}

/// Each is timed from the client's call to its answer.
fn events(bench: &Bench, node: FullNode, place: &str) -> Result<Vec<Samples>> {
    let node = RefCell::new(node);
    let mut turns = Turns::new(bench.scaled(100).min(700), Duration::ZERO);
    turns.add(&format!("A waiter's arrival {place}"), || seconds_of(|| node.borrow_mut().add_waiters(1)));
    turns.add(&format!("A job's end {place}"), || seconds_of(|| node.borrow_mut().end_a_job()));
    turns.run()
}

/// The queue's own time, on the virtual clock. Each job has a program of its own, so that no two are alike.
pub fn placement(bench: &Bench) -> Result<Vec<Verdict>> {
    let mut log = tempfile::NamedTempFile::new()?;
    for job in 0..bench.scaled(12_500) {
        let (gpus, run) =
            ([1, 1, 2, 4, 8, 16][job * 7 % 31 % 6], 1000.0 + (job * 7919 % 90_001) as f64 / 10.0);
        writeln!(log, "{job} 0 0 {run} {gpus} -1 -1 {gpus} -1 -1 1 1 1 {job} -1 -1 -1 -1")?;
    }
    let nodes = format!("--nodes={}", bench.scaled(1000).max(2));
    let report =
        output(bench.command("gpubroker")?.arg("replay").arg(log.path()).args(["--gpus=8", &nodes]))?;
    table(&["`gpubroker replay`"], report.lines().map(|line| vec![line.to_owned()]));
    let median = report
        .lines()
        .find_map(|line| line.strip_prefix("median placement: ")?.split(' ').next()?.parse().ok());
    Ok(vec![Verdict::new(
        "A placement on 1,000 nodes, with 10,000 jobs waiting",
        median,
        Bound::Under(5.0),
        "ms",
    )])
}
