//! What must be true of the ledger's own tables after every step.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    ledger::{admission::Stage, *},
    placement::{Placement, Room},
};

/// Each seat with what a restart must keep of it.
pub type Holdings = BTreeMap<Mark, (LeaseId, Ticket, ScopeId, u32, Placement)>;

impl Ledger {
    pub fn check(&self) {
        for (id, scope) in &self.scopes {
            let mut room = match id {
                Some(parent) => {
                    let (_, seat) = self.seat(*parent).expect("a parent outlives its children");
                    Room::inside_seat(&self.node, &seat.placement, seat.is_bound)
                }
                None => Room::of_node(&self.node),
            };
            self.leases_in(scope)
                .flat_map(Lease::holding_seats)
                .for_each(|seat| room.take(&self.node, &seat.placement));
            assert_eq!(room, scope.room);
            assert!(room.taken.minus(&room.capacity).is_empty(), "a GPU is over-committed");
        }
        let seats = self.leases.values().flat_map(Lease::holding_seats).map(|seat| seat.mark);
        assert_eq!(BTreeSet::from_iter(seats), self.seats.keys().copied().collect());
        assert_eq!(self.leases.len(), self.scopes.values().map(|scope| scope.leases.len()).sum::<usize>());
        assert!(
            self.unconfirmed.is_empty()
                && self.requests.calls.values().all(|key| self.requests.stages.contains_key(key))
        );
    }

    pub fn check_is_empty(&self) {
        assert!(self.is_idle() && self.rounds.is_empty() && self.scopes.len() == 1);
        assert!(
            self.ordering.parts.is_empty()
                && self.requests.calls.is_empty()
                && self.watched.is_empty()
                && self.settling.is_empty()
        );
        assert_eq!(
            (self.requests.waiting.of(super::bench::UID), self.requests.seats.of(super::bench::UID)),
            (0, 0)
        );
        assert_eq!(self.next_deadline(), None);
    }

    pub fn holdings(&self) -> Holdings {
        let seats = self.seats.keys().filter_map(|&mark| self.seat(mark));
        seats
            .map(|(lease, seat)| {
                (seat.mark, (lease.id, lease.ticket, lease.scope, seat.rank, seat.placement.clone()))
            })
            .collect()
    }

    pub fn ticket_of(&self, key: &RequestKey) -> Option<Ticket> {
        match self.requests.stages.get(key)? {
            Stage::Queued(_, ticket) => Some(*ticket),
            _ => None,
        }
    }
}
