//! Turning a waiter into a lease, and answering once that is stored.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::{
    Change, Effect, Event, Granted, Holder, Lease, LeaseId, Ledger, Life, Mark, Moment, Refusal, Reply,
    Request, ScopeId, Seat,
    admission::Stage,
    lifetime::Dependent,
    queue::{Turn, Waiter},
    timers::Timer,
};
use crate::placement::{Binding, Device, Holding, furnish, launch_devices, notices};

/// How long a stream has to come back after a restart.
const REATTACH_WITHIN: Duration = Duration::from_secs(30);

impl Ledger {
    /// The outcome of storing the last changes. It decides the grants among them.
    pub fn stored(&mut self, now: Moment, outcome: Result<(), String>) {
        for (id, waiter) in mem::take(&mut self.unconfirmed) {
            let Some(lease) = self.leases.get(&id) else { continue };
            if let Err(cause) = &outcome {
                self.erase(now, id);
                self.refuse(waiter.members, |_| Refusal::NotStored(cause.clone()));
                continue;
            }
            let mut grants = self.grants(lease);
            let seats = lease.seats.iter().map(|seat| &seat.placement);
            grants[0].notices = notices(&self.node, &waiter.asks(), &waiter.demand, seats);
            self.effects.push(Effect::Event(Event::Granted(id)));
            for (member, grant) in waiter.members.iter().zip(grants) {
                let mark = grant.mark;
                self.start_holding(now, mark);
                self.stop_waiting(member);
                if let Holder::Stream(_) = member.holder {
                    self.requests.calls.insert(member.call, member.key.clone());
                }
                self.reply(member.call, Reply::Granted(Box::new(grant)));
            }
        }
    }

    pub(super) fn grant(&mut self, now: Moment, scope: ScopeId, waiter: Waiter, holdings: Vec<Vec<Holding>>) {
        let placements = furnish(&self.node, &self.scopes[&scope].room, &waiter.asks(), holdings);
        let mut seats = Vec::with_capacity(placements.len());
        for (member, placement) in waiter.members.iter().zip(placements) {
            let gpus = || placement.holdings.iter().map(|holding| holding.device.gpu);
            let mut marks =
                std::iter::repeat_with(|| self.marks.next(scope, gpus(), self.node.inventory.gpus.len()));
            let Some(mark) = marks.find(|mark| !self.seats.contains_key(mark)) else { return };
            let holder = match member.holder {
                Holder::Stream(_) => Holder::Stream(Some(member.call)),
                Holder::Clock { time_to_live, .. } => {
                    Holder::Clock { time_to_live, expires: now + time_to_live }
                }
                process @ Holder::Process(_) => process,
            };
            seats.push(Seat {
                mark,
                rank: member.rank(),
                is_bound: member.ask.binding != Binding::None,
                placement,
                origin: member.origin.clone(),
                spared: Vec::new(),
                life: Life::Held(holder, member.key.clone()),
            });
        }
        let leader = waiter.leader();
        let lease = Lease {
            id: self.new_lease_id(),
            uid: leader.key.uid,
            name: leader.name.clone(),
            launcher: leader
                .membership
                .as_ref()
                .and_then(|membership| membership.launcher)
                .unwrap_or_default()
                .to_owned(),
            scope,
            ticket: waiter.ticket,
            is_unordered: waiter.turn == Turn::Unordered,
            freed_together: waiter.members.iter().any(|member| member.sees_fellows),
            requested_at: waiter.since,
            granted_at: now,
            seats,
        };
        self.changes.extend(lease.seats.iter().map(|seat| Change::Seat(seat.mark)));
        self.unconfirmed.push((lease.id, waiter));
        self.enter(now, lease);
    }

    pub(super) fn new_lease_id(&mut self) -> LeaseId {
        loop {
            let id = LeaseId(self.random.u64(..1 << LeaseId::BITS));
            if !self.leases.contains_key(&id) {
                return id;
            }
        }
    }

