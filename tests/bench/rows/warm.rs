//! What a lease costs an engine, beyond two calls that do nothing.

use std::time::{Duration, Instant};

use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    Result,
    bench::Bench,
    peers::{Broker, Connection, runtime},
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
};

const LEASE: &str = "Acquire and release";
const CHECKS: &str = "Two health checks";
/// A sample is the mean of this many in a row. So work that the broker does after its answer
/// delays the next lease, and not the health checks.
const BATCH: u32 = 50;

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let runtime = runtime()?;
    let connection = runtime.block_on(Connection::open(&broker))?;
    let mut health = HealthClient::new(connection.channel.clone());
    let mut check_twice = async || {
        health.check(HealthCheckRequest::default()).await?;
        health.check(HealthCheckRequest::default()).await?;
        Ok(())
    };
    let mut turns = Turns::new(bench.scaled(200), Duration::from_millis(1));
    turns.add(LEASE, || runtime.block_on(mean_time(async || connection.acquire_and_release().await)));
    turns.add(CHECKS, || runtime.block_on(mean_time(&mut check_twice)));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[CHECKS]);
    Ok(vec![Verdict::new(LEASE, ratio(&all, LEASE, CHECKS), Bound::AtMost(2.0), "times two health checks")])
}

async fn mean_time(mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..BATCH {
        work().await?;
    }
    Ok((start.elapsed() / BATCH).as_secs_f64())
}
