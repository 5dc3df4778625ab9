//! Watching the ledger's processes, and searching for their descendants.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Semaphore, task::AbortHandle};

use super::{handle::Handle, signals, surveyor::Surveyor};
use crate::{
    ids::{BrokerTag, Mark, Process},
    ledger::{Input, Leases, Search, Signalling},
    processes::{self, Cursor, Found},
};

/// Between two tries of a search.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a search waits for a busy new process to show whether it is a helper.
const SETTLES_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Tracker {
    engine: Handle,
    tag: BrokerTag,
    pidfds: Arc<Semaphore>,
    watches: HashMap<Process, AbortHandle>,
    /// The moment of each seat's grant. A search does not move it on, since that may pass over a
    /// child that is still being forked.
    cursors: HashMap<Mark, Cursor>,
    surveyor: Surveyor,
}

impl Tracker {
    pub(super) fn new(engine: Handle, tag: BrokerTag, pidfd_budget: usize) -> Self {
        Self {
            engine,
            tag,
            pidfds: Arc::new(Semaphore::new(pidfd_budget)),
            watches: HashMap::new(),
            cursors: HashMap::new(),
            surveyor: Surveyor::default(),
        }
    }

    pub(super) fn watch(&mut self, process: Process) {
        let (engine, pidfds) = (self.engine.clone(), Arc::clone(&self.pidfds));
        let watch = tokio::spawn(async move {
            // The grant's answer goes first.
            tokio::task::yield_now().await;
            processes::ended(process, &pidfds).await;
            engine.tell(Input::ProcessEnded(process));
        });
        self.watches.insert(process, watch.abort_handle()).inspect(AbortHandle::abort);
    }

    pub(super) fn unwatch(&mut self, process: Process) {
        self.watches.remove(&process).inspect(AbortHandle::abort);
    }

    /// With `None`, the seats' next search looks at every process.
    pub(super) fn set_cursor(&mut self, marks: impl Iterator<Item = Mark>, cursor: Option<Cursor>) {
        for mark in marks {
            match cursor {
                Some(cursor) => self.cursors.insert(mark, cursor),
                None => self.cursors.remove(&mark),
            };
        }
    }

    pub(super) fn signal(&self, orders: Vec<Signalling>) {
        signals::send(self.engine.clone(), self.tag, orders);
    }

    pub(super) fn is_plainly_over(&self, search: &Search) -> bool {
        processes::is_plainly_over(search, self.cursors.get(&search.mark).copied())
    }

    pub(super) fn prepare_searches(&mut self, leases: &Leases) {
        self.surveyor.catch_up(self.tag, leases);
    }

    /// Reading another process's environment can block, so this runs on a thread.
    pub(super) fn search(&self, mut searches: Vec<Search>, leases: &Leases) {
        let survey = self.surveyor.latest();
        let granted = |search: &Search| self.cursors.get(&search.mark).copied();
        let is_surveyed = |search: &&Search| {
            granted(search) < survey.until
                && leases.seat(search.mark).is_some_and(|(_, seat)| seat.origin.command.is_some())
        };
        let start = |search| if is_surveyed(&search) { survey.until } else { granted(search) };
        let since = searches.iter().map(start).min().flatten();
        let surveyed = Vec::from_iter(searches.iter().filter(is_surveyed).map(|search| search.mark));
        let older = if surveyed.is_empty() { Vec::new() } else { survey.candidates(surveyed.into_iter()) };
        let (engine, tag) = (self.engine.clone(), self.tag);
        tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            loop {
                let is_final = |found: &Found| {
                    !found.is_too_early && (!found.may_change || began.elapsed() > SETTLES_WITHIN)
                };
                match processes::find_marked(tag, &searches, &older, since) {
                    Ok(found) => {
                        for (search, found) in mem::take(&mut searches).into_iter().zip(found) {
                            if is_final(&found) {
                                report(&engine, search.mark, found)
                            } else {
                                searches.push(search)
                            }
                        }
                    }
                    Err(error) => tracing::warn!(%error, "cannot look for descendants yet"),
                }
                if searches.is_empty() {
                    return;
                }
                std::thread::sleep(began.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
        });
    }
}

/// A job's windows are those that are open when the last of its other processes ends. So only those
/// others are watched while there are any.
fn report(engine: &Handle, mark: Mark, found: Found) {
    if !found.outside_windows.is_empty() {
        return engine.tell(Input::Searched(mark, found.outside_windows));
    }
    if !found.windows.is_empty() {
        engine.tell(Input::LeftInWindows(mark, found.windows));
    }
    engine.tell(Input::Searched(mark, found.in_windows));
}
