//! Turning a waiter into a lease, and a lease into what each rank is told.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    book::{Book, Leases},
    context::Context,
    effect::Reply,
    health::Health,
    lease::{Holder, Lease, Life, Seat},
    named_lease,
    queue::Waiter,
    refusal::Refusal,
    request::Member,
    reservation,
};
use crate::{
    environment::Granted,
    ids::{CallId, Mark, Moment},
    placement::{Device, Holding, complete_seats, launch_devices},
};

pub(super) fn lease_for(
    cx: &Context,
    book: &mut Book,
    waiter: &Waiter,
    holdings: Vec<Vec<Holding>>,
    (is_unordered, had_turn): (bool, bool),
) -> Option<Lease> {
    let leader = waiter.leader();
    let mut placements =
        complete_seats(&cx.node, book.leases().resources(leader.scope)?, &waiter.asks(), holdings);
    if leader.origin.reservation.is_some() {
        placements = vec![reservation::merge(placements)];
    }
    let waited_before = leader.origin.reservation.map(|it| it.waited).unwrap_or_default();
    let seats =
        waiter.members.iter().zip(placements).map(|(member, placement)| book.new_seat(cx, member, placement));
    Some(Lease {
        activity: Default::default(),
        id: waiter.id,
        uid: leader.key.uid,
        name: leader.name.clone(),
        label: leader.label.clone(),
        launcher: leader
            .membership
            .as_ref()
            .and_then(|launch| launch.launcher)
            .unwrap_or_default()
            .to_owned(),
        scope: leader.scope,
        parent: None,
        ticket: waiter.ticket,
        is_unordered,
        had_turn,
        freed_together: waiter.members.iter().any(Member::sees_fellows),
        requested_at: Moment(waiter.since.0.saturating_sub(waited_before)),
        granted_at: cx.now,
        time_limit: waiter.time_limit(),
        termination: None,
        seats: seats.collect(),
    })
}

/// Answers a retry with the seat that its request already has.
pub(super) fn repeat(
    cx: &mut Context,
    book: &mut Book,
    health: &Health,
    (call, member): (CallId, &Member),
    mark: Mark,
) -> Result<(), Refusal> {
    let is_the_same = |seat: &Seat| matches!(seat.life, Life::Held(holder, _) if member.repeats(holder, seat.origin.options));
    let (lease, _) =
        book.leases().seat(mark).filter(|(_, seat)| is_the_same(seat)).ok_or(Refusal::KeyInUse)?;
    let own =
        replies(cx, (book.leases(), health), lease, Vec::new(), |seat| (seat.mark == mark).then_some(member));
    book.repeat(cx, mark, call, &member.origin.asker);
    own.into_iter().for_each(|reply| cx.reply(call, reply));
    Ok(())
}

/// The answer for each seat that `member_of` gives a request for, with what the launch should know.
pub(super) fn replies<'m>(
    cx: &Context,
    (leases, health): (&Leases, &Health),
    lease: &Lease,
    mut notices: Vec<String>,
    mut member_of: impl FnMut(&Seat) -> Option<&'m Member>,
) -> Vec<Reply> {
    let launch_devices: Arc<[Device]> = launch_devices(lease.seats.iter().map(|seat| &seat.placement)).into();
    let mut ranks_on: BTreeMap<Device, u32> = launch_devices.iter().map(|&device| (device, 0)).collect();
    let fence = lease.holding_seats().next().and_then(|seat| leases.fence_around(seat.mark));
    let reply = |seat: &Seat| {
        let earlier = seat.placement.holdings.first().and_then(|holding| ranks_on.get_mut(&holding.device));
        let rank_on_device = earlier.map_or(0, |count| mem::replace(count, *count + 1));
        let member = member_of(seat)?;
        let placement = named_lease::shown(leases, member, seat);
        let grant = Granted {
            node: Arc::clone(&cx.node),
            intent: Arc::clone(&member.intent),
            lease: lease.id,
            parent: lease.parent,
            mark: seat.mark,
            proof: seat.origin.proof,
            rank: seat.rank,
            placement,
            launch_devices: Arc::clone(&launch_devices),
            rank_on_device,
            speaks_for_launch: seat.mark == lease.seats[0].mark,
            notices: mem::take(&mut notices).into_iter().chain(member.notice.map(str::to_owned)).collect(),
            uncounted: health.uncounted(),
            fence: fence.clone(),
        };
        Some(Reply::Granted {
            grant: Box::new(grant),
            holds_the_call: matches!(member.holder, Holder::Stream(_)),
        })
    };
    lease.seats.iter().filter_map(reply).collect()
}