    /// Books a lease into its scope, which must be open.
    pub(super) fn enter(&mut self, now: Moment, lease: Lease) {
        let Some(scope) = self.scopes.get_mut(&lease.scope) else { return };
        scope.leases.insert(lease.ticket, lease.id);
        for (index, seat) in lease.seats.iter().enumerate() {
            scope.room.take(&self.node, &seat.placement);
            self.seats.insert(seat.mark, (lease.id, index));
            if let Life::Held(_, key) = &seat.life {
                self.requests.stages.insert(key.clone(), Stage::Seated(seat.mark));
            }
        }
        self.requests.seats.change(lease.uid, lease.seats.len() as isize);
        self.leases.insert(lease.id, lease);
        self.plan_patrol(now);
    }

    /// Takes back a lease that nobody was told about.
    fn erase(&mut self, now: Moment, id: LeaseId) {
        let marks: Vec<Mark> =
            self.leases.get(&id).into_iter().flat_map(|lease| &lease.seats).map(|seat| seat.mark).collect();
        marks.into_iter().for_each(|mark| self.give_back(now, mark));
        self.close_lease(now, id);
    }

    /// Arranges to notice when the seat's holder lets go.
    pub(super) fn start_holding(&mut self, now: Moment, mark: Mark) {
        let Some((_, Seat { life: Life::Held(holder, _), .. })) = self.seat(mark) else { return };
        match *holder {
            Holder::Process(process) => self.watch(process, Dependent::Seat(mark)),
            Holder::Clock { expires, .. } => self.timers.set(Timer::Expiry(mark), expires),
            Holder::Stream(None) => self.timers.set(Timer::Expiry(mark), now + REATTACH_WITHIN),
            Holder::Stream(Some(_)) => {}
        }
    }

    /// Answers a retry with the seat that its request already has.
    pub(super) fn grant_again(&mut self, mark: Mark, request: Request) {
        let is_same_request = self.seat(mark).is_some_and(|(_, seat)| seat.answers(request.ask.amount));
        let holder = match self.seat_mut(mark).map(|seat| &mut seat.life) {
            Some(Life::Held(holder, _)) if is_same_request && holder.is_like(request.holder) => holder,
            _ => return self.reply(request.call, Reply::Refused(Refusal::KeyInUse)),
        };
        if let Holder::Stream(call) = holder {
            let old_call = call.replace(request.call);
            self.timers.clear(&Timer::Expiry(mark));
            self.replace_call(old_call, request.call, request.key);
        }
        let grants = self.seat(mark).map(|(lease, _)| self.grants(lease)).unwrap_or_default();
        if let Some(grant) = grants.into_iter().find(|grant| grant.mark == mark) {
            self.reply(request.call, Reply::Granted(Box::new(grant)));
        }
    }

    fn grants(&self, lease: &Lease) -> Vec<Granted> {
        let launch_devices: Arc<[Device]> =
            launch_devices(lease.seats.iter().map(|seat| &seat.placement)).into();
        let mut ranks_on: BTreeMap<Device, u32> = launch_devices.iter().map(|&device| (device, 0)).collect();
        let node_has_faults = self.hardware.drains.values().any(|drain| drain.is_fault);
        let fence = self.fence_around(lease.seats[0].mark);
        let grant = |seat: &Seat| {
            let earlier =
                seat.placement.holdings.first().and_then(|holding| ranks_on.get_mut(&holding.device));
            Granted {
                node: Arc::clone(&self.node),
                lease: lease.id,
                parent: self.lease_of_scope(lease.scope),
                mark: seat.mark,
                rank: seat.rank,
                placement: seat.placement.clone(),
                launch_devices: Arc::clone(&launch_devices),
                rank_on_device: earlier.map_or(0, |count| mem::replace(count, *count + 1)),
                speaks_for_launch: seat.mark == lease.seats[0].mark,
                notices: Vec::new(),
                node_has_faults,
                fence: fence.clone(),
            }
        };
        lease.seats.iter().map(grant).collect()
    }
}
