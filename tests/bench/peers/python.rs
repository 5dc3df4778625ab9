//! Python, with the wheel's package and its dependencies.

use std::{path::PathBuf, process::Command};

use super::Broker;
use crate::{Result, bench::Bench};

pub struct Python {
    interpreter: PathBuf,
    package: PathBuf,
}

impl Python {
    pub fn find(bench: &Bench) -> Option<Self> {
        let (environment, package) = (bench.tools.join("python"), bench.beside_binaries("python"));
        (environment.join("installed").exists() && package.is_dir())
            .then(|| Self { interpreter: environment.join("bin/python"), package })
    }

    pub fn command(&self, broker: &Broker) -> Result<Command> {
        let mut command = broker.command(&self.interpreter)?;
        command.env("PYTHONPATH", &self.package);
        Ok(command)
    }
}
