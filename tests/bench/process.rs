//! Running, timing and ending processes.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Result, bench::Bench};

/// Nothing that works takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Seconds from spawn to wait.
pub fn time(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let status = command.spawn()?.wait()?;
    let seconds = start.elapsed().as_secs_f64();
    match status.success() {
        true => Ok(seconds),
        false => Err(format!("{} ended with {status}", command.get_program().display()).into()),
    }
}

pub fn seconds_of<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_outcome| start.elapsed().as_secs_f64())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdout(Stdio::piped()).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{} ended with {}", command.get_program().display(), output.status).into()),
    }
}

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_so()? {
        if Instant::now() > deadline {
            return Err(format!("gave up waiting until {what}").into());
        }
        sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// A child that is killed and reaped when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.spawn()?))
    }

    pub fn wait(&mut self) -> Result<()> {
        wait_until("a process ends", || Ok(self.0.try_wait()?.is_some()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A child that answers in lines, and ends when its input does.
pub struct Server(Running);

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped())).map(Self)
    }

    /// This many sleeping processes.
    pub fn crowd(bench: &Bench, size: usize) -> Result<Self> {
        let crowd = Self::start(bench.command("crowd")?.arg(size.to_string()))?;
        crowd.answer()?;
        Ok(crowd)
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    pub fn ask(&self, line: &str) -> Result<String> {
        writeln!(self.0.0.stdin.as_ref().ok_or("no stdin")?, "{line}")?;
        self.answer()
    }

    /// It never writes a second line unasked, so the buffer loses nothing.
    pub fn answer(&self) -> Result<String> {
        let stdout = self.0.0.stdout.as_ref().ok_or("no stdout")?;
        let mut line = String::new();
        if poll(&mut [PollFd::new(stdout, PollFlags::IN)], Some(&Timespec::try_from(PATIENCE)?))? > 0 {
            let stdout = std::fs::File::from(rustix::io::dup(stdout)?);
            BufReader::new(stdout).read_line(&mut line)?;
        }
        Ok(line.strip_suffix('\n').ok_or("a server did not answer")?.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.0.stdin = None;
        self.0.wait().ok();
    }
}
