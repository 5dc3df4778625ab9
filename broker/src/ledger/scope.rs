//! One scope as the policy sees it. Grants, plans and the reasons for a wait all come from here.

use std::borrow::Cow;

use super::{
    book::Leases,
    health::Health,
    kept::Kept,
    lease::{Life, Seat},
    observer::Observer,
    queue::{Depth, Lane, Queue, Waiter},
    refusal::Refusal,
    spanning::Spanning,
};
use crate::{
    ids::{LeaseId, Moment, ScopeId},
    placement::{Ask, Demand, Drawbacks, GpuSet, Holding, Node, Resources, Share, Supply},
    policy::{self, Decision, History, OneNode, Rules, Running, Snapshot, Waiting},
};

pub(super) struct Scope<'a> {
    pub id: ScopeId,
    pub now: Moment,
    pub resources: Cow<'a, Resources>,
    pub node: &'a Node,
    pub rules: Rules,
    pub history: &'a History,
    pub leases: &'a Leases,
    pub queue: &'a Queue,
    pub health: &'a Health,
    pub spanning: &'a Spanning,
    pub observer: &'a dyn Observer,
}

/// A waiter that is to start, with each rank's holdings.
pub(super) type Start = (LeaseId, Vec<Vec<Holding>>);

impl Scope<'_> {
    /// Fails if the launch could never start.
    pub(super) fn demand(&self, asks: &[&Ask]) -> Result<Demand, Refusal> {
        let is_hooks =
            self.id.and_then(|mark| self.leases.seat(mark)).is_some_and(|(_, seat)| seat.origin.from_hook);
        let (broken, most) = (self.health.broken(self.id), self.rules.max_gpus_per_user);
        let demand = Demand::within_limit(self.node, &self.resources, &broken, most, asks);
        let demand = demand.map_err(if is_hooks { Refusal::TooBigForHook } else { Refusal::Unfit })?;
        match most.filter(|&most| demand.size() > most) {
            Some(most) => Err(Refusal::OverUserLimit { wanted: demand.describe(self.node), most }),
            None => Ok(demand),
        }
    }

    /// Who starts now, and when to ask again. Nobody starts on a `slow` GPU, whose driver has yet to say
    /// what runs there.
    pub(super) fn starts(&self, slow: GpuSet) -> (Vec<Start>, Option<Moment>) {
        let free = self.free();
        if free.total() == Share::NONE {
            return (Vec::new(), None);
        }
        let mut snapshot = self.snapshot(Depth::Starts(free.total()));
        snapshot.pool.drawbacks.last = snapshot.pool.drawbacks.last | slow;
        let outcome = policy::decide_starts(&snapshot);
        let start = |(index, decision): (usize, Decision<Holding>)| match decision {
            Decision::Start(holdings)
                if !holdings.iter().flatten().any(|holding| slow.contains(holding.device.gpu)) =>
            {
                Some((snapshot.waiting[index].id, holdings))
            }
            _ => None,
        };
        (outcome.decisions.into_iter().filter_map(start).collect(), outcome.look_again)
    }

    /// Where a waiter fits if it goes ahead of all others, without a new lock against other brokers or a
    /// reading of an `unread` GPU.
    pub(super) fn fit(&self, waiter: &Waiter, unread: GpuSet) -> Option<Vec<Vec<Holding>>> {
        let mut free = self.free();
        free.remove(self.node, unread);
        if self.id.is_none() && self.health.drivers().has_locks {
            let locked = &self.health.sharing.posted().held;
            free.remove(self.node, free.gpus().iter().filter(|gpu| !locked.contains_key(gpu)).collect());
        }
        self.drawbacks().choose(self.node, &self.resources, &free, &waiter.demand)
    }

    pub(super) fn snapshot(&self, depth: Depth<'_>) -> Snapshot<'_> {
        let mut running = Vec::new();
        for lease in self.leases.within(self.id) {
            let (profile, started) = (lease.profile(self.node), lease.granted_at);
            running.extend(lease.holdings().map(|holding| Running { profile, started, holding }));
        }
        Snapshot {
            now: self.now,
            rules: self.rules,
            pool: OneNode { node: self.node, resources: &self.resources, drawbacks: self.drawbacks() },
            history: self.history,
            in_service: self.in_service(),
            free: self.free(),
            running,
            waiting: self.waiting(depth),
        }
    }

    /// One that may have to wait for a waiting rank is passed over, so that nothing is kept from that rank for it.
    fn waiting(&self, depth: Depth<'_>) -> Vec<Waiting<'_>> {
        let is_kept = |rank: &Waiter, seat: &Seat| match seat.life {
            Life::Searching(_) => rank.lane != Lane::Held,
            _ => seat.is_live(),
        };
        let kept = Kept::by_waiting_ranks(self.id, self.leases, self.queue, is_kept);
        let mut waiting = self.queue.show(self.id, depth);
        if !kept.is_empty() {
            let has_room = kept.leave_room(self.node, &self.resources, self.rules);
            waiting
                .iter_mut()
                .for_each(|waiter| waiter.is_held |= !has_room(waiter.profile.uid, waiter.demand));
        }
        waiting
    }

    /// With what is reserved for launches that span nodes.
    pub(super) fn unleased(&self) -> Supply {
        Supply::new(self.node, self.in_service().shares().minus(&self.resources.taken))
    }

    fn in_service(&self) -> Supply {
        let mut supply = Supply::new(self.node, self.resources.capacity.clone());
        supply.remove(self.node, self.health.outages(self.id).into_keys().collect());
        supply
    }

    pub(super) fn free(&self) -> Supply {
        let mut free = self.unleased();
        self.spanning.reserved(self.id).for_each(|(_, holding)| free.subtract(self.node, holding));
        free
    }

    fn drawbacks(&self) -> Drawbacks {
        let displays = self.node.inventory.indexed_gpus().filter(|(_, gpu)| gpu.drives_display);
        // What a job's own processes use inside its seat is the job's business.
        let foreign = self.health.foreign_memory().filter(|_| self.id.is_none());
        Drawbacks {
            foreign: foreign.collect(),
            last: displays.map(|(gpu, _)| gpu).chain(self.health.doubtful()).collect(),
        }
    }
}
