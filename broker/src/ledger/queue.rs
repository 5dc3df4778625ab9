//! One scope's waiters, in ticket order.
//!
//! Waiters with equal demands form a line. If the first of a line cannot be granted and claims
//! nothing, the same holds for the rest, so scheduling looks only at the first of each line.
//! Launches with an agreed order form one line too, so each gets its GPUs before the next.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use super::{Moment, Request, Ticket};
use crate::{
    placement::{Ask, Demand, Holding},
    sequencer::PartId,
};

pub(super) struct Waiter {
    pub ticket: Ticket,
    /// The gathered ranks, in rank order. Never empty.
    pub members: Vec<Request>,
    pub demand: Arc<Demand>,
    pub since: Moment,
    pub turn: Turn,
    /// The GPUs that are kept for it while it waits for its parts on other nodes.
    pub reserved: Vec<Holding>,
    /// The position and reason that it was last told. `None` until it has had to wait.
    pub told: Option<(u32, String)>,
    /// Since when only launches that span nodes have been in its way.
    pub crossed_since: Option<Moment>,
}

/// How a waiter stands with the launch's parts on other nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// It has none.
    Local,
    Unordered,
    /// It waits to hear that all parts are gathered, and is not scheduled.
    Parked(PartId),
    Ordered(PartId),
    /// It has said that it fits, and waits to hear the same of the others.
    Fits(PartId),
    Go(PartId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Demand(Arc<Demand>),
    Ordered,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Ticket, Waiter>,
    lines: BTreeMap<Line, BTreeSet<Ticket>>,
    firsts: BTreeSet<Ticket>,
    reserving: BTreeSet<Ticket>,
    /// Waiters that have not had a first chance yet.
    pub newcomers: BTreeSet<Ticket>,
    /// Waiters that have one more chance before they time out.
    pub overdue: BTreeSet<Ticket>,
}

impl Waiter {
    pub(super) fn leader(&self) -> &Request {
        &self.members[0]
    }

    pub(super) fn asks(&self) -> Vec<&Ask> {
        self.members.iter().map(|member| &member.ask).collect()
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.members.iter().filter_map(|member| member.timeout).min()
    }

    fn line(&self) -> Option<Line> {
        match self.turn {
            _ if !self.reserved.is_empty() => None,
            Turn::Local | Turn::Unordered => Some(Line::Demand(Arc::clone(&self.demand))),
            Turn::Parked(_) => None,
            Turn::Ordered(_) | Turn::Fits(_) | Turn::Go(_) => Some(Line::Ordered),
        }
    }
}

impl Turn {
    pub(super) fn part(self) -> Option<PartId> {
        match self {
            Self::Local | Self::Unordered => None,
            Self::Parked(part) | Self::Ordered(part) | Self::Fits(part) | Self::Go(part) => Some(part),
        }
    }
}

impl Queue {
    pub(super) fn insert(&mut self, mut waiter: Waiter) {
        if let Some(line) = waiter.line() {
            if let Some((Line::Demand(shared), _)) = self.lines.get_key_value(&line) {
                waiter.demand = Arc::clone(shared);
            }
            let line = self.lines.entry(line).or_default();
            if let Some(first) = line.first() {
                self.firsts.remove(first);
            }
            line.insert(waiter.ticket);
            self.firsts.extend(line.first());
        }
        self.reserving.extend((!waiter.reserved.is_empty()).then_some(waiter.ticket));
        self.waiters.insert(waiter.ticket, waiter);
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        self.firsts.remove(&ticket);
        self.reserving.remove(&ticket);
        self.newcomers.remove(&ticket);
        self.overdue.remove(&ticket);
        if let Some(Entry::Occupied(mut line)) = waiter.line().map(|line| self.lines.entry(line)) {
            line.get_mut().remove(&ticket);
            self.firsts.extend(line.get().first());
            if line.get().is_empty() {
                line.remove();
            }
        }
        Some(waiter)
    }

    /// Changes a waiter's demand or turn, which may move it to another line.
    pub(super) fn alter(&mut self, ticket: Ticket, change: impl FnOnce(&mut Waiter)) {
        let (is_new, is_overdue) = (self.newcomers.contains(&ticket), self.overdue.contains(&ticket));
        if let Some(mut waiter) = self.remove(ticket) {
            change(&mut waiter);
            self.insert(waiter);
            self.newcomers.extend(is_new.then_some(ticket));
            self.overdue.extend(is_overdue.then_some(ticket));
        }
    }

    pub(super) fn is_first_in_line(&self, ticket: Ticket) -> bool {
        self.firsts.contains(&ticket)
    }

    pub(super) fn reserving(&self) -> impl Iterator<Item = &Waiter> {
        self.reserving.iter().filter_map(|&ticket| self.get(ticket))
    }

    /// The first waiter of each line, oldest first.
    pub(super) fn firsts(&self) -> impl Iterator<Item = &Waiter> {
        self.firsts.iter().filter_map(|&ticket| self.get(ticket))
    }

    /// The oldest waiter younger than `ticket` that is the first of its line.
    pub(super) fn first_in_line_after(&self, ticket: Ticket) -> Option<&Waiter> {
        self.get(*self.firsts.range((Bound::Excluded(ticket), Bound::Unbounded)).next()?)
    }

    pub(super) fn get(&self, ticket: Ticket) -> Option<&Waiter> {
        self.waiters.get(&ticket)
    }

    /// The caller must leave the demand, the turn and the reservation alone.
    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        self.waiters.get_mut(&ticket)
    }

    /// Each waiter with its position, from 1.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (u32, &Waiter)> {
        (1..self.waiters.len() as u32 + 1).zip(self.waiters.values())
    }

    pub(super) fn tickets(&self) -> Vec<Ticket> {
        self.waiters.keys().copied().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }
}
