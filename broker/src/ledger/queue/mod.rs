//! The waiters of every scope: their order, their deadlines, and when each is due to hear where it stands.

mod absent;
mod lines;
mod waiter;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use absent::Absent;
pub use absent::Place;
pub(super) use lines::Depth;
use lines::Lines;
pub(super) use waiter::{Lane, Waiter};

use super::{context::Context, deadlines::Deadlines, effect::Change, lease::Lease, request::Member};
use crate::{
    ids::{LeaseId, Mark, Moment, RequestKey, ScopeId, Ticket, Uid},
    placement::Demand,
    policy::{Priority, Waiting},
};

const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
const ANNOUNCE_WITHIN: Duration = Duration::from_secs(10);
/// A timeout leaves this long for a job that has just ended to be found gone.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Behind this position a waiter hears only of large moves, so that a long queue stays cheap.
const FRONT_OF_QUEUE: u32 = 100;

pub(super) struct Queue {
    waiters: BTreeMap<LeaseId, Waiter>,
    by_key: BTreeMap<RequestKey, LeaseId>,
    by_ticket: BTreeMap<Ticket, LeaseId>,
    scopes: BTreeMap<ScopeId, Scope>,
    /// Scopes where something changed since the policy was last asked, and since when.
    changed: BTreeMap<ScopeId, Moment>,
    /// They need no GPU, and so wait for nothing.
    gpuless: BTreeSet<LeaseId>,
    deadlines: Deadlines<Due>,
    absent: Absent,
    last_ticket: Ticket,
}

#[derive(Default)]
struct Scope {
    lines: Lines,
    /// They have not had a first chance yet.
    newcomers: BTreeSet<LeaseId>,
    /// They have one more chance, so a timeout of 0 means "if it fits now".
    overdue: BTreeSet<LeaseId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Announce(LeaseId),
    GiveUp(LeaseId),
    Report(ScopeId),
    /// The policy wants to be asked again.
    Policy(ScopeId),
}

/// Who in one scope is to hear where they stand.
#[derive(Default)]
pub(super) struct Notices {
    pub waiters: BTreeMap<LeaseId, Occasion>,
    /// So are all others who have news.
    pub is_report: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Queued,
    /// The wait is long enough to tell its user about.
    Announce,
    Overdue,
}

impl Queue {
    pub(super) fn new(now: Moment, last_ticket: Ticket, places: Vec<Place>) -> Self {
        Self {
            waiters: BTreeMap::new(),
            by_key: BTreeMap::new(),
            by_ticket: BTreeMap::new(),
            scopes: BTreeMap::new(),
            changed: BTreeMap::new(),
            gpuless: BTreeSet::new(),
            deadlines: Deadlines::default(),
            absent: Absent::new(now, places),
            last_ticket,
        }
    }

