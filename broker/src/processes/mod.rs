//! What the kernel says about processes: who they are, what marks they carry, and when they end.

mod blocking;
mod cursor;
mod found;
mod interactive;
mod marks;
mod observer;
mod polling;
mod proof;
mod search;
mod shell;
mod signal;
mod survey;
mod watch;

use std::{fs, os::unix::fs::MetadataExt, time::Duration};

pub use blocking::on_a_thread;
pub use cursor::Cursor;
pub use found::Found;
pub use interactive::is_interactive_shell;
pub use marks::{drop_own_mark, limit_mark, marks_of};
pub use observer::Kernel;
pub use polling::look_for_ends;
use procfs::{
    FromRead,
    process::{Stat, StatFlags, Status},
};
pub use proof::proof_of;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use search::{find_marked, find_strays, is_plainly_over};
pub use signal::{CLOCK_TICK, may_signal, signal_seat};
pub use survey::Survey;
pub use watch::{ended, has_pidfds};

use crate::{
    ids::{Moment, Process, Uid},
    inventory::CpuSet,
};

/// A process as `/proc/PID/stat` shows it.
pub struct Snapshot {
    pub process: Process,
    pub name: String,
    parent: u32,
    /// It was forked and has not run a program of its own, like a subshell.
    pub is_bare_fork: bool,
}

pub fn snapshot(pid: u32) -> Option<Snapshot> {
    let stat = stat(pid)?;
    Some(Snapshot {
        process: Process { pid, start_time: stat.starttime },
        parent: stat.ppid.try_into().ok()?,
        is_bare_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        name: stat.comm,
    })
}

/// Its name, while it is still the same process.
pub fn name(process: Process) -> Option<String> {
    snapshot(process.pid).filter(|now| now.process == process).map(|now| now.name)
}

/// `None` for a thread's id and for a zombie too.
pub fn running(pid: u32) -> Option<Process> {
    snapshot(pid).filter(|_| watch::is_running(pid)).map(|snapshot| snapshot.process)
}

/// Rounded down to a clock tick.
pub fn started(process: Process) -> Moment {
    Moment(Duration::from_millis(process.start_time.saturating_mul(1000) / procfs::ticks_per_second()))
}

/// The process, then its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = Snapshot> {
    // A parent is never younger than its child, unless its pid was reused meanwhile.
    let parent = |child: &Snapshot| {
        snapshot(child.parent).filter(|parent| parent.process.start_time <= child.process.start_time)
    };
    std::iter::successors(snapshot(pid), parent).take(256)
}

/// Whether the process runs as the user, or was started by them from a set-uid program.
pub fn belongs_to(pid: u32, uid: Uid) -> bool {
    // The folder has the effective uid, and is quicker to ask.
    fs::metadata(format!("/proc/{pid}")).is_ok_and(|folder| folder.uid() == uid.0)
        || status(pid).is_some_and(|status| status.ruid == uid.0 || status.euid == uid.0)
}

pub fn owner(pid: u32) -> Option<Uid> {
    status(pid).map(|status| Uid(status.ruid))
}

/// The broker's pid for what `caller` knows as `pid`. From another pid namespace, a caller can name
/// only itself and its ancestors.
pub fn translate(caller: u32, pid: u32) -> Option<u32> {
    let pids = |pid: u32| status(pid)?.nspid;
    let depth = pids(caller).map_or(1, |pids| pids.len());
    if depth == 1 {
        return Some(pid);
    }
    let is_named =
        |ours: &u32| pids(*ours).is_some_and(|pids| pids.get(depth - 1).copied() == i32::try_from(pid).ok());
    lineage(caller).map(|ancestor| ancestor.process.pid).find(is_named)
}

/// The CPUs that its first thread is bound to.
pub fn affinity(pid: u32) -> Option<CpuSet> {
    let mask = rustix::thread::sched_getaffinity(Some(kernel_pid(pid)?)).ok()?;
    Some((0..rustix::thread::CpuSet::MAX_CPU as u32).filter(|&cpu| mask.is_set(cpu as usize)).collect())
}

/// The file name of its executable, which for a script is the interpreter.
pub fn program(pid: u32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/exe")).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// Empty unless the process is the user's or root's. It can block behind one that is stuck in the kernel.
pub fn command_line(pid: u32, uid: Uid) -> Vec<String> {
    let is_readable = [uid, Uid::ROOT].into_iter().any(|uid| belongs_to(pid, uid));
    let bytes = is_readable.then(|| fs::read(format!("/proc/{pid}/cmdline")).ok()).flatten();
    String::from_utf8_lossy(&bytes.unwrap_or_default()).split('\0').map(str::to_owned).collect()
}

/// A variable as it was when the user's process started its program. It can block likewise.
pub fn initial_variable(pid: u32, uid: Uid, name: &str) -> Option<String> {
    belongs_to(pid, uid)
        .then(|| marks::find_variable(&fs::read(format!("/proc/{pid}/environ")).ok()?, name))?
}

/// Whether `/proc` is that of this process's pid namespace.
pub fn has_own_proc() -> bool {
    fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
}

/// Raises a soft limit to the hard one. It is safe between `fork` and `exec`.
pub fn lift_own_limit(resource: Resource) -> rustix::io::Result<()> {
    let limit = getrlimit(resource);
    setrlimit(resource, Rlimit { current: limit.maximum, ..limit })
}

/// A parent that ignores SIGCHLD would otherwise cost us our children's exit statuses.
pub fn allow_waiting() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Whether it is in a pid namespace of its own, and its environment is closed to the broker.
pub fn is_in_a_closed_container(pid: u32) -> bool {
    status(pid).and_then(|status| status.nspid).is_some_and(|pids| pids.len() > 1)
        && fs::File::open(format!("/proc/{pid}/environ"))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

fn stat(pid: u32) -> Option<Stat> {
    // One read takes the whole line, and this is on every request's path.
    let mut line = [0; 2048];
    let length = rustix::io::read(fs::File::open(format!("/proc/{pid}/stat")).ok()?, &mut line).ok()?;
    Stat::from_read(&line[..length]).ok()
}

fn status(pid: u32) -> Option<Status> {
    // A process may give itself a name that is not UTF-8.
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

fn kernel_pid(pid: u32) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into().ok()?)
}
