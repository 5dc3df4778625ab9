//! Deciding which waiters to grant.
//!
//! A waiter claims the GPUs that it may use once it would fit if every younger lease were gone, and
//! no younger request is granted on claimed GPUs. So idle GPUs stay in use while a large request
//! waits for older leases, nothing starves, and a waiter blocked by an outsider blocks nobody.

use super::{
    Lease, Ledger, Moment, QueuePolicy, Scope, ScopeId, Ticket,
    queue::{Turn, Waiter},
};
use crate::placement::{Demand, Device, Shares, choose_gpus};

impl Ledger {
    pub(super) fn reschedule(&mut self, now: Moment, scope: ScopeId) {
        if self.scopes.get(&scope).is_some_and(|scope| !scope.queue.is_empty()) {
            self.unscheduled.entry(scope).or_insert(now);
        }
    }

    pub(super) fn schedule(&mut self, now: Moment) {
        for (scope, ticket) in std::mem::take(&mut self.gpuless) {
            if let Some(waiter) = self.dequeue(scope, ticket) {
                let holdings = vec![Vec::new(); waiter.members.len()];
                self.grant(now, scope, waiter, holdings);
            }
        }
        while let Some(scope) = self.next_scope_to_schedule(now) {
            self.grant_what_fits(now, scope);
            self.refuse_overdue(now, scope);
            self.greet_newcomers(now, scope);
        }
    }

    fn next_scope_to_schedule(&mut self, now: Moment) -> Option<ScopeId> {
        if self.absent.holds_up_the_queue() {
            return None;
        }
        // Seats sort after the node. Outsiders do not matter inside a seat, so it needs no survey.
        let (&scope, &since) = self.unscheduled.last_key_value()?;
        if scope.is_none() && !self.survey_is_fresh(now, since) {
            return None;
        }
        self.unscheduled.remove(&scope);
        Some(scope)
    }

    fn grant_what_fits(&mut self, now: Moment, id: ScopeId) {
        self.grant_reservations(now, id);
        let Some(scope) = self.scopes.get(&id) else { return };
        let in_service = self.in_service(id, scope);
        let mut unclaimed = self.unreserved(id, scope);
        let mut ticket = Ticket(0);
        while !unclaimed.is_empty()
            && let Some(scope) = self.scopes.get(&id)
            && let Some(waiter) = scope.queue.first_in_line_after(ticket)
        {
            ticket = waiter.ticket;
            if let Some(holdings) = choose_gpus(&self.node, &scope.room, &unclaimed, &waiter.demand) {
                holdings.iter().flatten().for_each(|&holding| unclaimed.subtract(&self.node, holding));
                if let Turn::Ordered(part) = waiter.turn {
                    self.reserve(now, part, holdings.concat());
                } else if let Some(waiter) = self.dequeue(id, ticket) {
                    self.grant(now, id, waiter, holdings);
                }
                continue;
            }
            if self.claims(scope, &in_service, waiter) {
                waiter.demand.devices().into_iter().for_each(|device| unclaimed.clear(&self.node, device));
            }
        }
    }

    /// Grants the parts that need wait no longer for other nodes, ahead of whoever claims their GPUs.
    fn grant_reservations(&mut self, now: Moment, id: ScopeId) {
        let reserving = self.scopes.get(&id).into_iter().flat_map(|scope| scope.queue.reserving());
        let due =
            reserving.filter(|waiter| !matches!(waiter.turn, Turn::Fits(_))).map(|waiter| waiter.ticket);
        for ticket in Vec::from_iter(due) {
            let Some(Scope { queue, .. }) = self.scopes.get_mut(&id) else { return };
            queue.alter(ticket, |waiter| waiter.reserved.clear());
            let scope = &self.scopes[&id];
            // It fits unless one of its GPUs has failed since, and then it waits like any other.
            let fit = |waiter: &Waiter| {
                choose_gpus(&self.node, &scope.room, &self.unreserved(id, scope), &waiter.demand)
            };
            if let Some(holdings) = scope.queue.get(ticket).and_then(fit)
                && let Some(waiter) = self.dequeue(id, ticket)
            {
                self.grant(now, id, waiter, holdings);
            }
        }
    }

    /// What is in service, and neither leased nor kept for a launch that spans nodes.
    pub(super) fn unreserved(&self, id: ScopeId, scope: &Scope) -> Shares {
        let mut free = self.in_service(id, scope).minus(&scope.room.taken);
        scope
            .queue
            .reserving()
            .flat_map(|waiter| &waiter.reserved)
            .for_each(|&holding| free.subtract(&self.node, holding));
        free
    }

    pub(super) fn claims(&self, scope: &Scope, in_service: &Shares, waiter: &Waiter) -> bool {
        let stays = |lease: &Lease| self.policy == QueuePolicy::Backfill && lease.ticket < waiter.ticket;
        self.fits_beside(scope, in_service, &waiter.demand, stays)
    }

    /// The devices that a new request would be kept off.
    pub(super) fn claimed_devices(&self, id: ScopeId, scope: &Scope) -> Vec<Device> {
        let in_service = self.in_service(id, scope);
        scope
            .queue
            .firsts()
            .filter(|waiter| self.claims(scope, &in_service, waiter))
            .flat_map(|waiter| waiter.demand.devices())
            .collect()
    }

    /// The scope's capacity without the GPUs that are drained or withheld.
    pub(super) fn in_service(&self, id: ScopeId, scope: &Scope) -> Shares {
        let mut shares = scope.room.capacity.clone();
        self.hardware.out_of_service(id).into_iter().for_each(|gpu| shares.clear(&self.node, gpu.into()));
        shares
    }

    /// Whether the demand would fit if only the leases that `stay` were left.
    pub(super) fn fits_beside(
        &self,
        scope: &Scope,
        in_service: &Shares,
        demand: &Demand,
        stays: impl Fn(&Lease) -> bool,
    ) -> bool {
        let mut free = in_service.clone();
        for seat in self.leases_in(scope).filter(|lease| stays(lease)).flat_map(Lease::holding_seats) {
            seat.placement.holdings.iter().for_each(|&holding| free.subtract(&self.node, holding));
        }
        choose_gpus(&self.node, &scope.room, &free, demand).is_some()
    }

    pub(super) fn leases_in<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Lease> {
        scope.leases.values().filter_map(|id| self.leases.get(id))
    }

    /// Works out each waiter's demand again, after a GPU or a NIC changed state.
    pub(super) fn reconsider_demands(&mut self, now: Moment) {
        for id in Vec::from_iter(self.scopes.keys().copied()) {
            let drained = self.hardware.drained(id);
            for ticket in self.scopes.get(&id).map(|scope| scope.queue.tickets()).unwrap_or_default() {
                let Some(Scope { room, queue, .. }) = self.scopes.get_mut(&id) else { break };
                let Some(waiter) = queue.get(ticket) else { continue };
                match Demand::new(&self.node, room, &drained, &waiter.asks()) {
                    Ok(demand) => queue.alter(ticket, |waiter| waiter.demand = demand.into()),
                    Err(unfit) => self.refuse_waiter(now, id, ticket, |_| unfit.clone().into()),
                }
            }
            self.reschedule(now, id);
        }
    }
}
