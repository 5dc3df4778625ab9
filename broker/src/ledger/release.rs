//! What users may do to a lease: renew it, release it, or ask to be served from it.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Change, Holder, Lease, LeaseId, Ledger, Life, Mark, Moment, Process, Refusal, Request, RequestKey, Seat,
    Uid, admission::Stage,
};

use crate::{inventory::GpuIndex, placement::Demand};

/// Who is asking.
#[derive(Clone, Debug)]
pub struct Actor {
    pub uid: Uid,
    /// Root and the broker's owner may release anyone's lease.
    pub is_admin: bool,
    /// The calling process and its ancestors. They carry the lease's mark when they release it
    /// from inside, and must not keep it alive.
    pub lineage: Vec<Process>,
}

impl Ledger {
    /// Lets go of the lease. Unless `force` is set, it lasts while its processes run.
    pub fn release(&mut self, now: Moment, actor: &Actor, id: LeaseId, force: bool) -> Result<(), Refusal> {
        let lease = self.leases.get(&id).ok_or_else(|| Refusal::UnknownLease(id.to_string()))?;
        if lease.uid != actor.uid && !actor.is_admin {
            return Err(Refusal::NotYours(id));
        }
        if force {
            self.force_out(now, id);
        } else {
            for mark in Vec::from_iter(lease.holding_seats().map(|seat| seat.mark)) {
                self.release_seat(actor, mark);
            }
        }
        Ok(())
    }

    /// Withdraws the request, or lets go of the seat that it was given. Returns that seat's lease.
    pub fn release_request(
        &mut self,
        now: Moment,
        actor: &Actor,
        key: &RequestKey,
        force: bool,
    ) -> Option<LeaseId> {
        let Some(&Stage::Seated(mark)) = self.requests.stages.get(key) else {
            self.withdraw(now, key, Refusal::Withdrawn);
            return None;
        };
        let id = self.lease_of_scope(Some(mark))?;
        match force {
            true => self.force_out(now, id),
            false => self.release_seat(actor, mark),
        }
        Some(id)
    }

    fn release_seat(&mut self, actor: &Actor, mark: Mark) {
        self.lose_holder(mark, actor.lineage.clone());
    }

    /// Treats a seat's processes as gone, so that only the driver can still keep its GPUs.
    pub fn replace_seat(&mut self, now: Moment, mark: Mark) {
        if let Some((_, seat)) = self.seat(mark).filter(|(_, seat)| seat.is_live()) {
            let pids = seat.processes().iter().map(|process| process.pid).collect();
            self.changes.insert(Change::Seat(mark));
            self.set_life(mark, Life::Settling { since: now, pids });
            self.settling.insert(mark);
        }
    }

    /// Whether a request could be granted in this seat's place, if its fellow ranks ask for the same.
    pub fn could_replace(&self, mark: Mark, successor: &Request) -> bool {
        let Some(((old, _), scope)) = self.seat(mark).zip(self.scopes.get(&successor.scope)) else {
            return false;
        };
        let ranks = successor.membership.as_ref().map_or(1, |membership| membership.size as usize);
        let drained = self.hardware.drained(successor.scope);
        Demand::new(&self.node, &scope.room, &drained, &vec![&successor.ask; ranks]).is_ok_and(|demand| {
            let in_service = self.in_service(successor.scope, scope);
            successor.timeout != Some(Duration::ZERO)
                || self.fits_beside(scope, &in_service, &demand, |lease| lease.id != old.id)
        })
    }

    /// Whether a request has a seat, or a place in the queue to wait in. `None` while that is open.
    pub fn is_admitted(&self, key: &RequestKey) -> Option<bool> {
        match self.requests.stages.get(key) {
            Some(Stage::Gathering(..)) => None,
            Some(&Stage::Queued(scope, ticket)) => {
                (self.waiter(scope, ticket)?.timeout() != Some(Duration::ZERO)).then_some(true)
            }
            stage => Some(stage.is_some()),
        }
    }

    /// Ends a lease and everything that was served from it.
    fn force_out(&mut self, now: Moment, id: LeaseId) {
        let mut doomed = vec![id];
        let mut marks = Vec::new();
        while let Some(id) = doomed.pop() {
            for seat in self.leases.get(&id).into_iter().flat_map(Lease::holding_seats) {
                marks.push(seat.mark);
                doomed.extend(
                    self.scopes.get(&Some(seat.mark)).into_iter().flat_map(|scope| scope.leases.values()),
                );
            }
        }
        // Innermost first, so that no seat is left waiting for its children.
        for mark in marks.into_iter().rev() {
            self.refuse_queue(now, Some(mark), &Refusal::ParentEnded);
            self.end_seat(now, mark);
        }
    }

    /// Restarts the lease's clock, and returns how long it now has.
    pub fn renew(
        &mut self,
        now: Moment,
        uid: Uid,
        id: LeaseId,
        new: Option<Duration>,
    ) -> Result<Duration, Refusal> {
        let unknown = || Refusal::UnknownLease(id.to_string());
        let lease = self.leases.get_mut(&id).ok_or_else(unknown)?;
        if lease.uid != uid {
            return Err(Refusal::NotYours(id));
        }
        let mut renewed = Vec::new();
        for seat in &mut lease.seats {
            if let Life::Held(Holder::Clock { time_to_live, expires }, _) = &mut seat.life {
                *time_to_live = new.unwrap_or(*time_to_live);
                *expires = now + *time_to_live;
                renewed.push((seat.mark, *time_to_live));
            }
        }
        let is_held = lease.seats.iter().any(|seat| matches!(seat.life, Life::Held(..)));
        for &(mark, _) in &renewed {
            self.changes.insert(Change::Seat(mark));
            self.start_holding(now, mark);
        }
        let refusal = if is_held { Refusal::NotRenewable(id) } else { unknown() };
        renewed.first().map(|(_, time_to_live)| *time_to_live).ok_or(refusal)
    }

    /// The GPUs of the innermost fenced seat that this one is, or is inside.
    pub fn fence_around(&self, mark: Mark) -> Option<BTreeSet<GpuIndex>> {
        self.outwards(mark).find(|seat| seat.origin.is_fenced).map(|seat| seat.gpus().collect())
    }

    /// The seat itself if it has GPUs, or else the nearest around it that has.
    pub fn nearest_with_gpus(&self, mark: Mark) -> Option<&Seat> {
        self.outwards(mark).find(|seat| !seat.placement.holdings.is_empty())
    }

    fn outwards(&self, mark: Mark) -> impl Iterator<Item = &Seat> {
        std::iter::successors(self.seat(mark), |(lease, _)| self.seat(lease.scope?)).map(|(_, seat)| seat)
    }

    /// The first of these seats that is live and the user's own.
    pub fn enclosing_seat(&self, uid: Uid, marks: &[Mark]) -> Option<&Seat> {
        let mut seats = marks.iter().filter_map(|&mark| self.seat(mark));
        seats.find(|(lease, seat)| lease.uid == uid && seat.is_live()).map(|(_, seat)| seat)
    }
}
