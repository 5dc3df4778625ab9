//! Which pids have been created since some moment, so that a search need not read all of `/proc`.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

/// Up to this many pids are tried one by one, which is quicker than listing `/proc`.
const PROBE_UP_TO: u32 = 2048;
/// No machine forks faster, so pids cannot come round in less than this for each.
const FASTEST_FORK: Duration = Duration::from_micros(1);
/// `/proc/stat` is slow on large machines, and an older count only errs on the safe side.
const FORKS_KEEP_FOR: Duration = Duration::from_millis(500);

static LAST_PID: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/sys/kernel/ns_last_pid").ok());
static PID_MAX: LazyLock<Option<u32>> =
    LazyLock::new(|| number_in(&File::open("/proc/sys/kernel/pid_max").ok()?));
static FORKS: Mutex<Option<(Instant, u64)>> = Mutex::new(None);

/// A moment in the kernel's handing out of pids. An earlier one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    at: Instant,
    /// At least this many had happened since boot.
    forks: u64,
    last_pid: u32,
}

/// At least the pids that were created between a cursor and now.
#[derive(Clone, Copy)]
pub(super) struct Span {
    after: u32,
    /// It wraps, as pids do.
    length: u32,
    pub end: Option<Cursor>,
}

impl Cursor {
    /// `None` on a kernel that does not say.
    pub fn now() -> Option<Self> {
        Some(Self { at: Instant::now(), forks: forks(FORKS_KEEP_FOR)?, last_pid: last_pid()? })
    }

    /// It is huge once pids have come round.
    pub fn pids_since(self, earlier: Self) -> u32 {
        self.last_pid.wrapping_sub(earlier.last_pid)
    }
}

impl Span {
    pub(super) fn since(start: Option<Cursor>) -> Self {
        let end = Cursor::now();
        // A quarter of a lap, which leaves room for the pids that are skipped because they are in use.
        let within_one_lap = |(start, _): &(Cursor, Cursor)| {
            PID_MAX.map(|max| max / 4).is_some_and(|most| {
                start.at.elapsed() < FASTEST_FORK * most
                    || forks(Duration::ZERO)
                        .is_some_and(|forks| forks.saturating_sub(start.forks) < most.into())
            })
        };
        match start.zip(end).filter(within_one_lap) {
            Some((start, last)) => Self { after: start.last_pid, length: last.pids_since(start), end },
            None => Self { after: 0, length: u32::MAX, end },
        }
    }

    pub(super) fn length(self) -> u32 {
        self.length
    }

    pub(super) fn is_listed(self) -> bool {
        self.length > PROBE_UP_TO
    }

    /// Its last pids, whether or not they have a process.
    pub(super) fn newest(self) -> impl Iterator<Item = u32> {
        let last = self.end.map_or(0, |end| end.last_pid);
        last.saturating_sub(self.length.min(PROBE_UP_TO)) + 1..=last
    }

    /// The oldest first, where that is known.
    pub(super) fn pids(self) -> io::Result<Vec<u32>> {
        if !self.is_listed() {
            return Ok((self.after + 1..=self.after + self.length).collect());
        }
        let mut pids: Vec<u32> = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        pids.retain(|pid| (1..=self.length).contains(&pid.wrapping_sub(self.after)));
        pids.sort_unstable_by_key(|pid| pid.wrapping_sub(self.after));
        Ok(pids)
    }
}

pub(super) fn last_pid() -> Option<u32> {
    number_in(LAST_PID.as_ref()?)
}

fn forks(oldest: Duration) -> Option<u64> {
    let mut cached = FORKS.lock().unwrap_or_else(PoisonError::into_inner);
    if cached.is_none_or(|(at, _)| at.elapsed() >= oldest) {
        let mut stat = String::with_capacity(16 << 10);
        io::Read::read_to_string(&mut File::open("/proc/stat").ok()?, &mut stat).ok()?;
        *cached = Some((
            Instant::now(),
            stat.lines().rev().find_map(|line| line.strip_prefix("processes "))?.parse().ok()?,
        ));
    }
    cached.map(|(_, forks)| forks)
}

fn number_in(file: &File) -> Option<u32> {
    let mut digits = [0; 16];
    let length = file.read_at(&mut digits, 0).ok()?;
    str::from_utf8(&digits[..length]).ok()?.trim().parse().ok()
}
