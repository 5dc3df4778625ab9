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

/// At least the pids that were created between two cursors.
#[derive(Clone, Copy)]
pub(super) struct Span {
    after: u32,
    /// It wraps, as pids do.
    length: u32,
}

impl Span {
    pub(super) fn between(since: Option<Cursor>, until: Option<Cursor>) -> Self {
        match (since, until, *PID_MAX) {
            // The count of forks tells that pids cannot have come all the way round.
            (Some(since), Some(until), Some(max)) if until.forks.saturating_sub(since.forks) < max / 4 => {
                Self { after: since.last_pid, length: until.last_pid.wrapping_sub(since.last_pid) }
            }
            _ => Self { after: 0, length: u32::MAX },
        }
    }

    pub(super) fn is_listed(self) -> bool {
        self.length > PROBE_UP_TO
    }

    /// The oldest first, where that is known.
    pub(super) fn pids(self) -> io::Result<Vec<u32>> {
        if !self.is_listed() {
            return Ok((self.after + 1..=self.after + self.length).collect());
        }
        let mut pids = all_pids()?;
        pids.retain(|pid| (1..=self.length).contains(&pid.wrapping_sub(self.after)));
        pids.sort_unstable_by_key(|pid| pid.wrapping_sub(self.after));
        Ok(pids)
    }
}

fn all_pids() -> io::Result<Vec<u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

fn number_in(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
