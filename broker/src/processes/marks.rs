//! Reading a process's marks.
//!
//! The soft `RLIMIT_LOCKS`, which Linux no longer uses, survives `env -i`, `setproctitle` and
//! Python's `subprocess`. The variable reaches tasks that an engine starts with a lease's
//! environment alone.

use std::{
    fs::File,
    io::{self, Read},
    ptr, thread,
    time::Duration,
};

use procfs::{
    FromRead,
    process::{LimitValue, Limits, StatFlags},
};

use rustix::{
    buffer::spare_capacity,
    process::{Resource, Rlimit, prlimit},
};

use crate::{
    environment,
    ids::{BrokerTag, Mark},
};

/// The environment's first, since a task's is newer than the limit that it inherits.
///
/// It can block behind a process that is stuck in the kernel, so keep it off the ledger's thread.
pub fn marks_of(tag: BrokerTag, pid: u32) -> io::Result<Vec<Mark>> {
    Ok(named_mark(tag, pid)?.into_iter().chain(limit_mark(tag, pid)).collect())
}

/// The one in its environment. It can block likewise.
pub(super) fn named_mark(tag: BrokerTag, pid: u32) -> io::Result<Option<Mark>> {
    Ok(environment_of(pid)?
        .and_then(|bytes| tag.recognise(find_variable(&bytes, environment::MARK)?.parse().ok()?)))
}

/// A broker that was started inside a lease must not keep it alive.
pub fn drop_own_mark() {
    super::lift_own_limit(Resource::Locks).ok();
}

pub fn limit_mark(tag: BrokerTag, pid: u32) -> Option<Mark> {
    tag.recognise(soft_limit(pid)?)
}

pub(super) fn soft_limit(pid: u32) -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writing, and a null new limit makes the call only read.
    let read =
        unsafe { libc::prlimit64(pid.try_into().ok()?, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) };
    if read == 0 {
        return Some(limit.rlim_cur);
    }
    // Another user's limits can be read only from the file.
    number(Limits::from_file(format!("/proc/{pid}/limits")).ok()?.max_file_locks.soft_limit)
}

/// The one that `acquire` gives a shell inside another lease.
pub(super) fn subshell_mark(pid: u32) -> Option<Mark> {
    number(Limits::from_file(format!("/proc/{pid}/limits")).ok()?.max_realtime_timeout.soft_limit).map(Mark)
}

/// Changes the mark in a shell's limits, so that what the shell starts from now on can be told from the seat's
/// processes. The system service may not do that to another user's.
pub(super) fn strike_out(shell: u32, mark: Mark) -> Option<()> {
    let (pid, limits) = (super::kernel_pid(shell)?, Limits::from_file(format!("/proc/{shell}/limits")).ok()?);
    let both = [(Resource::Locks, limits.max_file_locks), (Resource::Rttime, limits.max_realtime_timeout)];
    let (resource, limit) = both.into_iter().find(|(_, limit)| number(limit.soft_limit) == Some(mark.0))?;
    let new = Rlimit { current: Some(struck_out(mark)), maximum: number(limit.hard_limit) };
    let old = prlimit(Some(pid), resource, new).ok()?;
    // It has just entered its next seat.
    if old.current != Some(mark.0) {
        prlimit(Some(pid), resource, old).ok()?;
    }
    Some(())
}

pub(super) fn is_struck_out(pid: u32, mark: Mark) -> bool {
    [soft_limit(pid), subshell_mark(pid).map(|mark| mark.0)].contains(&Some(struck_out(mark)))
}

/// It is no broker's mark, and as a limit still as good as none.
fn struck_out(mark: Mark) -> u64 {
    mark.0 >> 1
}

fn number(limit: LimitValue) -> Option<u64> {
    match limit {
        LimitValue::Value(number) => Some(number),
        LimitValue::Unlimited => None,
    }
}

/// Whether a process in a window is in the seat, if its tmux server was told to give the seat's variables
/// only to the job's sessions. It can block.
pub(super) fn is_window_in(mark: Mark, pid: u32) -> Option<bool> {
    let variables = environment_of(pid).ok()??;
    let has_mark = |name| find_variable(&variables, name) == Some(mark.0.to_string());
    has_mark(environment::TOLD_SERVER).then(|| has_mark(environment::MARK))
}

pub(super) fn find_variable(environment: &[u8], name: &str) -> Option<String> {
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// The environment reads as empty during an exec, so an empty one is looked at again. An error is the
/// broker's own lack of descriptors or memory, which says nothing about the process.
pub(super) fn environment_of(pid: u32) -> io::Result<Option<Vec<u8>>> {
    let mut seemed_empty = false;
    for _ in 0..1000 {
        match read_at_once(&format!("/proc/{pid}/environ")) {
            Ok(bytes) if bytes.is_empty() => {}
            Ok(bytes) => return Ok(Some(bytes)),
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) =>
            {
                return Err(error);
            }
            Err(_) => break,
        }
        let Some(stat) = super::stat(pid) else { break };
        let is_empty = stat.env_end != Some(0) && stat.env_end == stat.env_start;
        if stat.flags & (StatFlags::PF_KTHREAD | StatFlags::PF_EXITING).bits() != 0
            || is_empty && seemed_empty
        {
            break;
        }
        seemed_empty = is_empty;
        thread::sleep(Duration::from_micros(200));
    }
    Ok(None)
}

/// In one large read if it can, since an exec between two would cut the result short.
fn read_at_once(path: &str) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::with_capacity(32 << 10));
    if rustix::io::read(&file, spare_capacity(&mut bytes))? == bytes.capacity() {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
