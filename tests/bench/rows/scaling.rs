//! Whether a grant gets slower with a long queue, or on a crowded node.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::{
    task::{JoinSet, LocalSet},
    time::timeout,
};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::{Broker, Connection, GPUS, next_grant, runtime},
    process::{PATIENCE, Running, Server},
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
    stamp::{Stamps, now},
};

const CONNECTIONS: usize = 4;
const LONG_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
enum Holder {
    /// Granted when the other processes were already there.
    ShortLived,
    /// Granted before they started, so that any of them might be its descendant.
    Older,
    /// The same, and the waiter has been there for [`LONG_WAIT`] when it is killed.
    LongAwaited,
}

pub fn waiters(bench: &Bench) -> Result<Vec<Verdict>> {
    let (few, many) = ("1,000 waiters", "10,000 waiters");
    let mut turns = Turns::new(bench.scaled(3), PAUSE);
    for (name, waiters) in [(few, 1000), (many, 10_000)] {
        turns.add(name, move || {
            let broker = Broker::start(bench)?;
            let work = time_per_grant(&broker, bench.scaled(waiters), bench.scaled(2000));
            let runtime = runtime()?;
            LocalSet::new().block_on(&runtime, async { timeout(PATIENCE, work).await })?
        });
    }
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[few]);
    let work = format!("A grant with {many}");
    Ok(vec![Verdict::new(&work, ratio(&all, many, few), Bound::AtMost(2.0), "times that with 1,000")])
}

/// The mean time of one step of a queue that keeps its length: a holder releases, the first waiter
/// is granted, and a new one joins. Every waiter reads its updates meanwhile.
async fn time_per_grant(broker: &Broker<'_>, waiters: usize, grants: usize) -> Result<f64> {
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        connections.push(Connection::open(broker).await?);
    }
    let mut holders = std::collections::VecDeque::new();
    for _ in 0..GPUS {
        let mut updates = connections[0].acquire().await?;
        holders.push_back((next_grant(&mut updates).await?, updates));
    }
    let mut queue = JoinSet::new();
    let join = async |queue: &mut JoinSet<Result<_>>, turn: usize| -> Result<()> {
        let mut updates = connections[turn % CONNECTIONS].queue().await?;
        queue.spawn_local(async move { Ok((next_grant(&mut updates).await?, updates)) });
        Ok(())
    };
    for turn in 0..waiters {
        join(&mut queue, turn).await?;
    }
    let start = Instant::now();
    for turn in 0..grants {
        let (grant, updates) = holders.pop_front().ok_or("nobody holds a GPU")?;
        connections[turn % CONNECTIONS].release(grant, updates).await?;
        holders.push_back(queue.join_next().await.ok_or("nobody waits")???);
        join(&mut queue, turn).await?;
    }
    Ok(start.elapsed().as_secs_f64() / grants as f64)
}

pub fn processes(bench: &Bench) -> Result<Vec<Verdict>> {
    let kinds = [
        (Holder::ShortLived, "Short-lived holder", 1),
        (Holder::Older, "Holder older than the others", 1),
        (Holder::LongAwaited, "Holder older than the others, waited for since 1.5 s", 3),
    ];
    let names = |kind: &str| ["200", "2,000"].map(|others| format!("{kind}, {others} other processes"));
    let (broker, stamps) = (&Broker::start(bench)?, &Stamps::new(bench)?);
    let runtime = &runtime()?;
    let connection = &runtime.block_on(Connection::open(broker))?.among("0");
    let sample = move |kind: Holder, others: usize| {
        let crowd = || Server::crowd(bench, bench.scaled(others));
        let hold = || -> Result<_> {
            let mut shim = broker.command("gpubroker-shim")?;
            Ok((Running::start(shim.args(["--from", "0"]).args(&stamps.command))?, stamps.next()?))
        };
        let ((_process, holder), _crowd) = match kind {
            Holder::ShortLived => crowd().and_then(|crowd| Ok((hold()?, crowd)))?,
            Holder::Older | Holder::LongAwaited => (hold()?, crowd()?),
        };
        runtime.block_on(async {
            let mut updates = connection.queue().await?;
            if matches!(kind, Holder::LongAwaited) {
                sleep(LONG_WAIT);
            }
            let killed = holder.kill()?;
            let grant = timeout(PATIENCE, next_grant(&mut updates)).await??;
            let seconds = (now()? - killed).as_secs_f64();
            connection.release(grant, updates).await?;
            Ok(seconds)
        })
    };
    let mut turns = Turns::new(bench.scaled(15), PAUSE * 4);
    for (kind, label, every) in kinds {
        for (name, others) in names(label).iter().zip([200, 2000]) {
            turns.add_seldom(name, every, move || sample(kind, others));
        }
    }
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[]);
    let verdict = |(_, label, _)| {
        let [few, many] = names(label);
        Verdict::new(&many, ratio(&all, &many, &few), Bound::AtMost(2.0), "times that with 200")
    };
    Ok(kinds.map(verdict).into())
}
