//! Taking a waiter out of the queue, or out of its place, without a grant.

use super::{
    context::Context,
    effect::Event,
    parts::Parts,
    refusal::Refusal,
    report::Standing,
    request::{Member, Membership},
    spanning::Move,
};
use crate::ids::LeaseId;

/// For a launch that is not in the queue.
pub(super) fn fail(
    cx: &mut Context,
    parts: &mut Parts,
    members: &[Member],
    launch: Option<&Membership>,
    refusal: &Refusal,
) {
    launch.inspect(|launch| parts.spanning.report_failure(cx, launch, refusal));
    parts.pending.refuse_all(cx, members, refusal.clone());
}

pub(super) fn refuse(cx: &mut Context, parts: &mut Parts, id: LeaseId, refusal: &Refusal) {
    let Parts { queue, book, spanning, .. } = parts;
    let Some(waiter) = queue.remove(cx, id) else { return };
    spanning.remove(cx, id, Some(refusal));
    if waiter.told.is_some() {
        let standing = Standing { id: Some(id), reason: refusal.to_string(), ..Standing::default() };
        let summary = waiter.summary(&cx.node, book.leases().lease_of(waiter.scope()), standing);
        cx.publish(Event::Withdrawn(summary));
    }
    book.remove_waiter(cx, waiter.scope());
    // It may have held others back.
    queue.note_change(cx.now, waiter.scope());
    fail(cx, parts, &waiter.members, None, refusal);
}

pub(super) fn relocate(cx: &mut Context, parts: &mut Parts, (id, change): (LeaseId, Move)) {
    match change {
        Move::ToBack(lane) => parts.queue.move_to_back(cx, id, lane),
        Move::ToLane(lane) => parts.queue.set_lane(cx.now, id, lane),
        Move::Out(refusal) => refuse(cx, parts, id, &refusal),
    }
}
