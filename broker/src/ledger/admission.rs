//! Requests arriving, being retried and being withdrawn.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    CallId, Change, Effect, Event, Holder, LaunchKey, Ledger, Life, MAX_REQUESTS_PER_USER, Mark, Moment,
    Refusal, Reply, Request, RequestKey, Scope, ScopeId, Ticket, Uid,
    gathering::RoundId,
    lifetime::Dependent,
    ordering,
    queue::{Turn, Waiter},
    timers::Timer,
};
use crate::{
    placement::{Demand, Room},
    sequencer::News,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Gathering(LaunchKey, RoundId),
    Queued(ScopeId, Ticket),
    Seated(Mark),
}

/// Where each request has got to, and which call speaks for it.
#[derive(Default)]
pub(super) struct Requests {
    pub stages: BTreeMap<RequestKey, Stage>,
    pub calls: BTreeMap<CallId, RequestKey>,
    pub waiting: Tally,
    pub seats: Tally,
}

/// A count for each user.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<Uid, usize>);

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }
}

impl Tally {
    pub(super) fn change(&mut self, uid: Uid, change: isize) {
        let count = self.0.entry(uid).or_default();
        *count = count.saturating_add_signed(change);
    }

    pub(super) fn of(&self, uid: Uid) -> usize {
        self.0.get(&uid).copied().unwrap_or(0)
    }
}

impl Ledger {
    pub fn request(&mut self, now: Moment, request: Request) {
        let uid = request.key.uid;
        let refusal = if let Some(stage) = self.requests.stages.get(&request.key).cloned() {
            return self.retry(stage, request);
        } else if request.reattach {
            Refusal::NothingToReattach
        } else if self.requests.waiting.of(uid) >= MAX_REQUESTS_PER_USER {
            Refusal::TooMany("waiters")
        } else if self.requests.seats.of(uid) >= MAX_REQUESTS_PER_USER {
            Refusal::TooMany("seats")
        } else {
            self.requests.waiting.change(uid, 1);
            self.requests.calls.insert(request.call, request.key.clone());
            // A caller's own end closes its call, which saves a descriptor for each waiter.
            if let Holder::Process(holder) = request.holder
                && request.caller != Some(holder)
            {
                self.watch(holder, Dependent::Request(request.key.clone()));
            }
            return match request.membership.clone().filter(|membership| membership.size > 1) {
                Some(membership) => self.gather(now, membership, request),
                None => self.enqueue(now, vec![request]),
            };
        };
        if let Some(membership) = &request.membership {
            self.rank_was_refused(now, membership, refusal.to_string());
        }
        self.reply(request.call, Reply::Refused(refusal));
    }

    /// The client went away. That withdraws a waiting request, and ends a hold by that stream.
    pub fn call_ended(&mut self, now: Moment, call: CallId) {
        let Some(key) = self.requests.calls.get(&call).cloned() else { return };
        match self.requests.stages.get(&key) {
            Some(&Stage::Seated(mark)) => self.lose_holder(mark, Vec::new()),
            _ => self.withdraw(now, &key, Refusal::Withdrawn),
        }
    }

    /// Fails everything that waits.
    pub fn refuse_all_waiters(&mut self, now: Moment) {
        self.abandon_rounds(&Refusal::Stopped);
        for scope in Vec::from_iter(self.scopes.keys().copied()) {
            self.refuse_queue(now, scope, &Refusal::Stopped);
        }
    }

    /// Gives the request's place, or its seat, to a new call.
    fn retry(&mut self, stage: Stage, request: Request) {
        let earlier = match stage {
            Stage::Seated(mark) => return self.grant_again(mark, request),
            Stage::Gathering(launch, round) => {
                self.rounds.member_mut(&launch, round, &request.key).map(|member| (member, None))
            }
            Stage::Queued(scope, ticket) => self.waiter_mut(scope, ticket).and_then(|waiter| {
                Some((
                    waiter.members.iter_mut().find(|member| member.key == request.key)?,
                    waiter.told.clone(),
                ))
            }),
        };
        let Some((earlier, told)) = earlier.filter(|(earlier, _)| {
            earlier.holder.is_like(request.holder) && earlier.ask.amount == request.ask.amount
        }) else {
            return self.reply(request.call, Reply::Refused(Refusal::KeyInUse));
        };
        let old_call = mem::replace(&mut earlier.call, request.call);
        self.replace_call(Some(old_call), request.call, request.key);
        if let Some((position, reason)) = told {
            self.reply(request.call, Reply::Waiting { position, reason, announce: false });
        }
    }

