//! One scope's waiters, in ticket order.
//!
//! Waiters with equal demands form a line. If the first of a line cannot be granted and claims
//! nothing, the same holds for the rest, so scheduling looks only at the first of each line.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use super::{Moment, Request, Ticket};
use crate::placement::{Ask, Demand};

pub(super) struct Waiter {
    pub ticket: Ticket,
    /// The gathered ranks, in rank order. Never empty.
    pub members: Vec<Request>,
    pub demand: Arc<Demand>,
    pub since: Moment,
    /// The position and reason that it was last told. `None` until it has had to wait.
    pub told: Option<(u32, String)>,
    /// Since when only launches that span nodes have been in its way.
    pub crossed_since: Option<Moment>,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Ticket, Waiter>,
    lines: BTreeMap<Arc<Demand>, BTreeSet<Ticket>>,
    firsts: BTreeSet<Ticket>,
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

    pub(super) fn spans_nodes(&self) -> bool {
        self.leader().membership.as_ref().is_some_and(|membership| membership.spans_nodes)
    }
}

impl Queue {
    pub(super) fn insert(&mut self, mut waiter: Waiter) {
        if let Some((shared, _)) = self.lines.get_key_value(&waiter.demand) {
            waiter.demand = Arc::clone(shared);
        }
        let line = self.lines.entry(Arc::clone(&waiter.demand)).or_default();
        if let Some(first) = line.first() {
            self.firsts.remove(first);
        }
        line.insert(waiter.ticket);
        self.firsts.extend(line.first());
        self.waiters.insert(waiter.ticket, waiter);
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        self.firsts.remove(&ticket);
        self.newcomers.remove(&ticket);
        self.overdue.remove(&ticket);
        let line = self.lines.get_mut(&waiter.demand)?;
        line.remove(&ticket);
        self.firsts.extend(line.first());
        if line.is_empty() {
            self.lines.remove(&waiter.demand);
        }
        Some(waiter)
    }

    pub(super) fn set_demand(&mut self, ticket: Ticket, demand: Demand) {
        let (is_new, is_overdue) = (self.newcomers.contains(&ticket), self.overdue.contains(&ticket));
        if let Some(waiter) = self.remove(ticket) {
            self.insert(Waiter { demand: Arc::new(demand), ..waiter });
            self.newcomers.extend(is_new.then_some(ticket));
            self.overdue.extend(is_overdue.then_some(ticket));
        }
    }

    /// The oldest waiter younger than `ticket` that is the first of its line.
    pub(super) fn first_in_line_after(&self, ticket: Ticket) -> Option<&Waiter> {
        self.get(*self.firsts.range((Bound::Excluded(ticket), Bound::Unbounded)).next()?)
    }

    pub(super) fn get(&self, ticket: Ticket) -> Option<&Waiter> {
        self.waiters.get(&ticket)
    }

    /// The caller must leave the demand alone.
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
