//! The rate of tiny tasks, 8 at a time.

use std::{fs, process::Command};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::time,
    report::{Bound, Unit, Verdict, comparison},
    sampling::{Turns, ratio},
};

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let (tasks, slurm_tasks) = (bench.scaled(2000), bench.scaled(64));
    // Each line of the input holds one task's arguments. `{}` stands for each GPU in turn.
    let farm = |mut xargs: Command, tasks: usize, program: &str, arguments: &str| {
        let line = |task: usize| arguments.replace("{}", &(task % GPUS).to_string()) + "\n";
        fs::write("tasks", (0..tasks).map(line).collect::<String>())?;
        xargs.args([&format!("-P{GPUS}"), "-L1", "--arg-file=tasks"]);
        Ok(tasks as f64 / time(xargs.arg(bench.find(program)?))?)
    };
    let broker = Broker::start(bench)?;
    let (spooler, hyperqueue) = (Spooler::start(bench, GPUS)?, HyperQueue::start(bench)?);
    let slurm = Slurm::start(bench)?;
    let mut turns = Turns::new(bench.scaled(5), PAUSE * 10);
    turns.add(SHIM, || farm(broker.command("xargs")?, tasks, "gpubroker-shim", "true"));
    turns.add(RUN, || farm(broker.command("xargs")?, tasks, "gpubroker", "run --gpus 1 true"));
    turns.add_seldom(NO_TOOL, 3, || farm(bench.command("xargs")?, tasks, "true", "ignored"));
    turns.add_seldom(FLOCK, 3, || farm(bench.command("xargs")?, tasks, "flock", "--no-fork gpu{}.lock true"));
    turns.add(WRAPPER, || {
        let mut xargs = bench.command("xargs")?;
        xargs.arg("--process-slot-var=MPI_LOCALRANKID");
        farm(xargs, tasks, "wrapper", "true")
    });
    turns.add_peer(SPOOLER, 3, &spooler, |tsp| {
        farm(tsp.command("xargs")?, tasks, "tsp", &format!("{} true", Spooler::FOREGROUND))
    });
    turns.add_peer(HYPERQUEUE, 1, &hyperqueue, |hyperqueue| Ok(tasks as f64 / hyperqueue.run_many(tasks)?));
    turns.add_peer(&format!("{SLURM}, on only {slurm_tasks} tasks"), 3, &slurm, |slurm| {
        let arguments = format!("{} true", Slurm::ONE_GPU.join(" "));
        slurm.inside(|| farm(slurm.command("xargs")?, slurm_tasks, "srun", &arguments))
    });
    let all = turns.run()?;
    comparison(&all, Unit::TasksPerSecond, &[WRAPPER, HYPERQUEUE]);
    let verdicts = |ours| {
        let work = format!("Tiny tasks through {ours}");
        [
            Verdict::new(&work, ratio(&all, ours, WRAPPER), Bound::Over(1.0), "times the wrapper's rate"),
            Verdict::new(
                &work,
                ratio(&all, ours, HYPERQUEUE),
                Bound::AtLeast(2.0),
                "times HyperQueue's rate",
            ),
        ]
    };
    Ok([SHIM, RUN].into_iter().flat_map(verdicts).collect())
}
