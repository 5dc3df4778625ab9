//! Who holds what, and who is next. Pure: events and time go in, effects come out.
//!
//! The owner reports what happened, then repeats these steps until the last yields nothing:
//! [`Ledger::advance`], store [`Ledger::take_changes`], [`Ledger::stored`], and carry out
//! [`Ledger::take_effects`]. No grant is answered before `stored` says that it is safe.

mod admission;
mod effect;
mod explain;
mod gathering;
mod grant;
mod hardware;
mod ids;
mod lease;
mod lifetime;
mod mark;
mod ordering;
mod queue;
mod recovery;
mod refusal;
mod release;
mod request;
mod schedule;
mod survey;
mod timers;
mod waiting;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

pub use effect::{Change, Effect, Event, Granted, Reply, Search, WaiterSummary};
pub use explain::Plan;
pub use hardware::{Drain, GpuCondition, Intruder};
pub use ids::{CallId, LeaseId, Moment, Process, RequestKey, Ticket, Uid};
pub use lease::{Holder, Lease, Life, Origin, Seat};
pub use mark::{BrokerTag, Mark};
pub use recovery::{Place, Recovered, Stray};
pub use refusal::Refusal;
pub use release::Actor;
pub use request::{LaunchKey, Membership, Request, Span};
pub use survey::{Finding, Occupant, Sensor, Usage};

use crate::placement::{Node, Room};

pub const MAX_RANKS: u32 = 4096;
/// Waiters, and likewise seats, are limited per user, so that one user's flood locks nobody out.
pub const MAX_REQUESTS_PER_USER: usize = 20_000;

/// When a waiter keeps younger requests off the GPUs that it may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueuePolicy {
    /// Once it would fit if every younger lease were gone.
    #[default]
    Backfill,
    /// At once.
    Strict,
}

pub struct Setup {
    pub node: Node,
    pub policy: QueuePolicy,
    pub tag: BrokerTag,
    pub seed: u64,
    /// What the drivers can be asked about.
    pub sensors: BTreeSet<Sensor>,
}

/// Where a request is served from: a seat, or with `None` the node.
pub type ScopeId = Option<Mark>;

pub struct Ledger {
    node: Arc<Node>,
    policy: QueuePolicy,
    marks: mark::Mint,
    random: fastrand::Rng,
    next_ticket: Ticket,

    requests: admission::Requests,
    rounds: gathering::Rounds,
    scopes: BTreeMap<ScopeId, Scope>,
    /// Scopes where something changed since their queue was last looked at, and since when.
    unscheduled: BTreeMap<ScopeId, Moment>,
    ordering: ordering::Ordering,
    /// Waiters that need no GPU, and so wait for nothing.
    gpuless: Vec<(ScopeId, Ticket)>,
    /// Waiters from before a restart that have not come back.
    absent: recovery::Absent,
    /// Grants that wait to be stored.
    unconfirmed: Vec<(LeaseId, queue::Waiter)>,

    leases: BTreeMap<LeaseId, Lease>,
    seats: BTreeMap<Mark, (LeaseId, usize)>,
    watched: BTreeMap<Process, BTreeSet<lifetime::Dependent>>,
    settling: BTreeSet<Mark>,

    hardware: hardware::Hardware,
    gauges: BTreeMap<Sensor, survey::Gauge>,
    timers: timers::Timers,
    changes: BTreeSet<Change>,
    effects: Vec<Effect>,
}

struct Scope {
    room: Room,
    queue: queue::Queue,
    /// Its leases, oldest first.
    leases: BTreeMap<Ticket, LeaseId>,
}

impl Scope {
    fn new(room: Room) -> Self {
        Self { room, queue: queue::Queue::default(), leases: BTreeMap::new() }
    }
}

impl Ledger {
    pub fn new(setup: Setup) -> Self {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        Self {
            marks: mark::Mint::new(setup.tag, random.u32(..)),
            scopes: BTreeMap::from([(None, Scope::new(Room::of_node(&setup.node)))]),
            gauges: setup.sensors.into_iter().map(|sensor| (sensor, survey::Gauge::default())).collect(),
            node: Arc::new(setup.node),
            policy: setup.policy,
            random,
            next_ticket: Ticket(1),
            requests: Default::default(),
            rounds: Default::default(),
            unscheduled: Default::default(),
            ordering: Default::default(),
            gpuless: Default::default(),
            absent: Default::default(),
            unconfirmed: Default::default(),
            leases: Default::default(),
            seats: Default::default(),
            watched: Default::default(),
            settling: Default::default(),
            hardware: Default::default(),
            timers: Default::default(),
            changes: Default::default(),
            effects: Default::default(),
        }
    }

    /// Acts on deadlines that have passed, and grants what fits.
    pub fn advance(&mut self, now: Moment) {
        use timers::Timer;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Round(launch, round) => self.round_is_late(now, &launch, round),
                Timer::Announce(scope, ticket) => self.announce(scope, ticket),
                Timer::GiveUp(scope, ticket) => self.mark_overdue(now, scope, ticket),
                Timer::Turn(part) => self.stop_waiting_for_turn(now, part),
                Timer::Report => self.report_to_waiters(now),
                Timer::Expiry(mark) => self.lose_holder(mark, Vec::new()),
                Timer::Absentees => self.stop_waiting_for_absentees(now),
                Timer::Patrol => self.patrol(now),
                Timer::Recheck => {}
            }
        }
        self.settle(now);
        self.review_intruders(now);
        self.schedule(now);
    }

    /// When [`Self::advance`] must next be called, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.next()
    }

    /// The records that differ from what was last stored.
    pub fn take_changes(&mut self) -> BTreeSet<Change> {
        mem::take(&mut self.changes)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// Takes some searches ahead of the other effects, for an owner that can answer them at once.
    pub fn take_searches_if(&mut self, mut is_wanted: impl FnMut(&Search) -> bool) -> Vec<Search> {
        let taken = self
            .effects
            .extract_if(.., |effect| matches!(effect, Effect::Search(search) if is_wanted(search)));
        taken
            .filter_map(|effect| if let Effect::Search(search) = effect { Some(search) } else { None })
            .collect()
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn lease(&self, id: LeaseId) -> Option<&Lease> {
        self.leases.get(&id)
    }

    /// Oldest first.
    pub fn leases(&self) -> Vec<&Lease> {
        let mut leases: Vec<&Lease> = self.leases.values().collect();
        leases.sort_by_key(|lease| (lease.granted_at, lease.ticket));
        leases
    }

    /// A seat that has not been freed, with its lease.
    pub fn seat(&self, mark: Mark) -> Option<(&Lease, &Seat)> {
        let (id, index) = self.seats.get(&mark)?;
        let lease = self.leases.get(id)?;
        Some((lease, &lease.seats[*index]))
    }

    pub fn is_idle(&self) -> bool {
        self.leases.is_empty() && self.requests.is_empty()
    }

    fn seat_mut(&mut self, mark: Mark) -> Option<&mut Seat> {
        let (id, index) = self.seats.get(&mark)?;
        Some(&mut self.leases.get_mut(id)?.seats[*index])
    }

    fn take_ticket(&mut self) -> Ticket {
        let next = Ticket(self.next_ticket.0 + 1);
        mem::replace(&mut self.next_ticket, next)
    }

    fn reply(&mut self, call: CallId, reply: Reply) {
        self.effects.push(Effect::Reply(call, reply));
    }
}
