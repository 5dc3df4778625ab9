//! Signalling a job's processes, and no others.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self as kernel, geteuid, kill_process, pidfd_send_signal},
    thread::{CapabilitySet, capabilities},
};

use super::{belongs_to, initial_variable, is_interactive_shell, kernel_pid, snapshot, started, watch};
use crate::{
    environment,
    ids::{Process, Uid},
    ledger::{Signal, Signalled, Signalling},
};

/// How coarse a process's start time is.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Whether the kernel lets the broker signal that user's processes.
pub fn may_signal(uid: Uid) -> bool {
    geteuid().as_raw() == uid.0
        || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::KILL))
}

/// Signals the seat's command and the processes that were `found` with its mark. It can block.
///
/// An interactive shell that only took the mark on, with `eval`, ignores SIGTERM and never gets SIGKILL.
/// A notice that cannot be written to the job's stderr goes to `pass_on`, before any signal.
pub fn signal_seat(order: &Signalling, mut found: Vec<Process>, pass_on: impl FnOnce(&str)) -> Signalled {
    let uid = order.search.uid;
    found.extend(order.command);
    // The broker does nothing that the job's user could not do.
    found.retain(|process| uid == Uid::ROOT || belongs_to(process.pid, uid));
    // Parents first, or a script would answer its child's end by starting the next.
    found.sort_by_key(|process| (process.start_time, process.pid));
    found.dedup();
    let mark = order.search.mark.0.to_string();
    let is_spared = |process: &Process| {
        order.command != Some(*process)
            && started(*process) + CLOCK_TICK <= order.granted_at
            && initial_variable(process.pid, uid, environment::MARK).is_none_or(|named| named != mark)
            && is_interactive_shell(process.pid, uid)
    };
    let (shells, job): (Vec<_>, Vec<_>) = found.iter().copied().partition(is_spared);
    if let Some((notice, &first)) = order.notice.as_ref().zip(found.first())
        && write_to_stderr(first, uid, notice).is_err()
    {
        pass_on(notice);
    }
    if let Some(shell) = typing_shell(order) {
        send(shell, kernel::Signal::INT).ok();
    }
    for process in found {
        let signals: &[kernel::Signal] = match order.signal {
            // A stopped process acts on SIGTERM only once it runs.
            Signal::Term => &[kernel::Signal::TERM, kernel::Signal::CONT],
            Signal::Warn => &[],
            Signal::Kill if shells.contains(&process) => &[],
            Signal::Kill => &[kernel::Signal::KILL],
        };
        match signals.iter().try_for_each(|&signal| send(process, signal)) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => tracing::warn!(pid = process.pid, %error, "cannot signal a job's process"),
        }
    }
    Signalled { job, shells }
}

/// An interactive shell that is still in the seat gets SIGINT first. As at Ctrl-C, it then drops the rest of
/// a loop or a line, which would go on with the seat's variables.
fn typing_shell(Signalling { signal, search, .. }: &Signalling) -> Option<Process> {
    let shell = search.asker.as_ref().filter(|asker| asker.shell.is_some())?.process;
    let has_left = search.spared.contains(&shell) || search.stay.is_some_and(|stay| stay.until.is_some());
    let is_due = *signal == Signal::Term && !has_left && belongs_to(shell.pid, search.uid);
    (is_due && is_interactive_shell(shell.pid, search.uid)).then_some(shell)
}

/// The start time is checked after the open, so a pidfd is of the same process. Without one, the pid
/// would have to be freed and reused between two system calls.
fn send(process: Process, signal: kernel::Signal) -> Result<(), Errno> {
    let pidfd = watch::open(process.pid);
    let pid = kernel_pid(process.pid).filter(|_| is_still(process)).ok_or(Errno::SRCH)?;
    match pidfd {
        Ok(pidfd) => pidfd_send_signal(pidfd.ok_or(Errno::SRCH)?, signal),
        Err(_) => kill_process(pid, signal),
    }
}

/// A job replaces the command that asked for its GPUs, so often nothing else is left to tell its user.
fn write_to_stderr(process: Process, uid: Uid, text: &str) -> io::Result<()> {
    let link = format!("/proc/{}/fd/2", process.pid);
    // This opens nothing yet, and pins the file between the checks and the write.
    let pinned = File::from(rustix::fs::open(
        &link,
        rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC,
        0.into(),
    )?);
    let is_for_writing = fs::symlink_metadata(&link)?.mode() & libc::S_IWUSR != 0;
    if !is_for_writing || pinned.metadata()?.uid() != uid.0 || !is_still(process) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut options = File::options();
    options.append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options.open(format!("/proc/self/fd/{}", pinned.as_raw_fd()))?.write_all(text.as_bytes())
}

fn is_still(process: Process) -> bool {
    snapshot(process.pid).is_some_and(|now| now.process == process)
}
