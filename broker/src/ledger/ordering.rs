//! Launches that span nodes. If A held node 1 and B held node 2, both would hang.
//!
//! With a sequencer, each node queues such launches in one agreed order, and none starts anywhere
//! before it fits everywhere. Without one, a launch waits only so long behind another.

use std::{collections::BTreeMap, mem, time::Duration};

use super::{
    Effect, Lease, Ledger, Membership, Moment, Refusal, Request, Scope, ScopeId, Ticket,
    queue::{Turn, Waiter},
    timers::Timer,
    waiting::REPORT_EVERY,
};
use crate::{
    placement::Holding,
    sequencer::{Decision, Gathered, News, PartId},
};

/// How long a part waits for the launch's other parts to be gathered.
const TURN_WITHIN: Duration = Duration::from_secs(30);
/// A short `--timeout` still leaves this long for the other nodes to answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How long a launch waits behind one that it has no agreed order with.
const DEADLOCK_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Ordering {
    is_available: bool,
    last_part: u64,
    /// Where each part that the sequencer knows of is queued.
    pub parts: BTreeMap<PartId, (ScopeId, Ticket)>,
}

pub(super) fn patience(timeout: Option<Duration>) -> Duration {
    timeout.map_or(TURN_WITHIN, |timeout| timeout.clamp(ANSWER_WITHIN, TURN_WITHIN))
}

/// The reason for a wait that is not for GPUs.
pub(super) fn why_held_back(scope: &Scope, waiter: &Waiter) -> Option<String> {
    let reason = match waiter.turn {
        Turn::Parked(_) => "this launch's ranks on other nodes have not all arrived",
        Turn::Fits(_) => "this launch does not fit yet on another node; see `gpubroker status --all-nodes`",
        Turn::Ordered(_) if !scope.queue.is_first_in_line(waiter.ticket) => {
            "an earlier launch that spans nodes goes first"
        }
        _ => return None,
    };
    Some(reason.to_owned())
}

impl Ledger {
    pub fn sequencer_found(&mut self) {
        self.ordering.is_available = true;
    }

    /// Waiting parts keep their places, and fall back to the bounded wait.
    pub fn sequencer_lost(&mut self, now: Moment) {
        self.ordering.is_available = false;
        for part in Vec::from_iter(self.ordering.parts.keys().copied()) {
            self.decided(now, part, Decision::GoAlone);
        }
    }

    pub fn has_sequencer(&self) -> bool {
        self.ordering.is_available
    }

    pub fn decided(&mut self, now: Moment, part: PartId, decision: Decision) {
        let Some(&(scope, ticket)) = self.ordering.parts.get(&part) else { return };
        let Some(turn) = self.waiter(scope, ticket).map(|waiter| waiter.turn) else { return };
        match (decision, turn) {
            (Decision::Abort(cause), _) => {
                self.refuse_waiter(now, scope, ticket, |_| Refusal::FailedElsewhere(cause.clone()))
            }
            (Decision::Turn, Turn::Parked(_)) => self.requeue(now, scope, ticket, Turn::Ordered(part)),
            (Decision::GoAlone, Turn::Parked(_)) => self.requeue(now, scope, ticket, Turn::Unordered),
            (Decision::Go, Turn::Fits(_)) => self.set_turn(now, scope, ticket, Turn::Go(part)),
            (Decision::GoAlone, _) => {
                self.ordering.parts.remove(&part);
                self.set_turn(now, scope, ticket, Turn::Unordered);
            }
            (Decision::Turn | Decision::Go, _) => {}
        }
    }

    /// A launch that comes back after a restart has lost its turn, as its other parts were told.
    pub(super) fn ask_for_turn(
        &mut self,
        now: Moment,
        members: &[Request],
        needs_gpus: bool,
        is_back: bool,
    ) -> Turn {
        let mut memberships = members.iter().filter_map(|member| member.membership.as_ref());
        let Some(membership) = memberships.find(|membership| membership.span.is_some()) else {
            return Turn::Local;
        };
        match (!is_back).then(|| self.report_part(now, membership, needs_gpus)).flatten() {
            _ if !needs_gpus => Turn::Local,
            Some(part) => Turn::Parked(part),
            None => Turn::Unordered,
        }
    }

    /// For a launch that failed here before it was queued.
    pub(super) fn report_failed_part(
        &mut self,
        now: Moment,
        membership: Option<&Membership>,
        refusal: &Refusal,
    ) {
        if let Some(part) = membership.and_then(|membership| self.report_part(now, membership, true)) {
            self.effects.push(Effect::TellSequencer(part, News::Failed(refusal.to_string())));
        }
    }

