//! One command's lease through each interface, beside what a user would do without a broker.

use std::process::Command;

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::*,
    process::{output, seconds_of, time},
    report::{Verdict, pairs},
    sampling::Turns,
};

const SHELL: &str = "A script that calls `acquire` and `release`";
const SHELL_FLOCK: &str = "One that calls `flock` and `flock -u`";
const DETACHED: &str = "`gpubroker run --detach`, then `wait`";
const SPOOLED: &str = "`tsp`, then `tsp -w`";
const C: &str = "A C program that calls `gpubroker_init`";
const PYTHON: &str = "A Python script that calls `use`";
const PYTHON_FLOCK: &str = "One that calls `fcntl.flock`";

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    println!("For 1 GPU, with a small environment:\n");
    compare(bench, 1, 0)?;
    println!("\nFor 8 GPUs, with 1,000 more variables of 100 bytes:\n");
    compare(bench, GPUS, 1000)?;
    Ok(Vec::new())
}

fn compare(bench: &Bench, gpus: usize, variables: usize) -> Result<()> {
    let (broker, python, seated) = (Broker::start(bench)?, Python::find(bench), bench.find("seated").ok());
    let variables = Vec::from_iter((0..variables).map(|at| (format!("VARIABLE_{at:03}"), "x".repeat(87))));
    let (amount, path) = (format!("--gpus={gpus}"), bench.full_path()?);
    let prepare = |mut command: Command, arguments: &[&str]| {
        command.envs(variables.iter().cloned()).env("PATH", &path).args(arguments);
        command
    };
    let run = |command, arguments: &[&str]| time(&mut prepare(command, arguments));
    let submit_and_wait = |submit, arguments: &[&str], wait, verb| {
        seconds_of(|| run(wait, &[verb, output(&mut prepare(submit, arguments))?.trim()]))
    };
    let spooler = Spooler::start(bench, GPUS)?;
    let script = |line: &str| run(broker.command("bash")?, &["-ec", line]);

    let mut turns = Turns::new(bench.scaled(50), PAUSE);
    turns.add(SHIM, || run(broker.command("gpubroker-shim")?, &[&amount, "true"]));
    turns.add(RUN, || run(broker.command("gpubroker")?, &["run", &amount, "true"]));
    turns.add_peer(C, 1, &seated, |seated| run(broker.command(seated)?, &[&amount]));
    turns.add(FLOCK, || run(bench.command("flock")?, &["--no-fork", "gpu0.lock", "true"]));
    turns.add(SHELL, || {
        script(&format!("eval \"$(gpubroker acquire {amount} --pid $$)\"; gpubroker release"))
    });
    turns.add(SHELL_FLOCK, || script("exec 9> gpu0.lock; flock 9; flock -u 9"));
    turns.add_peer(PYTHON, 1, &python, |python| {
        run(python.command(&broker)?, &["-c", &format!("import gpubroker; gpubroker.use(gpus={gpus})")])
    });
    turns.add_peer(PYTHON_FLOCK, 1, &python, |python| {
        let source = "import fcntl; fcntl.flock(open('gpu0.lock', 'w'), fcntl.LOCK_EX)";
        run(python.command(&broker)?, &["-c", source])
    });
    turns.add(DETACHED, || {
        let command = || broker.command("gpubroker");
        submit_and_wait(command()?, &["run", "--detach", &amount, "true"], command()?, "wait")
    });
    turns.add_peer(SPOOLED, 1, &spooler, |tsp| {
        submit_and_wait(tsp.command("tsp")?, &["-N", &gpus.to_string(), "true"], tsp.command("tsp")?, "-w")
    });
    pairs(
        &turns.run()?,
        &[
            [SHIM, FLOCK],
            [RUN, FLOCK],
            [DETACHED, SPOOLED],
            [C, FLOCK],
            [SHELL, SHELL_FLOCK],
            [PYTHON, PYTHON_FLOCK],
        ],
    );
    Ok(())
}
