//! How soon a waiter runs once the holder of what it wants is killed.

use std::{fs, process::Command};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::{Running, wait_until},
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
    stamp::{Stamp, Stamps},
};

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let stamps = Stamps::new(bench)?;
    let broker = Broker::start(bench)?;
    let (spooler, hyperqueue) = (Spooler::start(bench, 1)?, HyperQueue::start(bench)?);
    let slurm = Slurm::start(bench)?;
    let mut turns = Turns::new(bench.scaled(60), PAUSE);
    turns.add(SHIM, || {
        let is_queued = |_| Ok(broker.status()?["waiter_count"] == 1);
        between_commands(&stamps, broker.command("gpubroker-shim")?.args(["--from", "0"]), is_queued)
    });
    turns.add(FLOCK, || {
        between_commands(&stamps, bench.command("flock")?.args(["--no-fork", "gpu0.lock"]), waits_for_lock)
    });
    turns.add_peer(SPOOLER, 1, &spooler, |tsp| {
        between_commands(&stamps, tsp.command("tsp")?.arg(Spooler::FOREGROUND), |_| tsp.is_newest_queued())
    });
    turns.add_peer(HYPERQUEUE, 1, &hyperqueue, |hyperqueue| {
        hyperqueue.submit(&stamps.command)?;
        let holder = stamps.next()?;
        hyperqueue.submit(&stamps.command)?;
        hand_over(&stamps, &holder)
    });
    turns.add_peer(SLURM, 10, &slurm, |slurm| {
        let mut srun = slurm.command("srun")?;
        srun.args(["--exact", "--ntasks=1", &format!("--gres=gpu:{GPUS}")]);
        let is_queued = |_| slurm.has_pending_step();
        slurm.inside(|| between_commands(&stamps, &mut srun, is_queued))
    });
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[FLOCK]);
    Ok(vec![Verdict::new("Hand-over", ratio(&all, SHIM, FLOCK), Bound::AtMost(2.0), "times `flock`")])
}

/// Starts the task twice through one command. `is_queued` is given the second one's pid.
pub fn between_commands(
    stamps: &Stamps,
    command: &mut Command,
    is_queued: impl Fn(u32) -> Result<bool>,
) -> Result<f64> {
    command.args(&stamps.command);
    let mut first = Running::start(command)?;
    let holder = stamps.next()?;
    let mut second = Running::start(command)?;
    wait_until("the waiter is queued", || is_queued(second.0.id()))?;
    let seconds = hand_over(stamps, &holder)?;
    first.wait()?;
    second.wait()?;
    Ok(seconds)
}

fn hand_over(stamps: &Stamps, holder: &Stamp) -> Result<f64> {
    let killed = holder.kill()?;
    Ok(stamps.next()?.started.checked_sub(killed).ok_or("the waiter did not wait")?.as_secs_f64())
}

/// A blocked request reads `1: -> FLOCK ADVISORY WRITE PID ...`.
fn waits_for_lock(pid: u32) -> Result<bool> {
    let pid = format!(" {pid} ");
    Ok(fs::read_to_string("/proc/locks")?
        .lines()
        .any(|line| line.contains("-> FLOCK") && line.contains(&pid)))
}
