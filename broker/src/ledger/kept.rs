//! The hooks' seats that ranks' children keep while those ranks wait for others.
//!
//! Such a child may end only with its rank. So a waiter that needs its GPU may have to wait for the rank.

use std::collections::BTreeMap;

use super::{
    book::Leases,
    lease::{Lease, Seat},
    queue::{Queue, Waiter},
};
use crate::{
    ids::{Mark, ScopeId, Uid},
    placement::{Demand, Node, Resources, Share, Supply},
    policy::Rules,
};

pub(super) struct Kept<'a>(BTreeMap<Mark, (Uid, &'a Seat)>);

impl<'a> Kept<'a> {
    /// Those of all the scope's waiters, or two launches could each wait for the other's.
    pub(super) fn by_waiting_ranks(
        scope: ScopeId,
        leases: &'a Leases,
        queue: &'a Queue,
        is_kept: impl Fn(&Waiter, &Seat) -> bool,
    ) -> Self {
        // A long queue is walked only while some rank has given its seat up.
        let is_given_up = |seat: &Seat| seat.origin.from_hook && seat.origin.asker.is_some();
        let has_any = leases.within(scope).flat_map(|lease| lease.holding_seats()).any(is_given_up);
        let mut kept = BTreeMap::new();
        for waiter in queue.within(scope).take_while(|_| has_any).filter_map(|id| queue.get(id)) {
            for (lease, seat) in hooks_seats(leases, waiter).filter(|(_, seat)| is_kept(waiter, seat)) {
                let seats = if lease.freed_together { &lease.seats[..] } else { std::slice::from_ref(seat) };
                kept.extend(seats.iter().map(|seat| (seat.mark, (lease.uid, seat))));
            }
        }
        Self(kept)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a test of whether a user's request could ever start beside them.
    pub(super) fn leave_room(
        &self,
        node: &Node,
        resources: &Resources,
        rules: Rules,
    ) -> impl Fn(Uid, &Demand) -> bool {
        let (mut rest, mut held) =
            (Supply::new(node, resources.capacity.clone()), BTreeMap::<Uid, Share>::new());
        for (uid, seat) in self.0.values() {
            for &holding in &seat.placement.holdings {
                rest.subtract(node, holding);
                *held.entry(*uid).or_default() += node.share_of_gpu(holding.device, holding.share);
            }
        }
        move |uid, demand| {
            let size = held.get(&uid).copied().unwrap_or_default() + demand.size();
            rules.max_gpus_per_user.is_none_or(|most| size <= most) && demand.fits(node, resources, &rest)
        }
    }
}

/// Those that the waiter replaces.
pub(super) fn hooks_seats<'a>(
    leases: &'a Leases,
    waiter: &'a Waiter,
) -> impl Iterator<Item = (&'a Lease, &'a Seat)> {
    let replaced = waiter.members.iter().filter_map(|member| leases.seat(member.replaces?));
    replaced.filter(|(_, seat)| seat.origin.from_hook)
}
