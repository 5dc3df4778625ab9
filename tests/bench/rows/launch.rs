//! What it costs to start a command: with a broker running, and with none.

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::time,
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
};

pub fn one_process(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let (spooler, hyperqueue) = (Spooler::start(bench, GPUS)?, HyperQueue::start(bench)?);
    let slurm = Slurm::start(bench)?;
    let mut turns = Turns::new(bench.scaled(200), PAUSE);
    turns.add(SHIM, || time(broker.command("gpubroker-shim")?.arg("true")));
    turns.add(RUN, || time(broker.command("gpubroker")?.args(["run", "--gpus", "1", "true"])));
    turns.add(NO_TOOL, || time(&mut bench.command("true")?));
    turns.add(FLOCK, || flock(bench));
    turns.add(WRAPPER, || time(bench.command("wrapper")?.arg("true")));
    turns.add_peer(SPOOLER, 1, &spooler, |tsp| time(tsp.command("tsp")?.args([Spooler::FOREGROUND, "true"])));
    turns.add_peer(HYPERQUEUE, 1, &hyperqueue, HyperQueue::run_one);
    turns.add_peer(SLURM, 10, &slurm, |slurm| {
        slurm.inside(|| time(slurm.command("srun")?.args(Slurm::ONE_GPU).arg("true")))
    });
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[WRAPPER, FLOCK]);
    let measured = ratio(&all, SHIM, FLOCK);
    Ok(vec![Verdict::new("`gpubroker-shim true`", measured, Bound::AtMost(1.15), "times `flock`")])
}

pub fn first_use(bench: &Bench) -> Result<Vec<Verdict>> {
    let mut turns = Turns::new(bench.scaled(60), PAUSE);
    turns.add(SHIM, || {
        let broker = Broker::absent(bench)?;
        time(broker.command("gpubroker-shim")?.arg("true"))
    });
    turns.add(FLOCK, || flock(bench));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[FLOCK]);
    Ok(vec![Verdict::new("First use", ratio(&all, SHIM, FLOCK), Bound::AtMost(25.0), "times `flock`")])
}

fn flock(bench: &Bench) -> Result<f64> {
    time(bench.command("flock")?.args(["--no-fork", "gpu0.lock", "true"]))
}