    fn report_part(&mut self, now: Moment, membership: &Membership, waits: bool) -> Option<PartId> {
        let span = membership.span.as_ref().filter(|_| self.ordering.is_available)?;
        let launch = format!("{} {}", membership.launch.uid.0, span.launch.as_ref()?);
        self.ordering.last_part += 1;
        let part = PartId(self.ordering.last_part);
        let gathered = Gathered {
            launch,
            local_size: span.local_size,
            world_size: span.world_size,
            waits,
            age: span.started.map(|started| now.since(started)),
        };
        self.effects.push(Effect::TellSequencer(part, News::Gathered(gathered)));
        Some(part)
    }

    pub(super) fn stop_waiting_for_turn(&mut self, now: Moment, part: PartId) {
        self.effects.push(Effect::TellSequencer(part, News::GoesAlone));
        self.decided(now, part, Decision::GoAlone);
    }

    pub(super) fn reserve(&mut self, now: Moment, part: PartId, holdings: Vec<Holding>) {
        let Some(&(scope, ticket)) = self.ordering.parts.get(&part) else { return };
        let Some(Scope { queue, .. }) = self.scopes.get_mut(&scope) else { return };
        queue.alter(ticket, |waiter| (waiter.turn, waiter.reserved) = (Turn::Fits(part), holdings));
        queue.overdue.remove(&ticket);
        if let Some(deadline) = queue.get(ticket).and_then(|waiter| Some(waiter.since + waiter.timeout()?)) {
            self.timers.set(Timer::GiveUp(scope, ticket), deadline.max(now + ANSWER_WITHIN));
        }
        self.effects.push(Effect::TellSequencer(part, News::Fits));
    }

    /// Tickets are taken in the order of turns.
    fn requeue(&mut self, now: Moment, scope: ScopeId, ticket: Ticket, turn: Turn) {
        if let Some(waiter) = self.dequeue(scope, ticket) {
            let ticket = self.take_ticket();
            self.join_queue(now, scope, Waiter { ticket, turn, ..waiter });
        }
    }

    fn set_turn(&mut self, now: Moment, scope: ScopeId, ticket: Ticket, turn: Turn) {
        if let Some(Scope { queue, .. }) = self.scopes.get_mut(&scope) {
            queue.alter(ticket, |waiter| waiter.turn = turn);
        }
        self.reschedule(now, scope);
    }

    /// Fails the waiters that have been held up for too long by a lease that may be waiting for them.
    pub(super) fn break_possible_deadlocks(&mut self, now: Moment, id: ScopeId) {
        let Some(scope) = self.scopes.get(&id) else { return };
        let at_risk =
            scope.queue.iter().filter(|(_, waiter)| waiter.turn != Turn::Local && waiter.timeout().is_none());
        let crossings: Vec<(Ticket, Option<String>)> = at_risk
            .map(|(_, waiter)| (waiter.ticket, self.crossed_by(id, scope, waiter).map(Lease::describe)))
            .collect();
        for (ticket, other) in crossings {
            let Some(waiter) = self.waiter_mut(id, ticket) else { continue };
            let since = mem::take(&mut waiter.crossed_since).unwrap_or(now);
            let Some(other) = other else { continue };
            waiter.crossed_since = Some(since);
            if now.since(since) + REPORT_EVERY >= DEADLOCK_PATIENCE {
                let refusal = Refusal::PossibleDeadlock { waited: DEADLOCK_PATIENCE, other };
                self.refuse_waiter(now, id, ticket, |_| refusal.clone());
            }
        }
    }

    /// Such a lease, if it is in the way of the waiter, or of an older one whose claim is.
    fn crossed_by<'a>(&'a self, id: ScopeId, scope: &'a Scope, waiter: &'a Waiter) -> Option<&'a Lease> {
        self.leases_in(scope).find(|lease| self.may_be_waiting(lease))?;
        let (in_service, devices) = (self.in_service(id, scope), waiter.demand.devices());
        let claimants =
            scope.queue.firsts().take_while(|older| older.ticket < waiter.ticket).filter(|older| {
                older.demand.devices().iter().any(|theirs| devices.iter().any(|ours| ours.gpu == theirs.gpu))
                    && self.claims(scope, &in_service, older)
            });
        let is_crossed = |blocked: &&Waiter| {
            let fits_beside =
                |stays: &dyn Fn(&Lease) -> bool| self.fits_beside(scope, &in_service, &blocked.demand, stays);
            !fits_beside(&|lease| self.may_be_waiting(lease)) && fits_beside(&|_| false)
        };
        let blocked = [waiter].into_iter().chain(claimants).find(is_crossed)?;
        self.leases_in_the_way(scope, &blocked.demand).find(|lease| self.may_be_waiting(lease))
    }

    /// Whether the lease's job, or one inside it, may be waiting for GPUs on another node.
    fn may_be_waiting(&self, lease: &Lease) -> bool {
        let mut inner = lease.seats.iter().filter_map(|seat| self.scopes.get(&Some(seat.mark)));
        lease.is_unordered
            || inner.any(|scope| {
                scope.queue.iter().any(|(_, waiter)| waiter.turn != Turn::Local)
                    || self.leases_in(scope).any(|lease| self.may_be_waiting(lease))
            })
    }
}
