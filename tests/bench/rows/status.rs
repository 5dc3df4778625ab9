//! What it costs to look at a node, and whether grants wait meanwhile.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::Duration,
};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::{Running, seconds_of, time, wait_until},
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Samples, Turns, median},
    stamp::Stamps,
};

const TABLE: &str = "`gpubroker status`";
const JSON: &str = "`gpubroker status --json`";
const CALL: &str = "The Status call";
const METRICS: &str = "`gpubroker metrics`";
const LISTING: &str = "`tsp -l`, with 8 jobs and 8 waiters";
const NOTHING: &str = "Nothing, for 50 ms";
const LOOKS: [&str; 4] = [TABLE, JSON, CALL, METRICS];

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let (spooler, stamps) = (Spooler::start(bench, GPUS)?, Stamps::new(bench)?);
    let mut jobs = Vec::new();
    let broker = Broker::start(bench)?;
    for _ in 0..2 * GPUS {
        jobs.push(Running::start(broker.command("gpubroker-shim")?.args(&stamps.command))?);
        if let Some(tsp) = &spooler {
            jobs.push(Running::start(tsp.command("tsp")?.arg(Spooler::FOREGROUND).args(&stamps.command))?);
        }
    }
    wait_until("half of the jobs wait", || Ok(broker.status()?["waiter_count"] == GPUS))?;
    println!("With 8 leases and 8 waiters:\n");
    time_looks(&broker, &spooler, bench.scaled(40))?;

    let mut verdicts = Vec::new();
    for (kind, word) in [(Waiters::Alike, "alike"), (Waiters::Unlike, "unlike")] {
        let broker = Broker::start(bench)?;
        let node = FullNode::new(&broker, kind, bench.scaled(10_000))?;
        let size = format!("800 leases and 10,000 {word} waiters");
        println!("\nWith {size}:\n");
        let times = node.during(|| time_looks(&broker, &spooler, bench.scaled(9)))?;
        println!("\nThere, the longest that a lease without a GPU takes to acquire and release, during:\n");
        let stalls = node.during(|| time_stalls(&broker, bench.scaled(9)))?;
        for look in [TABLE, JSON, CALL] {
            let (work, ms) = (format!("{look}, with {size}"), |seconds: f64| seconds * 1e3);
            let added =
                median(&stalls, look).zip(median(&stalls, NOTHING)).map(|(with, without)| with - without);
            verdicts.extend([
                Verdict::new(&work, median(&times, look).map(ms), Bound::AtMost(50.0), "ms"),
                Verdict::new(&work, added.map(ms), Bound::Under(5.0), "ms added to the slowest grant"),
            ]);
        }
    }
    Ok(verdicts)
}

fn time_looks(broker: &Broker, spooler: &Option<Spooler>, rounds: usize) -> Result<Vec<Samples>> {
    let mut turns = Turns::new(rounds, PAUSE);
    for name in LOOKS {
        turns.add(name, look(broker, name)?);
    }
    turns.add_peer(LISTING, 1, spooler, |tsp| time(tsp.command("tsp")?.arg("-l")));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[LISTING]);
    Ok(all)
}

fn time_stalls(broker: &Broker, rounds: usize) -> Result<Vec<Samples>> {
    let runtime = &runtime()?;
    let connection = &runtime.block_on(Connection::open(broker))?.for_gpus(0);
    let longest_lease = |is_over: &AtomicBool| -> Result<f64> {
        let mut longest = 0.0;
        loop {
            longest = seconds_of(|| patiently(runtime, connection.acquire_and_release()))?.max(longest);
            if is_over.load(Relaxed) {
                return Ok(longest);
            }
            // It leaves the cores to the others.
            sleep(Duration::from_millis(1));
        }
    };
    let mut turns = Turns::new(rounds, PAUSE);
    for name in LOOKS.into_iter().chain([NOTHING]) {
        let mut look = look(broker, name)?;
        turns.add(name, move || {
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let leases = scope.spawn(|| longest_lease(&is_over).map_err(|error| error.to_string()));
                let looked = look();
                is_over.store(true, Relaxed);
                looked.and(Ok(leases.join().map_err(|_| "the leases' thread panicked")??))
            })
        });
    }
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[NOTHING]);
    Ok(all)
}

/// Takes one look, and returns its seconds.
fn look<'a>(broker: &'a Broker, name: &'a str) -> Result<impl FnMut() -> Result<f64> + 'a> {
    let runtime = runtime()?;
    let client = runtime.block_on(async { broker.client() })?;
    Ok(move || match name {
        TABLE => time(broker.command("gpubroker")?.arg("status")),
        JSON => time(broker.command("gpubroker")?.args(["status", "--json"])),
        METRICS => time(broker.command("gpubroker")?.arg("metrics")),
        CALL => seconds_of(|| Ok(runtime.block_on(client.status())?)),
        _ => time(broker.command("sleep")?.arg("0.05")),
    })
}
