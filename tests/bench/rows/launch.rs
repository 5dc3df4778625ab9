//! What it costs to start a command: alone, under `mpirun`, and with no broker running.

use std::process::{Command, Stdio};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::time,
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
};

const MPIRUN: &str = "mpirun.mpich";

pub fn one_process(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let (spooler, hyperqueue) = (Spooler::start(bench, GPUS)?, HyperQueue::start(bench)?);
    let slurm = Slurm::start(bench)?;
    let mut turns = Turns::new(bench.scaled(300), PAUSE);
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
    let measured = ratio(&all, SHIM, WRAPPER);
    Ok(vec![Verdict::new("`gpubroker-shim true`", measured, Bound::AtMost(1.0), "times the wrapper")])
}

pub fn mpirun(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let installed = bench.find(MPIRUN).ok();
    let launch = |mut mpirun: Command, through: Option<&str>| {
        let through = through.map(|program| bench.find(program)).transpose()?;
        // Hydra can die of passing on the end of its input to a rank that has ended, so none comes.
        let (input, _open) = std::io::pipe()?;
        time(mpirun.args(["-n", "64"]).args(through).arg("true").stdin(Stdio::from(input)))
    };
    let mut turns = Turns::new(bench.scaled(40), PAUSE * 4);
    turns.add_peer(SHIM, 1, &installed, |_| launch(broker.command(MPIRUN)?, Some("gpubroker-shim")));
    turns.add_peer(NO_TOOL, 1, &installed, |_| launch(bench.command(MPIRUN)?, None));
    turns.add_peer(WRAPPER, 1, &installed, |_| launch(bench.command(MPIRUN)?, Some("wrapper")));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[WRAPPER]);
    let measured = ratio(&all, SHIM, WRAPPER);
    Ok(vec![Verdict::new("`mpirun.mpich -n 64`", measured, Bound::AtMost(1.15), "times the wrapper")])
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
