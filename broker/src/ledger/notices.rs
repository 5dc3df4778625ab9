//! Telling waiters where they stand, or that their time is up.

use super::{
    context::Context,
    effect::Event,
    explain, leaving,
    parts::Parts,
    queue::{Depth, Notices, Occasion, Waiter},
    refusal::Refusal,
};
use crate::ids::ScopeId;

pub(super) fn notify(
    cx: &mut Context,
    parts: &mut Parts,
    scope: ScopeId,
    Notices { waiters, is_report }: &Notices,
) {
    let is_due = parts.tells_waiters && (*is_report || !waiters.is_empty());
    let Some(view) = parts.scope(cx, scope).filter(|_| is_due) else { return };
    let sought = Vec::from_iter(waiters.keys().filter_map(|&id| view.queue.get(id)));
    let depth = if *is_report { Depth::All } else { Depth::Standings(&sought) };
    let is_wanted =
        |id, position| waiters.contains_key(&id) || *is_report && view.queue.is_news(id, position);
    let (explanation, parent) =
        (explain::explain(&view, depth, is_wanted), parts.book.leases().lease_of(scope));
    for (id, standing) in explanation.standings {
        let (Parts { pending, queue, .. }, occasion) = (&mut *parts, waiters.get(&id).copied());
        if occasion == Some(Occasion::Overdue) {
            let waited = queue.get(id).and_then(Waiter::timeout).unwrap_or_default();
            leaving::refuse(cx, parts, id, &Refusal::TimedOut { waited, reason: standing.reason });
        } else if let Some(waiter) = queue.note_told(cx, id, standing.position, occasion) {
            pending.tell(cx, &waiter.members, &standing, occasion == Some(Occasion::Announce));
            if occasion == Some(Occasion::Queued) {
                cx.publish(Event::Queued(waiter.summary(&cx.node, parent, standing)));
            }
        }
    }
}
