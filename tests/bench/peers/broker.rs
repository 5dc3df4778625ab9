//! A broker of the benchmark's own, with every default on.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpubroker_client::{Client, Location};
use serde_json::Value;
use tempfile::TempDir;

use super::LiveNode;
use crate::{
    Result,
    bench::Bench,
    process::{Running, output, wait_until},
};

pub struct Broker<'a> {
    bench: &'a Bench,
    /// Without one, the node is simulated.
    node: Option<&'a LiveNode>,
    _server: Option<Running>,
    parent: TempDir,
}

impl<'a> Broker<'a> {
    /// Neither it nor its directory exists until a client needs it.
    pub fn absent(bench: &'a Bench) -> Result<Self> {
        Ok(Self { bench, node: None, _server: None, parent: bench.fresh_dir()? })
    }

    /// Started on demand, by a shim.
    pub fn start(bench: &'a Bench) -> Result<Self> {
        let broker = Self::absent(bench)?;
        match output(broker.command("gpubroker-shim")?.args(["printenv", "CUDA_VISIBLE_DEVICES"]))?.trim() {
            "0" => Ok(broker),
            other => Err(format!("the first lease shows GPU {other:?} instead of 0").into()),
        }
    }

    /// It asks the node's driver, and takes locks against the node's other brokers.
    pub fn live(bench: &'a Bench, node: &'a LiveNode) -> Result<Self> {
        let mut broker = Self::absent(bench)?;
        broker.node = Some(node);
        fs::create_dir(broker.dir())?;
        let mut serve = broker.command("gpubroker")?;
        broker._server = Some(Running::start(serve.args(["serve", "--log=warn"]).envs(node.nvml.env()))?);
        wait_until("the broker listens", || Ok(broker.socket().is_ok()))?;
        match broker.status()?["gpus"][0]["monitored"] == true {
            true => Ok(broker),
            false => Err("the broker has not loaded the fake NVML".into()),
        }
    }

    /// A command whose environment leads to this broker.
    pub fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = self.bench.command(program)?;
        self.lead_here(&mut command);
        Ok(command)
    }

    pub fn lead_here<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("GPUBROKER_PRIVATE_DIR", self.dir());
        match self.node {
            None => command.env("GPUBROKER_SIMULATE", super::NODE),
            Some(node) => command
                .env("GPUBROKER_SYSFS_ROOT", node.tree.root())
                .env("GPUBROKER_SOCKET", self.dir().join("broker.sock")),
        }
    }

    pub fn dir(&self) -> PathBuf {
        self.parent.path().join("private")
    }

    pub fn socket(&self) -> Result<PathBuf> {
        let is_socket = |path: &Path| path.extension().is_some_and(|extension| extension == "sock");
        let mut paths = fs::read_dir(self.dir())?.flatten().map(|entry| entry.path());
        Ok(paths.find(|path| is_socket(path)).ok_or("the broker has no socket")?)
    }

    pub fn location(&self) -> Result<Location> {
        let simulate = self.node.is_none().then(|| super::NODE.to_owned());
        Ok(Location::choose(Some(self.socket()?), simulate, self.node.map(|node| node.tree.root().into())))
    }

    /// Call it inside the runtime that is to drive the client.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::at(self.location()?)?)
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
