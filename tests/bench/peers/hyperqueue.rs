//! HyperQueue, through `programs/hyperqueue_client.py`.

use crate::{Result, bench::Bench, process::Server};

pub struct HyperQueue(Server);

impl HyperQueue {
    pub fn start(bench: &Bench) -> Result<Option<Self>> {
        if !bench.tools.join("hyperqueue/installed").exists() {
            return Ok(None);
        }
        let mut python = bench.command(bench.tools.join("hyperqueue/bin/python"))?;
        let peer = Self(Server::start(python.arg(bench.find("hyperqueue_client.py")?))?);
        // The first task waits for the worker.
        peer.run_one()?;
        Ok(Some(peer))
    }

    /// Seconds from submitting `true` to its end, as the client times it.
    pub fn run_one(&self) -> Result<f64> {
        Ok(self.0.ask("one")?.parse()?)
    }

    /// The same for one job of many tasks.
    pub fn run_many(&self, tasks: usize) -> Result<f64> {
        Ok(self.0.ask(&format!("many {tasks}"))?.parse()?)
    }

    /// Queues a task that needs every slot.
    pub fn submit(&self, command: &[String]) -> Result<()> {
        self.0.ask(&format!("submit {}", command.join(" "))).map(drop)
    }
}
