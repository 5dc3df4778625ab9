//! Reading new processes' marks while jobs still run, so that a long job's end need not wait for that.
//!
//! It serves only seats whose holder is the job itself. That job's processes are marked from birth, while
//! an engine's child is marked only at its exec.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use super::{Cursor, belongs_to, cursor::Span, limit_mark, marks::named_mark, polling::may_be_running};
use crate::ids::{BrokerTag, Mark, Uid};

/// A pid is handed out before its process can be seen. So one without a process is tried again for this long.
const FORKS_WITHIN: Duration = Duration::from_secs(2);

/// What is known of the processes that were created before a cursor.
#[derive(Clone, Default)]
pub struct Survey {
    pub until: Option<Cursor>,
    marked: BTreeSet<(Mark, u32)>,
    /// With the time of the first try.
    unseen: BTreeMap<u32, Instant>,
}

impl Survey {
    /// `users` must have everyone who held a seat at `until`. It can block, as a search can.
    pub fn extend(&mut self, tag: BrokerTag, users: &BTreeSet<Uid>, until: Cursor) -> io::Result<()> {
        let (began, span) = (Instant::now(), Span::since(self.until));
        let mut unseen = std::mem::take(&mut self.unseen);
        span.newest().for_each(|pid| _ = unseen.entry(pid).or_insert(began));
        self.marked.retain(|&(_, pid)| may_be_running(pid));
        // A search reads the environment of no others either, unless they have the limit.
        let may_be_a_jobs = |pid| {
            users.contains(&Uid::ROOT) || users.iter().chain([&Uid::ROOT]).any(|&uid| belongs_to(pid, uid))
        };
        let pids = BTreeSet::from_iter(span.pids()?.into_iter().chain(unseen.keys().copied()));
        for pid in pids.into_iter().filter(|&pid| may_be_running(pid)) {
            unseen.remove(&pid);
            let named = if may_be_a_jobs(pid) { named_mark(tag, pid)? } else { None };
            self.marked.extend(named.into_iter().chain(limit_mark(tag, pid)).map(|mark| (mark, pid)));
        }
        unseen.retain(|_, tried| began.duration_since(*tried) < FORKS_WITHIN);
        (self.until, self.unseen) = (Some(until), unseen);
        Ok(())
    }

    /// The pids from before `until` that a search for these marks must still look at.
    pub fn candidates(&self, marks: impl Iterator<Item = Mark>) -> Vec<u32> {
        let marked = marks.flat_map(|mark| self.marked.range((mark, 0)..=(mark, u32::MAX)));
        marked.map(|&(_, pid)| pid).chain(self.unseen.keys().copied()).collect()
    }
}
