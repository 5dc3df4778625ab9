//! Putting a job in the background. The command that the user typed stays until the job has started or has
//! a place in the queue, so that what fails before then fails in front of them.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Read, Write},
    os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd},
    path::Path,
    process,
};

use gpubroker_client::Location;
use gpubroker_launcher_shim::{Failure, Progress, say};
use rustix::{
    process::{Pid, setsid},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
};

use super::{
    directory::{ChosenOutput, Directory},
    error::JobError,
    record::{Entry, Record},
    supervisor,
};
use crate::{ids::IdPrefix, processes};

/// Which process [`detach`] has returned in.
pub enum Side {
    /// With the job's id.
    Starter(String),
    Job(Box<Job>),
}

/// The process that asks for the seat, and then becomes the command.
pub struct Job {
    directory: Directory,
    record: Record,
    /// Until it becomes stdout and stderr.
    output: Option<File>,
    /// Its pipe and its stderr. It returns when the pipe closes, as it does at the exec.
    starter: Option<(PipeWriter, OwnedFd)>,
    /// The supervisor waits for this to close.
    _unstarted: PipeWriter,
}

/// The process must have only one thread.
pub fn detach(output: Option<&Path>, location: &Location) -> Result<Side, JobError> {
    keep_only_standard_descriptors()?;
    processes::allow_waiting();
    // This can wait, so nothing is made before it that an interruption would leave behind.
    let chosen = output.map(ChosenOutput::open).transpose()?;
    let directory = Directory::create()?;
    let files = directory.create_record().and_then(|record| Ok((record, directory.create_output(chosen)?)));
    let (record, output) = match files {
        Ok(files) => files,
        Err(error) => {
            directory.discard();
            return Err(error);
        }
    };
    let (mut answer, pipe) = io::pipe()?;
    if let Some(supervisor) = fork()? {
        drop((pipe, record, output));
        let mut id = String::new();
        answer.read_to_string(&mut id)?;
        if IdPrefix::parse(&id).is_some() {
            return Ok(Side::Starter(id));
        }
        directory.discard();
        return Err(JobError::Failed(supervisor::await_exit(supervisor)?.status as u8));
    }
    drop(answer);
    // With no terminal, no logout sends a SIGHUP.
    setsid().map_err(io::Error::from)?;
    let (started, _unstarted) = io::pipe()?;
    if let Some(job) = fork()? {
        return Err(supervisor::exec(job, supervisor::Files { started, record, output }, location).into());
    }
    // A signal to the job's process group must not reach the supervisor.
    setsid().map_err(io::Error::from)?;
    dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    if let Some(own) = processes::running(process::id()) {
        let entry = Entry::Process { pid: own.pid, start_time: own.start_time };
        record.append(&entry).map_err(|source| directory.failed(source))?;
    }
    let starter = Some((pipe, io::stderr().as_fd().try_clone_to_owned()?));
    Ok(Side::Job(Box::new(Job { directory, record, output: Some(output), starter, _unstarted })))
}

impl Job {
    /// It exits if it cannot go on, which withdraws its request.
    pub fn note(&mut self, progress: Progress<'_>) {
        let noted = match progress {
            Progress::Waiting(waiting) => self.take_id(&waiting.id).map(|()| self.starter = None),
            Progress::Starting(grant) => self.take_id(&grant.lease_id).and_then(|()| {
                let entry = Entry::Lease(grant.lease_id.clone());
                self.record.append(&entry).map_err(|source| self.directory.failed(source))
            }),
        };
        if let Err(error) = noted {
            self.return_to_starter();
            say(error);
            process::exit(Failure::EXIT_CODE.into());
        }
    }

    /// Has a failure shown by the starter, if that is still there.
    pub fn return_to_starter(&mut self) {
        if let Some((mut pipe, stderr)) = self.starter.take() {
            // A starter that was interrupted cannot do this, and has told nobody of the job.
            if pipe.write_all(b" failed").is_err() {
                self.directory.discard();
            }
            dup2_stderr(stderr).ok();
        }
    }

    fn take_id(&mut self, id: &str) -> Result<(), JobError> {
        if IdPrefix::parse(id).is_none() {
            return Err(JobError::OlderBroker);
        }
        let (Some(output), Some((pipe, _))) = (self.output.take(), &mut self.starter) else {
            self.directory.add_id(id);
            return Ok(());
        };
        self.directory.set_id(id)?;
        // This fails if the starter was interrupted, and then nobody knows of the job.
        pipe.write_all(id.as_bytes())?;
        // Only now, so that a refused request costs no earlier output. A device has no length.
        output.set_len(0).ok();
        Ok(dup2_stdout(&output).and_then(|()| dup2_stderr(&output)).map_err(io::Error::from)?)
    }
}

/// Whoever reads a pipe that we inherited would otherwise wait for the job, as `$(...)` and `ssh` do.
fn keep_only_standard_descriptors() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?;
    let open =
        Vec::from_iter(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok()));
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: this process has opened nothing yet, so no value owns the descriptor.
        unsafe { libc::close(descriptor) };
    }
    // Our own files must not take the place of one that is closed.
    loop {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        if null.as_raw_fd() > 2 {
            return Ok(());
        }
        _ = null.into_raw_fd();
    }
}

/// `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child may go on to do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}
