//! Which pids have been created since some moment, so that a search need not read all of `/proc`.

use std::{fs, io, sync::LazyLock};

/// Up to this many pids are tried one by one, which is quicker than listing `/proc`.
const PROBE_UP_TO: u32 = 2048;

static PID_MAX: LazyLock<Option<u64>> = LazyLock::new(|| number_in("/proc/sys/kernel/pid_max"));

/// A moment in the kernel's handing out of pids. An earlier one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    forks: u64,
    last_pid: u32,
}

impl Cursor {
    /// `None` on a kernel that does not say.
    pub fn now() -> Option<Self> {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let forks = stat.lines().rev().find_map(|line| line.strip_prefix("processes "))?.parse().ok()?;
        Some(Self { forks, last_pid: number_in("/proc/sys/kernel/ns_last_pid")?.try_into().ok()? })
    }
}

/// At least the pids created between two cursors, the oldest first where that is known.
pub(super) fn pids_between(since: Option<Cursor>, until: Option<Cursor>) -> io::Result<Vec<u32>> {
    // The count of forks tells whether pids can have come all the way round.
    let within_one_lap = |(since, until): &(Cursor, Cursor)| {
        PID_MAX.is_some_and(|max| until.forks.saturating_sub(since.forks) < max / 4)
    };
    let Some((since, until)) = since.zip(until).filter(within_one_lap) else { return all_pids() };
    let (after, span) = (since.last_pid, until.last_pid.wrapping_sub(since.last_pid));
    if span <= PROBE_UP_TO {
        return Ok((after + 1..=until.last_pid).collect());
    }
    let mut pids = all_pids()?;
    pids.retain(|pid| (1..=span).contains(&pid.wrapping_sub(after)));
    pids.sort_unstable_by_key(|pid| pid.wrapping_sub(after));
    Ok(pids)
}

fn all_pids() -> io::Result<Vec<u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

fn number_in(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