    pub(super) fn new_ticket(&mut self) -> Ticket {
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    /// The place that these requests had before a restart.
    pub(super) fn old_place(&mut self, cx: &mut Context, members: &[Member]) -> Option<Place> {
        self.absent.take(cx, members)
    }

    /// The waiters from before a restart that are not back yet.
    pub(super) fn absent(&self) -> impl Iterator<Item = &Place> {
        self.absent.waiting()
    }

    pub(super) fn cancel_absent(&mut self, cx: &mut Context, id: LeaseId, by: Uid) {
        if let Some(place) = self.absent.alter(cx, id) {
            place.cancelled_by = Some(by);
        }
    }

    pub(super) fn insert(&mut self, now: Moment, mut waiter: Waiter) {
        let scope = self.scopes.entry(waiter.scope()).or_default();
        scope.lines.insert(&mut waiter, 0.0);
        scope.newcomers.insert(waiter.id);
        self.by_key.extend(waiter.members.iter().map(|member| (member.key.clone(), waiter.id)));
        self.by_ticket.insert(waiter.ticket, waiter.id);
        if let Some(timeout) = waiter.timeout().filter(|_| waiter.lane != Lane::Held) {
            self.deadlines.set(Due::GiveUp(waiter.id), waiter.since + timeout);
        }
        match waiter.demand.needs_gpus() {
            true => self.note_change(now, waiter.scope()),
            false => _ = self.gpuless.insert(waiter.id),
        }
        self.waiters.insert(waiter.id, waiter);
    }

    pub(super) fn remove(&mut self, cx: &mut Context, id: LeaseId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        let scope = self.scopes.get_mut(&waiter.scope())?;
        scope.lines.remove(&waiter);
        scope.newcomers.remove(&id);
        scope.overdue.remove(&id);
        if scope.lines.ids().len() == 0 {
            self.scopes.remove(&waiter.scope());
            self.changed.remove(&waiter.scope());
            self.deadlines.clear(Due::Report(waiter.scope()));
            self.deadlines.clear(Due::Policy(waiter.scope()));
        }
        waiter.members.iter().for_each(|member| _ = self.by_key.remove(&member.key));
        self.by_ticket.remove(&waiter.ticket);
        self.gpuless.remove(&id);
        if waiter.lane.spans_nodes() {
            // The policy was not shown the next in this line.
            self.note_change(cx.now, waiter.scope());
        }
        self.deadlines.clear(Due::Announce(id));
        self.deadlines.clear(Due::GiveUp(id));
        cx.changes.extend((waiter.told.is_some() || waiter.is_back).then_some(Change::Place(waiter.ticket)));
        Some(waiter)
    }

    pub(super) fn move_to_back(&mut self, cx: &mut Context, id: LeaseId, lane: Lane) {
        if let Some(waiter) = self.remove(cx, id) {
            let ticket = self.new_ticket();
            self.insert(cx.now, Waiter { ticket, lane, ..waiter });
        }
    }

    pub(super) fn set_lane(&mut self, now: Moment, id: LeaseId, lane: Lane) {
        self.alter(now, id, |waiter| waiter.lane = lane);
    }

    pub(super) fn set_demand(&mut self, now: Moment, id: LeaseId, demand: Demand) {
        self.alter(now, id, |waiter| waiter.demand = Arc::new(demand));
    }

    /// Only an admin's priority counts `across_users`. Returns what the waiter has now.
    pub(super) fn set_priority(
        &mut self,
        cx: &mut Context,
        id: LeaseId,
        priority: i32,
        across_users: bool,
    ) -> Priority {
        let mut now = Priority::default();
        let mut set = |both: &mut Priority| {
            *(if across_users { &mut both.across_users } else { &mut both.own }) = priority;
            now = *both;
        };
        if let Some(place) = self.absent.alter(cx, id) {
            set(place.priority.get_or_insert_default());
        }
        self.alter(cx.now, id, |waiter| {
            set(&mut waiter.priority);
            cx.changes.extend(waiter.told.map(|_| Change::Place(waiter.ticket)));
        });
        now
    }

    /// The time that an ended lease took counts towards later waiters' patience.
    pub(super) fn note_end(&mut self, cx: &Context, lease: &Lease) {
        if let Some(scope) = self.scopes.get_mut(&lease.scope) {
            scope.lines.note_use(cx.now, lease.ticket, lease.granted_at, lease.size(&cx.node));
        }
    }

    pub(super) fn look_again(&mut self, scope: ScopeId, at: Option<Moment>) {
        match at.filter(|_| self.scopes.contains_key(&scope)) {
            Some(at) => self.deadlines.set(Due::Policy(scope), at),
            None => self.deadlines.clear(Due::Policy(scope)),
        }
    }

    /// Lets a waiter with a timeout stay until then at least.
    pub(super) fn extend_timeout(&mut self, id: LeaseId, until: Moment) {
        let Some(waiter) = self.waiters.get(&id) else { return };
        self.scopes.entry(waiter.scope()).and_modify(|scope| _ = scope.overdue.remove(&id));
        if let Some(timeout) = waiter.timeout() {
            self.deadlines.set(Due::GiveUp(id), (waiter.since + timeout).max(until));
        }
    }

    pub(super) fn note_change(&mut self, at: Moment, scope: ScopeId) {
        if self.scopes.contains_key(&scope) {
            self.changed.entry(scope).and_modify(|since| *since = at.min(*since)).or_insert(at);
        }
    }

    /// With its number of ranks.
    pub(super) fn pop_gpuless(&mut self) -> Option<(LeaseId, usize)> {
        let id = self.gpuless.pop_first()?;
        Some((id, self.get(id)?.members.len()))
    }

    /// A scope that the policy should be asked about, with the time of its first change.
    pub(super) fn pop_changed(&mut self) -> Option<(ScopeId, Moment)> {
        if self.absent.holds_up_the_queue() { None } else { self.changed.pop_last() }
    }

    /// Acts on deadlines, and returns those who are due to hear where they stand.
    pub(super) fn pop_due(
        &mut self,
        cx: &mut Context,
        is_searching: impl Fn(Mark) -> bool,
    ) -> BTreeMap<ScopeId, Notices> {
        self.absent.expire(cx);
        let mut notices: BTreeMap<ScopeId, Notices> = BTreeMap::new();
        while let Some(due) = self.deadlines.pop_due(cx.now) {
            match due {
                Due::GiveUp(id) => {
                    let Some(scope) = self.get(id).map(Waiter::scope) else { continue };
                    self.scopes.entry(scope).and_modify(|scope| _ = scope.overdue.insert(id));
                    self.note_change(cx.now, scope);
                }
                Due::Announce(id) => {
                    let Some(waiter) = self.waiters.get(&id) else { continue };
                    // It is said once, and so should name what keeps the seat that the waiter gave up.
                    let mut replaced = waiter.members.iter().filter_map(|member| member.replaces);
                    if cx.now < waiter.since + ANNOUNCE_WITHIN && replaced.any(&is_searching) {
                        self.deadlines.set(due, cx.now + ANNOUNCE_AFTER);
                    } else {
                        notices.entry(waiter.scope()).or_default().waiters.insert(id, Occasion::Announce);
                    }
                }
                Due::Report(scope) => {
                    notices.entry(scope).or_default().is_report = true;
                    self.deadlines.set(due, cx.now + REPORT_EVERY);
                }
                Due::Policy(scope) => self.note_change(cx.now, scope),
            }
        }
        notices
    }

    /// Those who have just missed their first chance, or their last.
    pub(super) fn pop_passed_over(
        &mut self,
        now: Moment,
        id: ScopeId,
        is_handing_over: impl Fn() -> bool,
    ) -> Notices {
        let Some(scope) = self.scopes.get_mut(&id) else { return Notices::default() };
        if !scope.overdue.is_empty() && is_handing_over() {
            scope.overdue.retain(|&id| {
                let waiter = &self.waiters[&id];
                let until = waiter.since + waiter.timeout().unwrap_or_default() + HAND_OVER_WITHIN;
                if now < until {
                    self.deadlines.set(Due::GiveUp(id), until);
                }
                now >= until
            });
        }
        let mut waiters =
            BTreeMap::from_iter(mem::take(&mut scope.newcomers).into_iter().map(|id| (id, Occasion::Queued)));
        waiters.extend(mem::take(&mut scope.overdue).into_iter().map(|id| (id, Occasion::Overdue)));
        Notices { waiters, is_report: false }
    }

    /// Whether a report should tell the waiter of this position.
    pub(super) fn is_news(&self, id: LeaseId, position: u32) -> bool {
        let told = self.get(id).and_then(|waiter| waiter.told);
        told.is_some_and(|told| position.min(told) <= FRONT_OF_QUEUE || position.abs_diff(told) > told / 4)
    }

    /// From its first notice on, a waiter's place is stored.
    pub(super) fn note_told(
        &mut self,
        cx: &mut Context,
        id: LeaseId,
        position: u32,
        occasion: Option<Occasion>,
    ) -> Option<&Waiter> {
        let waiter = self.waiters.get_mut(&id)?;
        waiter.told = Some(position);
        if occasion == Some(Occasion::Queued) {
            cx.changes.insert(Change::Place(waiter.ticket));
            self.deadlines.set(Due::Announce(id), (waiter.since + ANNOUNCE_AFTER).max(cx.now));
            self.deadlines.set_unless_sooner(Due::Report(waiter.scope()), cx.now + REPORT_EVERY);
        }
        Some(waiter)
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.next().into_iter().chain(self.absent.next_deadline()).min()
    }

    pub(super) fn get(&self, id: LeaseId) -> Option<&Waiter> {
        self.waiters.get(&id)
    }

    pub(super) fn find(&self, key: &RequestKey) -> Option<&Waiter> {
        self.get(*self.by_key.get(key)?)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.by_ticket.values().map(|id| &self.waiters[id])
    }

    /// Those that have waiters.
    pub(super) fn scopes(&self) -> impl Iterator<Item = ScopeId> {
        self.scopes.keys().copied()
    }

    pub(super) fn within(&self, scope: ScopeId) -> impl Iterator<Item = LeaseId> {
        self.scopes.get(&scope).into_iter().flat_map(|scope| scope.lines.ids())
    }

    pub(super) fn show(&self, scope: ScopeId, depth: Depth<'_>) -> Vec<Waiting<'_>> {
        self.scopes.get(&scope).map(|scope| scope.lines.show(depth)).unwrap_or_default()
    }

    /// The first of each line that is not passed over, with its arrival.
    pub(super) fn fronts(&self, scope: ScopeId) -> Vec<(Moment, &Demand)> {
        self.scopes.get(&scope).map(|scope| scope.lines.fronts()).unwrap_or_default()
    }

    pub(super) fn count_within(&self, scope: ScopeId) -> usize {
        self.scopes.get(&scope).map_or(0, |scope| scope.lines.ids().len())
    }

    pub(super) fn place(&self, ticket: Ticket, has_turn: impl Fn(LeaseId) -> bool) -> Option<Place> {
        let Some(waiter) = self.by_ticket.get(&ticket).and_then(|&id| self.get(id)) else {
            return self.absent.places().get(&ticket).cloned();
        };
        let keys = waiter.members.iter().map(|member| member.key.clone()).collect();
        Some(Place {
            id: Some(waiter.id),
            ticket,
            since: waiter.since,
            keys,
            caller: waiter.leader().caller,
            has_turn: has_turn(waiter.id),
            priority: Some(waiter.priority),
            name: waiter.leader().name.clone(),
            label: waiter.leader().label.clone(),
            cancelled_by: None,
        })
    }

    pub(super) fn stored_places(&self) -> impl Iterator<Item = Ticket> {
        let told = self.all().filter(|waiter| waiter.told.is_some()).map(|waiter| waiter.ticket);
        told.chain(self.absent.places().keys().copied())
    }

    fn alter(&mut self, now: Moment, id: LeaseId, change: impl FnOnce(&mut Waiter)) {
        let Some(waiter) = self.waiters.get_mut(&id) else { return };
        let Some(scope) = self.scopes.get_mut(&waiter.scope()) else { return };
        let earlier_use = scope.lines.remove(waiter);
        change(waiter);
        scope.lines.insert(waiter, earlier_use);
        self.changed.entry(waiter.scope()).or_insert(now);
    }
}
