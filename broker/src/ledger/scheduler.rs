//! Starting the waiters that the policy chooses. A grant is told to its ranks only once it is stored.

use std::sync::Arc;

use super::{
    callers,
    context::Context,
    effect::Event,
    grant, leaving, notices,
    parts::Parts,
    queue::{Lane, Waiter},
    refusal::Refusal,
    reservation, returning, spanning,
};
use crate::{
    ids::{LeaseId, Moment, ScopeId},
    inventory::GpuIndex,
    placement::{self, GpuSet, Holding, Share},
};

#[derive(Default)]
pub(super) struct Scheduler {
    /// Grants that wait to be stored.
    unconfirmed: Vec<Waiter>,
}

impl Scheduler {
    pub(super) fn schedule(&mut self, cx: &mut Context, parts: &mut Parts) {
        while let Some((id, ranks)) = parts.queue.pop_gpuless() {
            self.grant(cx, parts, id, vec![Vec::new(); ranks]);
        }
        let mut unfinished = Vec::new();
        loop {
            parts.note_ends(cx);
            let Some((scope, since)) = parts.queue.pop_changed() else { break };
            let has_started_all =
                self.start_reserved(cx, parts, scope, since) & self.start_what_fits(cx, parts, scope, since);
            // Nobody is passed over for what a driver showed long ago.
            let has_waiters = parts.queue.within(scope).next().is_some();
            let withheld = parts.health.held_up_by_readings(cx.now, since);
            if has_started_all && (!has_waiters || parts.health.readings.refresh(cx, since, withheld)) {
                let passed_over = parts.queue.pop_passed_over(cx.now, scope, || parts.book.is_handing_over());
                notices::notify(cx, parts, scope, &passed_over);
            } else {
                unfinished.push((scope, since));
            }
        }
        unfinished.into_iter().for_each(|(scope, since)| parts.queue.note_change(since, scope));
    }

    /// Each fits unless one of its GPUs has failed since, and then it waits like any other. False if the
    /// drivers must answer first.
    fn start_reserved(&mut self, cx: &mut Context, parts: &mut Parts, scope: ScopeId, since: Moment) -> bool {
        let reserved = parts.spanning.reserved(scope).map(|(_, holding)| holding.device.gpu).collect();
        if !check(cx, parts, since, reserved) {
            return false;
        }
        while let Some(id) = parts.spanning.pop_ready(scope) {
            let fit =
                |waiter| parts.scope(cx, scope)?.fit(waiter, parts.health.readings.unread(cx.now, since));
            if let Some(holdings) = parts.queue.get(id).and_then(fit) {
                self.grant(cx, parts, id, holdings);
            }
        }
        true
    }

    /// False if the drivers must answer first, or GPUs must first be locked against other brokers.
    fn start_what_fits(
        &mut self,
        cx: &mut Context,
        parts: &mut Parts,
        scope: ScopeId,
        since: Moment,
    ) -> bool {
        let slow = parts.health.readings.slow(cx.now, since);
        // Where a waiter may go depends on whether it is still on the GPUs that it gave back.
        let waiters = parts.queue.within(scope).take_while(|_| !parts.health.contexts.is_empty());
        let workers = waiters.filter_map(|id| returning::worker(parts.queue.get(id)?));
        let given_back: GpuSet = workers.flat_map(|worker| parts.health.contexts.gpus_of(worker)).collect();
        if !given_back.is_empty() && !parts.health.readings.refresh(cx, since, given_back.without(slow)) {
            return false;
        }
        let narrowed = parts.scope(cx, scope).map(|scope| returning::narrowed(&scope, &parts.book));
        for (id, demand) in narrowed.into_iter().flatten() {
            parts.queue.set_demand(cx.now, id, demand);
        }
        parts.give_turns(cx, scope);
        let view = parts.scope(cx, scope);
        let returner = view.as_ref().and_then(|scope| returning::start(scope, slow));
        let has_more = returner.is_some();
        let (starts, look_again) = match returner {
            Some(start) => (vec![start], None),
            None => view.map(|scope| scope.starts(slow)).unwrap_or_default(),
        };
        let mut starters = starts.iter().filter_map(|(id, _)| parts.queue.get(*id));
        if let Some(stopped) = starters.find(|waiter| callers::is_stopped(cx, waiter)).map(|waiter| waiter.id)
        {
            // The policy is asked again. Ctrl-Z on a sweep stops many at once.
            parts.queue.set_lane(cx.now, stopped, Lane::Stopped);
            callers::note_stops(cx, &mut parts.queue, true);
            return true;
        }
        let chosen = starts.iter().flat_map(|(_, ranks)| ranks).flatten().map(|holding| holding.device.gpu);
        if !check(cx, parts, since, chosen.collect()) || !parts.lock(scope, &starts) {
            return false;
        }
        for (id, holdings) in starts {
            if parts.spanning.reserve(cx, id, &holdings) {
                parts.queue.set_lane(cx.now, id, Lane::Held);
                parts.queue.extend_timeout(id, cx.now + spanning::ANSWER_WITHIN);
            } else {
                self.grant(cx, parts, id, holdings);
            }
        }
        if has_more {
            return self.start_what_fits(cx, parts, scope, since);
        }
        parts.queue.look_again(scope, look_again);
        parts.give_turns(cx, scope);
        true
    }

