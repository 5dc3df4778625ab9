//! Keeping waiters informed, and ending waits that have run out.

use std::{collections::BTreeMap, mem, time::Duration};

use super::{
    Change, Effect, Event, Ledger, Moment, Refusal, Reply, Scope, ScopeId, Ticket, ordering::why_held_back,
    queue::Waiter, timers::Timer,
};

const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
pub(super) const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Behind this place a waiter hears only of large moves, so that a long queue stays cheap.
const FRONT_OF_QUEUE: u32 = 100;

impl Ledger {
    /// Tells the waiters that missed their first chance where they stand.
    pub(super) fn greet_newcomers(&mut self, now: Moment, id: ScopeId) {
        let Some(scope) = self.scopes.get_mut(&id) else { return };
        let newcomers = mem::take(&mut scope.queue.newcomers);
        let scope = &self.scopes[&id];
        let from_the_back = scope.queue.iter().rev().filter(|(_, waiter)| newcomers.contains(&waiter.ticket));
        let standings = self.standings(id, scope, from_the_back.take(newcomers.len()));
        for (ticket, position, reason) in standings.into_iter().rev() {
            let Some(waiter) = self.waiter(id, ticket) else { continue };
            let (since, summary) = (waiter.since, self.summarise(waiter, position, reason.clone()));
            self.effects.push(Effect::Event(Event::Queued(summary)));
            self.changes.insert(Change::Place(ticket));
            self.timers.set(Timer::Announce(id, ticket), (since + ANNOUNCE_AFTER).max(now));
            self.timers.set_unless_sooner(Timer::Report, now + REPORT_EVERY);
            self.tell(id, ticket, position, reason, false);
        }
    }

    pub(super) fn announce(&mut self, id: ScopeId, ticket: Ticket) {
        if let Some(waiter) = self.waiter(id, ticket)
            && let Some((position, _)) = waiter.told
        {
            let reason = self.reason_of(id, waiter);
            self.tell(id, ticket, position, reason, true);
        }
    }

    pub(super) fn report_to_waiters(&mut self, now: Moment) {
        for id in Vec::from_iter(self.scopes.keys().copied()) {
            self.break_possible_deadlocks(now, id);
            let Some(scope) = self.scopes.get(&id).filter(|scope| !scope.queue.is_empty()) else { continue };
            let has_news = |(position, waiter): &(u32, &Waiter)| {
                waiter.told.as_ref().is_some_and(|(told, _)| {
                    *position <= FRONT_OF_QUEUE || position.abs_diff(*told) > told / 4
                })
            };
            for (ticket, position, reason) in self.standings(id, scope, scope.queue.iter().filter(has_news)) {
                if self
                    .waiter(id, ticket)
                    .is_some_and(|waiter| waiter.told != Some((position, reason.clone())))
                {
                    self.tell(id, ticket, position, reason, false);
                }
            }
            self.timers.set(Timer::Report, now + REPORT_EVERY);
        }
    }

    /// Each waiter's ticket, position and reason. Equal demands wait for the same reason.
    pub(super) fn standings<'a>(
        &self,
        id: ScopeId,
        scope: &Scope,
        waiters: impl Iterator<Item = (u32, &'a Waiter)>,
    ) -> Vec<(Ticket, u32, String)> {
        let mut reasons = BTreeMap::new();
        let standing = |(position, waiter): (u32, &'a Waiter)| {
            let for_want_of_gpus = || {
                reasons
                    .entry(&waiter.demand)
                    .or_insert_with(|| self.why_waiting(id, scope, &waiter.demand))
                    .clone()
            };
            (waiter.ticket, position, why_held_back(scope, waiter).unwrap_or_else(for_want_of_gpus))
        };
        waiters.map(standing).collect()
    }

    fn reason_of(&self, id: ScopeId, waiter: &Waiter) -> String {
        let scope = &self.scopes[&id];
        why_held_back(scope, waiter).unwrap_or_else(|| self.why_waiting(id, scope, &waiter.demand))
    }

    fn tell(&mut self, id: ScopeId, ticket: Ticket, position: u32, reason: String, announce: bool) {
        let Some(waiter) = self.scopes.get_mut(&id).and_then(|scope| scope.queue.get_mut(ticket)) else {
            return;
        };
        for (index, member) in waiter.members.iter().enumerate() {
            let reply = Reply::Waiting { position, reason: reason.clone(), announce: announce && index == 0 };
            self.effects.push(Effect::Reply(member.call, reply));
        }
        waiter.told = Some((position, reason));
    }

    /// A waiter whose time is up still gets the next look at the queue, so a timeout of 0 means
    /// "if it fits now".
    pub(super) fn mark_overdue(&mut self, now: Moment, id: ScopeId, ticket: Ticket) {
        if let Some(scope) = self.scopes.get_mut(&id) {
            scope.queue.overdue.insert(ticket);
            self.reschedule(now, id);
        }
    }

    pub(super) fn refuse_overdue(&mut self, now: Moment, id: ScopeId) {
        while let Some(ticket) = self.scopes.get_mut(&id).and_then(|scope| scope.queue.overdue.pop_first()) {
            let Some(waiter) = self.waiter(id, ticket) else { continue };
            let waited = waiter.timeout().unwrap_or_default();
            let refusal = Refusal::TimedOut { waited, reason: self.reason_of(id, waiter) };
            self.refuse_waiter(now, id, ticket, |_| refusal.clone());
        }
    }
}
