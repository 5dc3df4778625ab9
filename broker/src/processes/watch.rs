//! Learning of a process's end from a pidfd.

use std::{io, os::fd::OwnedFd, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{PidfdFlags, pidfd_open},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Semaphore,
};

use super::{kernel_pid, snapshot};
use crate::ledger::Process;

/// How often a process is looked at while no descriptor can be spared for it.
const POLL_EVERY: Duration = Duration::from_secs(1);

pub fn check_kernel() -> io::Result<()> {
    open(std::process::id()).map(drop)
}

/// Returns once the process has ended. A stopped process has not, and one whose pid was reused has.
pub async fn ended(process: Process, descriptors: &Semaphore) {
    loop {
        // The start time is checked after the open, so the descriptor is of the same process.
        let is_another = || snapshot(process.pid).is_some_and(|now| now.process != process);
        match open(process.pid) {
            Ok(None) => return,
            Ok(Some(pidfd)) if has_exited(&pidfd) || is_another() => return,
            Ok(Some(pidfd)) => {
                if let Ok(_permit) = descriptors.try_acquire()
                    // SAFETY: the `AsyncFd` owns the descriptor, so that stays open and the same.
                    && let Ok(pidfd) = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }
                    && pidfd.readable().await.is_ok()
                {
                    return;
                }
            }
            Err(error) => tracing::warn!(pid = process.pid, %error, "cannot watch a process yet"),
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}

/// False for a thread's id, and for a zombie.
pub(super) fn is_running(pid: u32) -> io::Result<bool> {
    Ok(open(pid)?.is_some_and(|pidfd| !has_exited(&pidfd)))
}

/// False for a thread's id, but true for a zombie. It is far cheaper than a pidfd.
pub(super) fn may_be_running(pid: u32) -> bool {
    // SAFETY: the call takes only numbers, and signal 0 is never sent.
    let outcome = unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, 0) };
    outcome == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

fn open(pid: u32) -> io::Result<Option<OwnedFd>> {
    match kernel_pid(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        // Kernels differ in what they say of a thread's id.
        None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => Ok(None),
        Some(opened) => Ok(Some(opened?)),
    }
}

fn has_exited(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