    fn grant(&mut self, cx: &mut Context, parts: &mut Parts, id: LeaseId, holdings: Vec<Vec<Holding>>) {
        let Parts { queue, book, spanning, .. } = parts;
        let Some(waiter) = queue.remove(cx, id) else { return };
        let (had_turn, is_unordered) = (spanning.has_turn(id), spanning.remove(cx, id, None));
        grant::lease_for(cx, book, &waiter, holdings, (is_unordered, had_turn))
            .into_iter()
            .for_each(|lease| book.insert(cx, lease));
        reservation::hand_over(cx, book, waiter.scope());
        book.remove_waiter(cx, waiter.scope());
        self.unconfirmed.push(waiter);
    }

    /// Answers the grants that a write was for, or takes them back if it failed.
    pub(super) fn stored(&mut self, cx: &mut Context, parts: &mut Parts, failure: Option<&String>) {
        self.unconfirmed.drain(..).for_each(|waiter| confirm(cx, parts, waiter, failure));
    }
}

/// Whether the drivers have just been asked about these GPUs. The loss of an earlier GPU would renumber them,
/// so those count too, unless they are leased here and their driver reports faults by itself.
fn check(cx: &mut Context, parts: &mut Parts, since: Moment, gpus: GpuSet) -> bool {
    let Some(last) = gpus.iter().last() else { return true };
    let taken = parts.book.leases().resources(None).map(|node| &node.taken);
    let is_watched = |gpu: GpuIndex| {
        taken.is_some_and(|taken| taken.mean(&cx.node, gpu.into()) > Share::NONE)
            && parts.health.drivers().unavailable_checks.get(&gpu).is_some_and(Vec::is_empty)
    };
    let earlier: GpuSet = (0..last.0).map(GpuIndex).filter(|&gpu| !is_watched(gpu)).collect();
    let slow = parts.health.readings.slow(cx.now, since);
    parts.health.readings.refresh(cx, since, gpus | earlier.without(slow))
}

fn confirm(cx: &mut Context, parts: &mut Parts, waiter: Waiter, failure: Option<&String>) {
    let Parts { pending, book, health, .. } = parts;
    let Some(lease) = book.leases().get(waiter.id).filter(|_| failure.is_none()).cloned() else {
        book.erase(cx, waiter.id);
        let refusal = failure.cloned().map_or(Refusal::ParentEnded, Refusal::NotStored);
        return leaving::fail(cx, parts, &waiter.members, None, &refusal);
    };
    let notices = placement::notices(
        &cx.node,
        &waiter.asks(),
        &waiter.demand,
        lease.seats.iter().map(|seat| &seat.placement),
    );
    let mut members = waiter.members.iter();
    let replies = grant::replies(cx, (book.leases(), health), &lease, notices, |_| members.next());
    cx.publish(Event::Granted(Arc::clone(&lease)));
    for ((member, seat), reply) in waiter.members.iter().zip(&lease.seats).zip(replies) {
        let call = pending.close(cx, &member.key);
        book.start(cx, seat.mark, call);
        if let Some(call) = call {
            cx.reply(call, reply);
        }
    }
}
