//! What a lease costs an engine that stays connected: through gRPC, the Rust client and Python.

use std::{env, time::Duration};

use gpubroker_client::{Client, Request};
use tokio::runtime::Runtime;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::{Broker, Connection, Python, runtime},
    process::{Server, output, seconds_of},
    report::{Bound, Unit, Verdict, comparison, pairs},
    sampling::{Turns, median, ratio},
};

const CHECKS: &str = "Two health checks";
const IMPORT: &str = "`import gpubroker`";
const SIZES: [u32; 2] = [1, 8];
/// A sample is the mean of this many in a row. So work that the broker does after its answer
/// delays the next lease, and not the health checks.
const BATCH: u32 = 50;

fn name(interface: &str, gpus: u32) -> String {
    format!("{interface}, {gpus} of 8 GPUs")
}

pub fn grpc(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let runtime = &runtime()?;
    let connection = runtime.block_on(Connection::open(&broker))?;
    let client = &runtime.block_on(async { broker.client() })?;
    let mut health = HealthClient::new(connection.channel.clone());
    let mut check_twice = async || {
        health.check(HealthCheckRequest::default()).await?;
        health.check(HealthCheckRequest::default()).await?;
        Ok(())
    };
    let mut turns = Turns::new(bench.scaled(100), Duration::from_millis(1));
    for gpus in SIZES {
        let stub = connection.clone().for_gpus(gpus);
        turns.add(&name("gRPC", gpus), move || mean_time(runtime, async || stub.acquire_and_release().await));
        turns.add(&name("Rust client", gpus), move || through_client(runtime, client, gpus));
    }
    turns.add(CHECKS, || mean_time(runtime, &mut check_twice));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[CHECKS]);
    let measured = ratio(&all, &name("gRPC", 1), CHECKS);
    Ok(vec![Verdict::new("Acquire and release", measured, Bound::AtMost(2.0), "times two health checks")])
}

pub fn python(bench: &Bench) -> Result<Vec<Verdict>> {
    let (broker, python) = (Broker::start(bench)?, Python::find(bench));
    let runtime = &runtime()?;
    let client = &runtime.block_on(async { broker.client() })?;
    let serve = |python: &Python| {
        let mut command = python.command(&broker)?;
        // A request carries the caller's environment, so both clients have the same.
        command.envs(env::vars_os().filter(|(name, _)| name != "PYTHONPATH"));
        Server::start(broker.lead_here(&mut command).arg(bench.find("python_client.py")?))
    };
    let server = &python.as_ref().map(serve).transpose()?;
    let (mut turns, mut compared) = (Turns::new(bench.scaled(50), Duration::from_millis(1)), Vec::new());
    for gpus in SIZES {
        let rust = name("Rust client", gpus);
        turns.add(&rust, move || through_client(runtime, client, gpus));
        for (interface, kind) in [("Python", "blocking"), ("Python's `aio`", "aio")] {
            let ask = move |server: &Server| Ok(server.ask(&format!("{kind} {gpus} {BATCH}"))?.parse()?);
            turns.add_peer(&name(interface, gpus), 1, server, ask);
            compared.push([name(interface, gpus), rust.clone()]);
        }
    }
    let mut all = turns.run()?;

    let mut turns = Turns::new(bench.scaled(30), PAUSE);
    for module in ["gpubroker", "subprocess"] {
        let source =
            format!("from time import monotonic as now; t = now(); import {module}; print(now() - t)");
        let broker = &broker;
        turns.add_peer(&format!("`import {module}`"), 1, &python, move |python| {
            Ok(output(python.command(broker)?.args(["-c", &source]))?.trim().parse()?)
        });
    }
    all.extend(turns.run()?);
    compared.push([IMPORT, "`import subprocess`"].map(str::to_owned));
    pairs(&all, &compared);
    let measured = ratio(&all, &name("Python", 1), &name("Rust client", 1));
    Ok(vec![
        Verdict::new(
            "Acquire and release from Python",
            measured,
            Bound::AtMost(1.5),
            "times the Rust client",
        ),
        Verdict::new(IMPORT, median(&all, IMPORT).map(|seconds| seconds * 1e3), Bound::Under(20.0), "ms"),
    ])
}

fn through_client(runtime: &Runtime, client: &Client, gpus: u32) -> Result<f64> {
    mean_time(runtime, async || Ok(client.acquire(Request::gpus(gpus)).await?.release().await.map(drop)?))
}

fn mean_time(runtime: &Runtime, mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let batch = async {
        for _ in 0..BATCH {
            work().await?;
        }
        Ok(())
    };
    Ok(seconds_of(|| runtime.block_on(batch))? / f64::from(BATCH))
}
