//! A private broker on a simulated node, with every default on.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Result, bench::Bench, process::output};

pub struct Broker<'a> {
    bench: &'a Bench,
    parent: TempDir,
}

impl<'a> Broker<'a> {
    /// Neither it nor its directory exists until a client needs it.
    pub fn absent(bench: &'a Bench) -> Result<Self> {
        Ok(Self { bench, parent: bench.fresh_dir()? })
    }

    /// Started on demand, by a shim.
    pub fn start(bench: &'a Bench) -> Result<Self> {
        let broker = Self::absent(bench)?;
        match output(broker.command("gpubroker-shim")?.args(["printenv", "CUDA_VISIBLE_DEVICES"]))?.trim() {
            "0" => Ok(broker),
            other => Err(format!("the first lease shows GPU {other:?} instead of 0").into()),
        }
    }

    /// A command whose environment leads to this broker.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.bench.command(program)?;
        command.env("GPUBROKER_PRIVATE_DIR", self.dir()).env("GPUBROKER_SIMULATE", "p4d");
        Ok(command)
    }

    pub fn dir(&self) -> PathBuf {
        self.parent.path().join("private")
    }

    pub fn socket(&self) -> Result<PathBuf> {
        let is_socket = |path: &Path| path.extension().is_some_and(|extension| extension == "sock");
        let mut paths = fs::read_dir(self.dir())?.flatten().map(|entry| entry.path());
        Ok(paths.find(|path| is_socket(path)).ok_or("the broker has no socket")?)
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&output(self.command("gpubroker")?.args(["status", "--json"]))?)?)
    }

    /// Its folder in `/proc`.
    pub fn process(&self) -> Result<PathBuf> {
        let pid = self.status()?["broker_pid"].as_u64().ok_or("the status has no broker_pid")?;
        Ok(format!("/proc/{pid}").into())
    }
}

impl Drop for Broker<'_> {
    fn drop(&mut self) {
        self.command("gpubroker").and_then(|mut command| output(command.arg("stop"))).ok();
    }
}