    pub(super) fn replace_call(&mut self, old: Option<CallId>, new: CallId, key: RequestKey) {
        if let Some(old) = old {
            self.requests.calls.remove(&old);
            self.reply(old, Reply::Refused(Refusal::Superseded));
        }
        self.requests.calls.insert(new, key);
    }

    /// Puts a complete launch, or a standalone request, in its queue.
    pub(super) fn enqueue(&mut self, now: Moment, members: Vec<Request>) {
        let scope = members[0].scope;
        let old_place = self.welcome_back(now, &members);
        let (ticket, since) = old_place.unwrap_or_else(|| (self.take_ticket(), now));
        let demand = match self.demand_of(scope, &members) {
            Ok(demand) => Arc::new(demand),
            Err(refusal) => {
                self.report_failed_part(now, members[0].membership.as_ref(), &refusal);
                self.refuse(members, |_| refusal.clone());
                return self.tidy_scope(now, scope);
            }
        };
        let turn = self.ask_for_turn(now, &members, demand.needs_gpus(), old_place.is_some());
        if !demand.needs_gpus() {
            self.gpuless.push((scope, ticket));
        }
        self.join_queue(
            now,
            scope,
            Waiter {
                ticket,
                members,
                demand,
                since,
                turn,
                reserved: Vec::new(),
                told: None,
                crossed_since: None,
            },
        );
    }

    pub(super) fn join_queue(&mut self, now: Moment, scope: ScopeId, waiter: Waiter) {
        let ticket = waiter.ticket;
        for member in &waiter.members {
            self.requests.stages.insert(member.key.clone(), Stage::Queued(scope, ticket));
        }
        self.ordering.parts.extend(waiter.turn.part().map(|part| (part, (scope, ticket))));
        match (waiter.turn, waiter.timeout()) {
            (Turn::Parked(part), timeout) => {
                self.timers.set(Timer::Turn(part), now + ordering::patience(timeout))
            }
            (_, Some(timeout)) => self.timers.set(Timer::GiveUp(scope, ticket), waiter.since + timeout),
            (_, None) => {}
        }
        if let Some(Scope { queue, .. }) = self.scopes.get_mut(&scope) {
            queue.insert(waiter);
            queue.newcomers.insert(ticket);
        }
        self.reschedule(now, scope);
    }

    fn demand_of(&mut self, scope: ScopeId, members: &[Request]) -> Result<Demand, Refusal> {
        if members.iter().any(|member| member.scope != scope) {
            return Err(Refusal::RanksDisagree("which lease they run in".to_owned()));
        }
        if scope.is_some_and(|parent| {
            self.seat(parent).is_none_or(|(_, seat)| !seat.is_live() && !self.scopes.contains_key(&scope))
        }) {
            return Err(Refusal::ParentEnded);
        }
        self.open_scope(scope);
        let asks: Vec<_> = members.iter().map(|member| &member.ask).collect();
        Ok(Demand::new(&self.node, &self.scopes[&scope].room, &self.hardware.drained(scope), &asks)?)
    }

    /// Makes sure that a seat which is about to serve a request has a scope.
    pub(super) fn open_scope(&mut self, scope: ScopeId) {
        if let Some((_, seat)) =
            scope.filter(|_| !self.scopes.contains_key(&scope)).and_then(|mark| self.seat(mark))
        {
            let room = Room::inside_seat(&self.node, &seat.placement, seat.is_bound);
            self.scopes.insert(scope, Scope::new(room));
        }
    }

