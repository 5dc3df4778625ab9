//! What it costs to seat a launch's ranks: through the shim, the C call, `launch` and the hooks.

use std::{
    ffi::OsStr,
    process::{Command, Stdio},
};

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::time,
    report::{Bound, Unit, Verdict, comparison, pairs},
    sampling::{Turns, ratio},
};

const HYDRA: &str = "mpirun.mpich";
const OPEN_MPI: &str = "mpirun.openmpi";
/// It fails in a rank that a hook has left alone.
const SEATED_TASK: [&str; 2] = ["printenv", "GPUBROKER_LEASE"];
const PLAIN_TASK: [&str; 2] = ["printenv", "PATH"];

pub fn mpirun(bench: &Bench) -> Result<Vec<Verdict>> {
    let (broker, path) = (Broker::start(bench)?, bench.full_path()?);
    let installed = bench.find(HYDRA).ok();
    let seated = installed.as_ref().and(bench.find("seated").ok());
    let mut measured = None;
    for (ranks, share) in [("4", "--gpus=1"), ("64", "--gpus=1/8")] {
        let launch = |task: &[&OsStr]| time_launch(broker.command(HYDRA)?.env("PATH", &path), ranks, task);
        let through = |program| launch(&[bench.find(program)?.as_ref(), "true".as_ref()]);
        let mut turns = Turns::new(bench.scaled(20), PAUSE * 4);
        turns.add_peer(SHIM, 1, &installed, |_| through("gpubroker-shim"));
        turns.add_peer("`gpubroker_init`", 1, &seated, |seated| launch(&[seated.as_ref()]));
        turns.add_peer("`gpubroker launch`", 1, &installed, |_| {
            let mut command = broker.command("gpubroker")?;
            time_launch(
                command.env("PATH", &path).args(["launch", "--launcher", HYDRA, share]),
                ranks,
                &["true"],
            )
        });
        turns.add_peer(NO_TOOL, 1, &installed, |_| launch(&["true".as_ref()]));
        turns.add_peer(WRAPPER, 1, &installed, |_| through("wrapper"));
        let all = turns.run()?;
        println!("With {ranks} ranks:\n");
        comparison(&all, Unit::Milliseconds, &[WRAPPER]);
        println!();
        measured = ratio(&all, SHIM, WRAPPER);
    }
    Ok(vec![Verdict::new("`mpirun.mpich -n 64`", measured, Bound::AtMost(1.15), "times the wrapper")])
}

pub fn hooks(bench: &Bench) -> Result<Vec<Verdict>> {
    let (broker, path) = (&Broker::start(bench)?, &bench.full_path()?);
    let (open_mpi, slurm) = (bench.find(OPEN_MPI).ok(), Slurm::start(bench)?);
    let (mut turns, mut compared) = (Turns::new(bench.scaled(7), PAUSE * 4), Vec::new());
    for ranks in ["4", "64"] {
        let names =
            [format!("Open MPI's hook, {ranks} ranks"), format!("The wrapper as its agent, {ranks} ranks")];
        let agents = [("gpubroker-shim --hook", SEATED_TASK), ("wrapper", PLAIN_TASK)];
        for (name, (agent, task)) in names.iter().zip(agents) {
            turns.add_peer(name, 1, &open_mpi, move |_| {
                let mut mpirun = broker.command(OPEN_MPI)?;
                mpirun.env("PATH", path).env("OMPI_MCA_orte_fork_agent", agent);
                // As deploy/hooks/openmpi.sh does.
                mpirun.env("OMPI_MCA_odls_base_cutoff", "1000000");
                time_launch(mpirun.args(["--allow-run-as-root", "--oversubscribe"]), ranks, &task)
            });
        }
        compared.push(names);
    }
    for tasks in ["1", "8"] {
        let names = [format!("Slurm's task prolog, `-n {tasks}`"), format!("An empty prolog, `-n {tasks}`")];
        let prologs = [("slurm-task-prolog", SEATED_TASK), ("true", PLAIN_TASK)];
        for (name, (prolog, task)) in names.iter().zip(prologs) {
            turns.add_peer(name, 1, &slurm, move |slurm| {
                let mut srun = slurm.command("srun")?;
                broker.lead_here(&mut srun).env("PATH", path).env("SLURM_TASK_PROLOG", bench.find(prolog)?);
                slurm.inside(|| time_launch(srun.args(["--exact", "--gres=gpu:8"]), tasks, &task))
            });
        }
        compared.push(names);
    }
    pairs(&turns.run()?, &compared);
    Ok(Vec::new())
}

fn time_launch(launcher: &mut Command, ranks: &str, task: &[impl AsRef<OsStr>]) -> Result<f64> {
    // Hydra can die of passing on the end of its input to a rank that has ended, so none comes.
    let (input, _open) = std::io::pipe()?;
    time(launcher.args(["-n", ranks]).args(task).stdin(Stdio::from(input)))
}
