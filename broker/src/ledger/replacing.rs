//! A request that takes the place of a hook's seat, or of its shell's last one.
//!
//! The old seat lasts while what was started in it runs. A rank is passed over until that is known, so
//! that it can have its own GPU again. It is refused if only its own children are in its way.

use std::{collections::BTreeMap, time::Duration};

use super::{
    book::{Book, Leases},
    context::Context,
    kept::{Kept, hooks_seats},
    lease::{Holder, Life, Seat},
    queue::{Lane, Queue, Waiter},
    refusal::Refusal,
    scope::Scope,
    spanning::Spanning,
};
use crate::{
    ids::{LeaseId, Moment},
    text,
};

const PASSED_OVER_AT_MOST: Duration = Duration::from_secs(1);
/// How long such a request with a timeout waits at least, to learn whether the old seat is still in use.
const SEARCH_WITHIN: Duration = Duration::from_secs(2);

/// The ranks that are passed over: until when, and the lane that they go back to.
#[derive(Default)]
pub(super) struct Replacing(BTreeMap<LeaseId, (Moment, Lane)>);

impl Replacing {
    /// Gives up the seats that a new waiter replaces.
    pub(super) fn begin(&mut self, cx: &mut Context, book: &mut Book, queue: &mut Queue, id: LeaseId) {
        let Some(waiter) = queue.get(id) else { return };
        let mut replaces_any = false;
        for (member, mark) in waiter.members.iter().filter_map(|member| Some((member, member.replaces?))) {
            let mut spared = member.caller.map(|caller| cx.observer.lineage(caller)).unwrap_or_default();
            if let Holder::Process(rank) = member.holder {
                spared.splice(..0, book.note_rank(mark, rank));
            }
            book.lose_holder(cx, mark, &spared);
            replaces_any = true;
        }
        let lane = waiter.lane;
        if hooks_seats(book.leases(), waiter).next().is_some() && matches!(lane, Lane::Open | Lane::Unordered)
        {
            self.0.insert(id, (cx.now + PASSED_OVER_AT_MOST, lane));
            queue.set_lane(cx.now, id, Lane::Held);
        }
        if replaces_any {
            queue.extend_timeout(id, cx.now + SEARCH_WITHIN);
        }
    }

    /// Takes back the ranks whose old seats are free, or are known to be in use.
    pub(super) fn resume(&mut self, now: Moment, leases: &Leases, spanning: &Spanning, queue: &mut Queue) {
        self.0.retain(|&id, &mut (until, lane)| {
            // One that has got a turn since is in the sequencer's hands.
            let Some(waiter) = queue.get(id).filter(|_| !spanning.has_turn(id)) else { return false };
            let stays = now < until && hooks_seats(leases, waiter).any(|(_, seat)| seat.is_handing_over());
            if !stays {
                queue.set_lane(now, id, lane);
            }
            stays
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.0.values().map(|(until, _)| *until).min()
    }
}

/// For a rank that could start only after its own child has ended, which may be a monitor that ends only with
/// the rank. It cannot pass the launches that are ahead of it on other nodes too, so those count as well.
pub(super) fn obstacle(scope: &Scope<'_>, waiter: &Waiter) -> Option<Refusal> {
    let is_kept = |seat: &Seat| matches!(seat.life, Life::Descendants(_));
    let child = *hooks_seats(scope.leases, waiter).find(|(_, seat)| is_kept(seat))?.1.processes().first()?;
    let kept = Kept::by_waiting_ranks(scope.id, scope.leases, scope.queue, |_, seat| is_kept(seat));
    let is_ahead = |other: &&Waiter| {
        other.lane == waiter.lane && other.lane.spans_nodes() && other.ticket < waiter.ticket
    };
    let ahead = scope.queue.within(scope.id).filter_map(|id| scope.queue.get(id)).filter(is_ahead);
    let has_room = kept.leave_room(scope.node, &scope.resources, scope.rules);
    let name = text::plain(&scope.observer.name(child)?);
    let fits = ahead.chain([waiter]).all(|each| has_room(each.leader().key.uid, &each.demand));
    (!fits).then(|| Refusal::HeldByRanksChild(format!("{name} (pid {})", child.pid)))
}