    /// Drops a seat's scope once nothing is in it, which may be what the seat was waiting for.
    pub(super) fn tidy_scope(&mut self, now: Moment, scope: ScopeId) {
        let is_empty = |scope: &Scope| scope.queue.is_empty() && scope.leases.is_empty();
        if let Some(parent) = scope
            && self.scopes.get(&scope).is_some_and(is_empty)
        {
            self.scopes.remove(&scope);
            self.unscheduled.remove(&scope);
            if self.seat(parent).is_some_and(|(_, seat)| seat.life == Life::Ended) {
                self.free_if_due(now, parent);
            }
        }
    }

    /// Fails a waiting request, and the rest of its launch with it.
    pub(super) fn withdraw(&mut self, now: Moment, key: &RequestKey, refusal: Refusal) {
        match self.requests.stages.get(key).cloned() {
            Some(Stage::Gathering(launch, round)) => self.leave_round(now, &launch, round, key, refusal),
            Some(Stage::Queued(scope, ticket)) => {
                let members = self.waiter(scope, ticket).map_or(&[][..], |waiter| &waiter.members);
                let rank = members.iter().find(|member| member.key == *key).map_or(0, Request::rank);
                let refusal_for = |member: &Request| match member.key == *key {
                    true => refusal.clone(),
                    false => Refusal::FellowLeft { rank },
                };
                self.refuse_waiter(now, scope, ticket, refusal_for);
            }
            Some(Stage::Seated(_)) | None => {}
        }
    }

    pub(super) fn refuse_queue(&mut self, now: Moment, scope: ScopeId, refusal: &Refusal) {
        for ticket in self.scopes.get(&scope).map(|scope| scope.queue.tickets()).unwrap_or_default() {
            self.refuse_waiter(now, scope, ticket, |_| refusal.clone());
        }
    }

    pub(super) fn refuse_waiter(
        &mut self,
        now: Moment,
        scope: ScopeId,
        ticket: Ticket,
        refusal_for: impl Fn(&Request) -> Refusal,
    ) {
        let Some(waiter) = self.dequeue(scope, ticket) else { return };
        if let Some(part) = waiter.turn.part() {
            self.effects
                .push(Effect::TellSequencer(part, News::Failed(refusal_for(waiter.leader()).to_string())));
        }
        if waiter.told.is_some() {
            let summary = self.summarise(&waiter, 0, refusal_for(waiter.leader()).to_string());
            self.effects.push(Effect::Event(Event::Withdrawn(summary)));
        }
        self.refuse(waiter.members, refusal_for);
        // Its claim is gone.
        self.reschedule(now, scope);
        self.tidy_scope(now, scope);
    }

    pub(super) fn dequeue(&mut self, scope: ScopeId, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.scopes.get_mut(&scope)?.queue.remove(ticket)?;
        self.timers.clear(&Timer::Announce(scope, ticket));
        self.timers.clear(&Timer::GiveUp(scope, ticket));
        if let Some(part) = waiter.turn.part() {
            self.ordering.parts.remove(&part);
            self.timers.clear(&Timer::Turn(part));
        }
        if waiter.told.is_some() || self.absent.was_stored(ticket) {
            self.changes.insert(Change::Place(ticket));
        }
        Some(waiter)
    }

    pub(super) fn refuse(&mut self, members: Vec<Request>, refusal_for: impl Fn(&Request) -> Refusal) {
        for member in members {
            self.stop_waiting(&member);
            self.requests.stages.remove(&member.key);
            self.reply(member.call, Reply::Refused(refusal_for(&member)));
        }
    }

    pub(super) fn stop_waiting(&mut self, request: &Request) {
        self.requests.waiting.change(request.key.uid, -1);
        self.requests.calls.remove(&request.call);
        if let Holder::Process(holder) = request.holder {
            self.unwatch(holder, &Dependent::Request(request.key.clone()));
        }
    }

    pub(super) fn waiter(&self, scope: ScopeId, ticket: Ticket) -> Option<&Waiter> {
        self.scopes.get(&scope)?.queue.get(ticket)
    }

    pub(super) fn waiter_mut(&mut self, scope: ScopeId, ticket: Ticket) -> Option<&mut Waiter> {
        self.scopes.get_mut(&scope)?.queue.get_mut(ticket)
    }
}
