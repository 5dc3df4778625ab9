//! Saying why a request waits, and what one would get.

use std::collections::BTreeSet;

use super::{Lease, LeaseId, Ledger, Refusal, Scope, ScopeId, WaiterSummary, queue::Waiter};
use crate::{
    placement::{Ask, Demand, Placement, Room, Share, choose_gpus, furnish, notices},
    text,
};

/// How many leases or GPUs a reason names.
const NAMED: usize = 3;

pub struct Plan {
    pub seats: Vec<Placement>,
    /// Why the launch would wait. The seats are then those of an idle node.
    pub would_wait: Option<String>,
    pub notices: Vec<String>,
}

impl Lease {
    pub(super) fn describe(&self) -> String {
        let name: String = self.name.chars().take(32).collect();
        format!("{} (lease {})", text::plain(&name), self.id)
    }
}

impl Ledger {
    /// What a launch would get now. It takes nothing.
    pub fn plan(&self, id: ScopeId, asks: &[&Ask]) -> Result<Plan, Refusal> {
        let idle_room = match id.and_then(|parent| self.seat(parent)) {
            Some((_, seat)) => Room::inside_seat(&self.node, &seat.placement, seat.is_bound),
            None => Room::of_node(&self.node),
        };
        let idle = Scope::new(idle_room);
        let scope = self.scopes.get(&id).unwrap_or(&idle);
        let demand = Demand::new(&self.node, &scope.room, &self.hardware.drained(id), asks)?;

        let mut unclaimed = self.unreserved(id, scope);
        self.claimed_devices(id, scope).into_iter().for_each(|device| unclaimed.clear(&self.node, device));
        let (room, holdings, would_wait) = match choose_gpus(&self.node, &scope.room, &unclaimed, &demand) {
            Some(holdings) => (&scope.room, holdings, None),
            None => {
                let holdings =
                    choose_gpus(&self.node, &idle.room, &idle.room.capacity, &demand).unwrap_or_default();
                (&idle.room, holdings, Some(self.why_waiting(id, scope, &demand)))
            }
        };
        let seats = furnish(&self.node, room, asks, holdings);
        Ok(Plan { notices: notices(&self.node, asks, &demand, seats.iter()), seats, would_wait })
    }

    /// The first `limit` waiters, and how many there are.
    pub fn waiters(&self, limit: usize) -> (Vec<WaiterSummary>, usize) {
        let queued = self.scopes.iter().flat_map(|(&id, scope)| {
            let standings = self.standings(id, scope, scope.queue.iter().take(limit)).into_iter();
            standings.filter_map(|(ticket, position, reason)| {
                Some(self.summarise(scope.queue.get(ticket)?, position, reason))
            })
        });
        let count =
            self.scopes.values().map(|scope| scope.queue.len()).sum::<usize>() + self.gatherings().count();
        (queued.chain(self.gatherings()).take(limit).collect(), count)
    }

    pub fn lease_of_scope(&self, scope: ScopeId) -> Option<LeaseId> {
        Some(self.seat(scope?)?.0.id)
    }

    pub(super) fn summarise(&self, waiter: &Waiter, position: u32, reason: String) -> WaiterSummary {
        let leader = waiter.leader();
        WaiterSummary {
            name: leader.name.clone(),
            uid: leader.key.uid,
            position,
            ranks: waiter.members.len() as u32,
            wants: waiter.demand.describe(&self.node),
            reason,
            since: waiter.since,
            parent: self.lease_of_scope(leader.scope),
        }
    }

    pub(super) fn why_waiting(&self, id: ScopeId, scope: &Scope, demand: &Demand) -> String {
        let node = &self.node;
        let needs = demand.describe(node);
        let in_service = self.in_service(id, scope);
        let devices = demand.devices();
        if choose_gpus(node, &scope.room, &in_service, demand).is_none() {
            let mut unavailable = self.hardware.out_of_service(id);
            unavailable.retain(|gpu| devices.iter().any(|device| device.gpu == *gpu));
            let causes = unavailable
                .iter()
                .map(|&gpu| format!("GPU {gpu} is {}", self.hardware.describe_absence(gpu)));
            return format!("needs {needs}, and {}", text::abridge(causes, NAMED));
        }
        let free = in_service.minus(&scope.room.taken);
        if choose_gpus(node, &scope.room, &free, demand).is_some() {
            return format!("needs {needs}, and those that are free are kept for an earlier request");
        }
        let tiles: BTreeSet<_> = devices.into_iter().flat_map(|device| node.tiles(device)).collect();
        let spare: Share = tiles.into_iter().map(|tile| node.share_of_gpu(tile, free.get(node, tile))).sum();
        let scattered = if spare >= demand.total(node) { " in pieces that do not serve" } else { "" };
        let holders = text::abridge(self.leases_in_the_way(scope, demand).map(Lease::describe), NAMED);
        format!("needs {needs}, with {spare} free{scattered}; in use by {holders}")
    }

    pub(super) fn leases_in_the_way<'a>(
        &'a self,
        scope: &'a Scope,
        demand: &Demand,
    ) -> impl Iterator<Item = &'a Lease> {
        let gpus: BTreeSet<_> = demand.devices().into_iter().map(|device| device.gpu).collect();
        self.leases_in(scope).filter(move |lease| gpus.iter().any(|&gpu| lease.holds(gpu)))
    }
}
