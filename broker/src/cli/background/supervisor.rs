//! A background job's parent, which waits for it and notes how it ended. It is in no lease, so whatever
//! becomes of it, no GPU waits for it.

use std::{
    env,
    fs::File,
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, Stdio},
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

/// Becomes the supervisor, with the record as stdin. The exec sheds the marks of any lease that the starter
/// ran in, and the job's command line, by which `pkill -f` would find it.
pub(super) fn exec(job: Pid, record: &Record, location: &Location) -> io::Error {
    set_dispositions(libc::SIG_IGN);
    processes::drop_own_mark();
    let command = env::current_exe().and_then(|program| Ok((Command::new(program), record.0.try_clone()?)));
    let (mut command, record) = match command {
        Ok(command) => command,
        Err(error) => return error,
    };
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(environment::LEASE.as_bytes()) {
            command.env_remove(name);
        }
    }
    command.envs(location.environment()).arg("supervise").arg(job.as_raw_nonzero().to_string());
    command.stdin(record).stdout(Stdio::null()).stderr(Stdio::null()).exec()
}

/// It fails with the job's status, for a starter that still waits.
pub fn supervise(args: &SupervisorArgs, location: Location) -> Result<(), JobError> {
    let record = Record(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let exit = await_exit(args.job)?;
    set_dispositions(libc::SIG_DFL);
    record.append(&Entry::Exit { status: exit.status, signal: exit.signal }).ok();
    if let Some(lease_id) = record.read()?.lease {
        let request = &v1::RecordExitRequest { lease_id, exit: Some(exit) };
        let tell = async |client: Client| {
            client.call(|mut stub| async move { stub.record_exit(request.clone()).await }).await
        };
        block_on(async { tell(Client::at(location)?).await }).ok();
    }
    Err(JobError::Failed(exit.status as u8))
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
