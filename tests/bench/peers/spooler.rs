//! Debian's task-spooler.

use std::process::Command;

use tempfile::TempDir;

use crate::{
    Result,
    bench::Bench,
    process::{output, time},
};

pub struct Spooler<'a> {
    bench: &'a Bench,
    dir: TempDir,
}

impl<'a> Spooler<'a> {
    /// Makes `tsp` run its task in the foreground, and store no output.
    pub const FOREGROUND: &'static str = "-nf";

    pub fn start(bench: &'a Bench, slots: usize) -> Result<Option<Self>> {
        if bench.find("tsp").is_err() {
            return Ok(None);
        }
        let spooler = Self { bench, dir: bench.fresh_dir()? };
        time(spooler.command("tsp")?.args(["-S", &slots.to_string()]))?;
        Ok(Some(spooler))
    }

    /// A command whose environment leads to this server.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.bench.command(program)?;
        command.env("TS_SOCKET", self.dir.path().join("socket"));
        Ok(command)
    }

    pub fn is_newest_queued(&self) -> Result<bool> {
        Ok(output(self.command("tsp")?.arg("-s"))?.trim() == "queued")
    }
}

impl Drop for Spooler<'_> {
    fn drop(&mut self) {
        self.command("tsp").and_then(|mut command| time(command.arg("-K"))).ok();
    }
}
