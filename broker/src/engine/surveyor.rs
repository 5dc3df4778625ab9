//! Keeping the survey of processes up to date, while a waiter would gain from a quick hand-over.

use std::sync::Arc;

use tokio::{sync::watch, task::JoinHandle};

use crate::{
    ids::BrokerTag,
    ledger::Leases,
    processes::{Cursor, Survey},
};

/// Fewer new pids than this cost a search little.
const WORTH_A_SURVEY: u32 = 64;

#[derive(Default)]
pub(super) struct Surveyor {
    latest: watch::Sender<Arc<Survey>>,
    /// One that blocks behind a stuck process only makes searches longer.
    running: Option<JoinHandle<()>>,
}

impl Surveyor {
    pub(super) fn latest(&self) -> Arc<Survey> {
        Arc::clone(&self.latest.borrow())
    }

    pub(super) fn catch_up(&mut self, tag: BrokerTag, leases: &Leases) {
        let last = self.latest();
        let is_due = |now: &Cursor| last.until.is_none_or(|until| now.pids_since(until) >= WORTH_A_SURVEY);
        let is_free = self.running.as_ref().is_none_or(JoinHandle::is_finished);
        let Some(now) = is_free.then(Cursor::now).flatten().filter(is_due) else { return };
        let (users, latest) = (leases.all().map(|lease| lease.uid).collect(), self.latest.clone());
        self.running = Some(tokio::task::spawn_blocking(move || {
            let mut survey = Survey::clone(&last);
            if survey.extend(tag, &users, now).is_ok() {
                latest.send_replace(Arc::new(survey));
            }
        }));
    }
}
