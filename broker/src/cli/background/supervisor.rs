//! A background job's parent, which waits for it and notes how it ended. It also writes to the job's output
//! what a broker of another user cannot. It is in no lease, so whatever becomes of it, no GPU waits for it.

use std::{
    env,
    fs::File,
    future,
    io::{self, PipeReader, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    process::Command,
};

use gpubroker_client::{Client, Location};
use gpubroker_launcher_shim::block_on;
use gpubroker_proto::v1;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::{
    error::JobError,
    record::{Entry, Record},
};
use crate::{environment, processes};

/// At a shutdown the job gets these too, and its end is still to be noted.
const OUTLASTED: [i32; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];

#[derive(clap::Args)]
pub struct SupervisorArgs {
    #[arg(value_parser = |text: &str| text.parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw).ok_or("not a pid"))]
    job: Pid,
}

/// Its stdin, stdout and stderr.
pub(super) struct Files {
    /// It closes when the job's command starts, or the job ends.
    pub started: PipeReader,
    pub record: Record,
    pub output: File,
}

/// Becomes the supervisor. The exec sheds the marks of any lease that the starter ran in, and the job's
/// command line, by which `pkill -f` would find it.
pub(super) fn exec(job: Pid, files: Files, location: &Location) -> io::Error {
    set_dispositions(libc::SIG_IGN);
    processes::drop_own_mark();
    let mut command = match env::current_exe() {
        Ok(program) => Command::new(program),
        Err(error) => return error,
    };
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(environment::LEASE.as_bytes()) {
            command.env_remove(name);
        }
    }
    command.envs(location.environment()).arg("supervise").arg(job.as_raw_nonzero().to_string());
    command.stdin(files.started).stdout(files.record.0).stderr(files.output).exec()
}

/// It fails with the job's status, for a starter that still waits.
pub fn supervise(args: &SupervisorArgs, location: Location) -> Result<(), JobError> {
    let record = Record(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let (job, lease) = (args.job, record.read()?.lease);
    let note_exit = move || {
        let exit = await_exit(job)?;
        set_dispositions(libc::SIG_DFL);
        record.append(&Entry::Exit { status: exit.status, signal: exit.signal }).ok();
        Ok(exit)
    };
    let exit = match lease {
        None => note_exit(),
        Some(lease) => {
            block_on(attend(location, lease, note_exit)).map_err(|it| io::Error::other(it.to_string()))?
        }
    };
    Err(JobError::Failed(exit?.status as u8))
}

/// The exit is told on the connection that brings the notices, so one that came before the end is not lost.
async fn attend(
    location: Location,
    lease_id: String,
    note_exit: impl FnOnce() -> io::Result<v1::Exit> + Send + 'static,
) -> io::Result<v1::Exit> {
    let exit = tokio::task::spawn_blocking(note_exit);
    let Ok(client) = Client::at(location) else { return exit.await? };
    let relay = async {
        client.follow_notices(&lease_id, |text| _ = io::stderr().write_all(text.as_bytes())).await;
        future::pending().await
    };
    let tell = async {
        let exit = exit.await??;
        let request = &v1::RecordExitRequest { lease_id: lease_id.clone(), exit: Some(exit) };
        client.call(|mut stub| async move { stub.record_exit(request.clone()).await }).await.ok();
        Ok(exit)
    };
    tokio::select! {
        biased;
        never = relay => never,
        exit = tell => exit,
    }
}

pub(super) fn await_exit(child: Pid) -> io::Result<v1::Exit> {
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    let (_, ended) = ended.ok_or(io::ErrorKind::WouldBlock)?;
    let signal = ended.terminating_signal().unwrap_or(0).unsigned_abs();
    Ok(v1::Exit { status: ended.exit_status().map_or(128 + signal, i32::unsigned_abs), signal })
}

/// Such as `3`, or `143 (signal 15)`.
pub fn describe_exit(v1::Exit { status, signal }: v1::Exit) -> String {
    if signal == 0 { status.to_string() } else { format!("{status} (signal {signal})") }
}

fn set_dispositions(disposition: libc::sighandler_t) {
    for signal in OUTLASTED {
        // SAFETY: neither ignoring a signal nor its default action runs code of ours.
        unsafe { libc::signal(signal, disposition) };
    }
}
