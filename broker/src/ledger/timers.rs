//! Deadlines, by name.

use std::collections::{BTreeMap, BTreeSet};

use super::{LaunchKey, Mark, Moment, ScopeId, Ticket, gathering::RoundId};
use crate::sequencer::PartId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A launch's ranks are late.
    Round(LaunchKey, RoundId),
    Announce(ScopeId, Ticket),
    GiveUp(ScopeId, Ticket),
    /// A part of a launch has waited long enough for the sequencer.
    Turn(PartId),
    /// Tell waiters where they stand.
    Report,
    /// A time to live, or the time that a stream has to reattach.
    Expiry(Mark),
    Absentees,
    /// Look at the GPUs while they are in use.
    Patrol,
    /// Something waits for a driver: look again.
    Recheck,
}

#[derive(Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Moment, Timer)>,
    by_name: BTreeMap<Timer, Moment>,
}

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, at: Moment) {
        self.clear(&timer);
        self.by_name.insert(timer.clone(), at);
        self.by_time.insert((at, timer));
    }

    pub(super) fn set_unless_sooner(&mut self, timer: Timer, at: Moment) {
        if self.by_name.get(&timer).is_none_or(|&set| set > at) {
            self.set(timer, at);
        }
    }

    pub(super) fn clear(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.by_name.remove_entry(timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub(super) fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Moment) -> Option<Timer> {
        self.next().filter(|&at| at <= now)?;
        let (_, timer) = self.by_time.pop_first()?;
        self.by_name.remove(&timer);
        Some(timer)
    }
}
