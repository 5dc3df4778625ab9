//! Looking again at waiters, since hardware fails, callers stop and launches can come to wait for each other.

use std::collections::BTreeMap;

use super::{
    callers,
    context::Context,
    deadlock, leaving,
    parts::Parts,
    queue::{Notices, Waiter},
};
use crate::ids::ScopeId;

pub(super) fn check_hardware(cx: &mut Context, parts: &mut Parts) {
    let Parts { queue, book, health, .. } = parts;
    health.settled(cx, book).into_iter().for_each(|mark| book.end(cx, mark));
    let news = health.review(cx, book);
    if news.offer {
        queue.note_change(cx.now, None);
    }
    for id in Vec::from_iter(queue.all().take_while(|_| news.hardware).map(|waiter| waiter.id)) {
        let demand = |waiter: &Waiter| Some(parts.scope(cx, waiter.scope())?.demand(&waiter.asks()));
        match parts.queue.get(id).and_then(demand) {
            Some(Ok(demand)) => parts.queue.set_demand(cx.now, id, demand),
            Some(Err(refusal)) => leaving::refuse(cx, parts, id, &refusal),
            None => {}
        }
    }
}

pub(super) fn check_callers(cx: &mut Context, parts: &mut Parts, notices: &BTreeMap<ScopeId, Notices>) {
    if notices.values().any(|notices| notices.is_report) {
        callers::note_stops(cx, &mut parts.queue, false);
    }
    for (&scope, notices) in notices {
        let trapped = parts.scope(cx, scope).map(|scope| callers::trapped(&scope, notices));
        trapped.into_iter().flatten().for_each(|(id, refusal)| leaving::refuse(cx, parts, id, &refusal));
    }
}

pub(super) fn break_deadlocks(cx: &mut Context, parts: &mut Parts) {
    for id in parts.spanning.pop_suspects(cx.now) {
        let Some(waiter) = parts.queue.get(id).filter(|waiter| waiter.timeout().is_none()) else {
            continue;
        };
        let scope = parts.scope(cx, waiter.scope());
        let other = scope.and_then(|scope| deadlock::suspect(&scope, waiter));
        if let Some(refusal) = parts.spanning.note_crossing(cx.now, id, other) {
            leaving::refuse(cx, parts, id, &refusal);
        }
    }
}
