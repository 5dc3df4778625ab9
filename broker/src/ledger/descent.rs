//! What tells a seat's processes from others, besides its mark.

use std::collections::BTreeSet;

use crate::ids::{Mark, Process, Uid};

/// Find the live processes of `uid` that carry `mark`, and report them.
#[derive(Clone, Debug)]
pub struct Search {
    pub mark: Mark,
    pub uid: Uid,
    /// Look at these too, though they may be older than the grant.
    pub known: Vec<Process>,
    /// These do not count: they asked for the release.
    pub spared: Vec<Process>,
    pub asker: Option<Asker>,
    pub stay: Option<Stay>,
    /// What a process of another uid must show.
    pub proof: Option<u64>,
    pub windows: BTreeSet<Window>,
}

/// The process that was given a seat's variables. It is older than the seat, but may exec in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asker {
    pub process: Process,
    /// Its name, if it is a shell that ran `acquire`.
    pub shell: Option<String>,
}

/// When a shell that ran `acquire`, or a hook's rank, was in its seat.
/// Its marks do not say: they outlast a release, and
/// inside another lease a subshell has only the outer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stay {
    /// The newest process at the grant.
    pub from: Process,
    /// The newest when the seat was let go.
    pub until: Option<Process>,
}

impl Stay {
    pub fn includes(self, process: Process) -> bool {
        is_newer(process, self.from) && !self.ended_before(process)
    }

    pub fn ended_before(self, process: Process) -> bool {
        self.until.is_some_and(|until| is_newer(process, until))
    }
}

/// Within one clock tick the pids tell, unless they are so far apart that they came round.
fn is_newer(process: Process, other: Process) -> bool {
    const HALF_A_LAP: u32 = 1 << 14;
    match process.start_time == other.start_time {
        true => (process.pid > other.pid) == (process.pid.abs_diff(other.pid) < HALF_A_LAP),
        false => process.start_time > other.start_time,
    }
}

/// The child of `parent` that the first process of the lineage is, or descends from.
pub fn branch_of(parent: Process, lineage: &[Process]) -> Option<Process> {
    lineage.windows(2).find(|pair| pair[1] == parent).map(|pair| pair[0])
}

/// A window that a seat's job opened in a tmux or screen server of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub server: Process,
    /// The server's child.
    pub leader: Process,
}

impl Window {
    /// The window of one of these servers that the first process of the lineage runs in.
    pub fn around(lineage: &[Process], is_server: impl Fn(Process) -> bool) -> Option<Self> {
        let mut parents = lineage.windows(2).map(|pair| Self { leader: pair[0], server: pair[1] });
        parents.find(|window| is_server(window.server))
    }

    /// Whether it was opened after the job's own, and so has the mark only from its server.
    pub fn is_later_than(self, own: &BTreeSet<Self>) -> bool {
        own.iter().any(|window| window.server == self.server) && !own.contains(&self)
    }
}
