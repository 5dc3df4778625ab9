//! Our end of `programs/stamp.c`, the task that says when it started.

use std::{
    io::Read,
    os::unix::net::{UnixListener, UnixStream},
    thread::sleep,
    time::Duration,
};

use rustix::{
    net::sockopt::{Timeout, set_socket_timeout, socket_peercred},
    process::{Signal, kill_process},
    time::{ClockId, clock_gettime},
};
use tempfile::TempDir;

use crate::{Result, bench::Bench, process::PATIENCE};

/// Lets a waiter that has just been queued, and its server, go to sleep. After a shorter pause,
/// HyperQueue's scheduler would still be holding back its next run.
const SETTLE: Duration = Duration::from_millis(60);

pub struct Stamps {
    listener: UnixListener,
    /// The task's command line.
    pub command: [String; 2],
    _dir: TempDir,
}

/// A running task. It ends when this is dropped.
pub struct Stamp {
    stream: UnixStream,
    pub started: Duration,
}

impl Stamps {
    pub fn new(bench: &Bench) -> Result<Self> {
        let dir = bench.fresh_dir()?;
        let socket = dir.path().join("socket");
        let listener = UnixListener::bind(&socket)?;
        set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
        let command = [bench.find("stamp")?, socket].map(|path| path.display().to_string());
        Ok(Self { listener, command, _dir: dir })
    }

    pub fn next(&self) -> Result<Stamp> {
        let (mut stream, _) = self.listener.accept().map_err(|error| format!("no task started: {error}"))?;
        let mut nanoseconds = [0; 8];
        stream.read_exact(&mut nanoseconds)?;
        Ok(Stamp { stream, started: Duration::from_nanos(u64::from_ne_bytes(nanoseconds)) })
    }
}

impl Stamp {
    /// Sends SIGKILL once all is quiet, and returns the time just before.
    pub fn kill(&self) -> Result<Duration> {
        // The kernel translates the pid, also from a namespace such as Slurm's.
        let pid = socket_peercred(&self.stream)?.pid;
        sleep(SETTLE);
        let before = now()?;
        kill_process(pid, Signal::KILL)?;
        Ok(before)
    }
}

/// The clock that the task reads.
pub fn now() -> Result<Duration> {
    Ok(clock_gettime(ClockId::Monotonic).try_into()?)
}
