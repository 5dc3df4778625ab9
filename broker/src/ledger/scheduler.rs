//! Starting the waiters that the policy chooses. A grant is told to its ranks only once it is stored.

use std::sync::Arc;

use super::{
    callers,
    context::Context,
    effect::Event,
    grant,
    health::Freshness,
    leaving, notices,
    parts::Parts,
    queue::{Lane, Waiter},
    refusal::Refusal,
    reservation, returning, spanning,
};
use crate::{
    ids::{LeaseId, ScopeId},
    placement::{self, GpuSet, Holding},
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
            match parts.health.refresh(cx, since) {
                Freshness::Awaited => {}
                Freshness::Partial(slow) => {
                    _ = self.start_what_fits(cx, parts, scope, slow.into_iter().collect())
                }
                Freshness::Complete => {
                    self.start_reserved(cx, parts, scope);
                    if self.start_what_fits(cx, parts, scope, GpuSet::default()) {
                        let passed_over =
                            parts.queue.pop_passed_over(cx.now, scope, || parts.book.is_handing_over());
                        notices::notify(cx, parts, scope, &passed_over);
                        continue;
                    }
                }
            }
            unfinished.push((scope, since));
        }
        unfinished.into_iter().for_each(|(scope, since)| parts.queue.note_change(since, scope));
    }

    /// Each fits unless one of its GPUs has failed since, and then it waits like any other.
    fn start_reserved(&mut self, cx: &mut Context, parts: &mut Parts, scope: ScopeId) {
        while let Some(id) = parts.spanning.pop_ready(scope) {
            let fit = |waiter| parts.scope(cx, scope)?.fit(waiter);
            parts
                .queue
                .get(id)
                .and_then(fit)
                .into_iter()
                .for_each(|holdings| self.grant(cx, parts, id, holdings));
        }
    }

    /// False if GPUs must first be locked against other brokers.
    fn start_what_fits(&mut self, cx: &mut Context, parts: &mut Parts, scope: ScopeId, slow: GpuSet) -> bool {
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
        if !parts.lock(scope, &starts) {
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
            return self.start_what_fits(cx, parts, scope, slow);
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
