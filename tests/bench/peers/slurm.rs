//! An allocation of 8 fake GPUs on a one-node Slurm.

use std::{fs::File, os::fd::AsFd, process::Command, thread::sleep, time::Duration};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use super::GPUS;
use crate::{
    Result,
    bench::Bench,
    process::{Server, output},
};

/// Slurm's daemons are still busy with a step when `srun` has returned.
const CLEAN_UP: Duration = Duration::from_millis(50);

pub struct Slurm<'a> {
    bench: &'a Bench,
    server: Server,
    config: String,
    job: String,
    _dir: TempDir,
}

impl<'a> Slurm<'a> {
    /// Makes `srun` start one task on one GPU, and leave the rest to other steps.
    pub const ONE_GPU: [&'static str; 3] = ["--exact", "--ntasks=1", "--gres=gpu:1"];

    pub fn start(bench: &'a Bench) -> Result<Option<Self>> {
        if bench.find("slurmctld").is_err() || !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let dir = bench.fresh_dir()?;
        let script = format!(
            "salloc --quiet --ntasks={GPUS} --gres=gpu:{GPUS} sh -c 'echo $SLURM_JOB_ID $SLURM_CONF; cat'"
        );
        let mut command = bench.command("with-slurm")?;
        let server = Server::start(command.env("TEST_DIR", dir.path()).arg(GPUS.to_string()).arg(script))?;
        let answer = server.answer()?;
        let (job, config) = answer.split_once(' ').ok_or("salloc named no job")?;
        Ok(Some(Self { bench, server, config: config.to_owned(), job: job.to_owned(), _dir: dir }))
    }

    /// A command whose environment leads to this allocation. Start it [`Self::inside`].
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.bench.command(program)?;
        command.env("SLURM_CONF", &self.config).env("SLURM_JOB_ID", &self.job);
        Ok(command)
    }

    pub fn has_pending_step(&self) -> Result<bool> {
        Ok(output(self.command("scontrol")?.args(["show", "step"]))?.contains("State=PENDING"))
    }

    /// Measures in Slurm's network namespace, so that no `nsenter` is timed.
    pub fn inside(&self, measure: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let enter =
            |network: File| move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
        let ours = File::open("/proc/thread-self/ns/net")?;
        enter(File::open(format!("/proc/{}/ns/net", self.server.pid()))?)?;
        let outcome = measure();
        enter(ours)?;
        sleep(CLEAN_UP);
        outcome
    }
}
