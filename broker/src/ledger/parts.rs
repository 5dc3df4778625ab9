//! The ledger's parts side by side, and what can be read across them.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use super::{
    book::{self, Book, Stray},
    context::Context,
    effect::Change,
    gathering::Gathering,
    health::{Drains, Health},
    lease::Lease,
    observer::{Blind, Observer},
    pending::Pending,
    posts::Locks,
    queue::{Place, Queue},
    reading::Drivers,
    replacing::Replacing,
    scope::{Scope, Start},
    spanning::Spanning,
};
use crate::{
    ids::{BrokerTag, LeaseId, MarkMaker, Moment, ScopeId, Ticket},
    placement::{GpuSet, Node, Share},
    policy::{History, Rules},
};

#[derive(Clone)]
pub struct Setup {
    pub node: Node,
    pub drivers: Drivers,
    pub observer: Arc<dyn Observer>,
    pub rules: Rules,
    pub idle_limit: Option<std::time::Duration>,
    pub max_time: Option<std::time::Duration>,
    /// Whether waiters hear where they stand.
    pub tells_waiters: bool,
    /// Programs that are never outsiders.
    pub ignored_names: Vec<String>,
    pub tag: BrokerTag,
    pub seed: u64,
}

/// What a ledger carries on from after a restart.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    /// Each seat is `Held`, or `Searching` if its holder had let go.
    pub leases: Vec<Lease>,
    pub places: Vec<Place>,
    pub drains: Drains,
    pub history: History,
    /// Marked processes, looked for when the store may have lost something.
    pub strays: Vec<Stray>,
}

pub(super) struct Parts {
    pub pending: Pending,
    pub gathering: Gathering,
    pub queue: Queue,
    pub book: Book,
    pub health: Health,
    pub spanning: Spanning,
    pub replacing: Replacing,
    pub history: History,
    pub tells_waiters: bool,
    pub rules: Rules,
    last_id: LeaseId,
}

impl Setup {
    /// With the default rules, and no driver or kernel to ask.
    pub fn new(node: Node, tag: BrokerTag) -> Self {
        let (drivers, rules) = Default::default();
        Self {
            node,
            drivers,
            observer: Arc::new(Blind),
            rules,
            idle_limit: None,
            max_time: None,
            tells_waiters: true,
            ignored_names: Vec::new(),
            tag,
            seed: 0,
        }
    }
}

impl Parts {
    pub(super) fn recover(now: Moment, setup: Setup, recovered: Recovered) -> (Self, Context) {
        let Recovered { mut leases, places, drains, history, mut strays } = recovered;
        let tickets = leases.iter().map(|lease| lease.ticket).chain(places.iter().map(|place| place.ticket));
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let mut parts = Self {
            pending: Pending::default(),
            gathering: Gathering::default(),
            queue: Queue::new(now, tickets.max().unwrap_or(Ticket(0)), places),
            book: Book::new(&setup.node, MarkMaker::new(setup.tag, random.u32(..))),
            health: Health::new(setup.drivers, setup.ignored_names, drains),
            spanning: Spanning::default(),
            replacing: Replacing::default(),
            history,
            tells_waiters: setup.tells_waiters,
            rules: setup.rules,
            last_id: LeaseId(random.u64(..)),
        };
        let mut cx = Context::new(now, Arc::new(setup.node), setup.observer, setup.max_time);

        // A parent's ticket is older than its children's, and its mark lower.
        leases.sort_by_key(|lease| lease.ticket);
        leases.into_iter().for_each(|lease| parts.book.resume(&mut cx, lease));
        strays.sort_by_key(|stray| stray.mark);
        for strays in strays.chunk_by(|a, b| a.mark == b.mark) {
            let (id, ticket) = (parts.new_id(), parts.queue.new_ticket());
            if let Some(lease) = book::lease_for(&cx, parts.book.leases(), strays, id, ticket) {
                parts.book.resume(&mut cx, lease);
            }
        }
        (parts, cx)
    }

    pub(super) fn new_id(&mut self) -> LeaseId {
        loop {
            self.last_id = self.last_id.next();
            if self.book.leases().get(self.last_id).is_none() && self.queue.get(self.last_id).is_none() {
                return self.last_id;
            }
        }
    }

    /// `None` for a seat that has ended with nothing inside.
    pub(super) fn scope<'a>(&'a self, cx: &'a Context, id: ScopeId) -> Option<Scope<'a>> {
        let Self { queue, health, spanning, history, .. } = self;
        let (node, leases) = (&*cx.node, self.book.leases());
        let is_live = || id.and_then(|mark| leases.seat(mark)).is_some_and(|(_, seat)| seat.is_live());
        let resources = match leases.resources(id) {
            Some(resources) => Cow::Borrowed(resources),
            None => Cow::Owned(leases.empty_resources(node, id).filter(|_| is_live())?),
        };
        // What a job does inside its seat is all its own user's.
        let rules =
            Rules { max_gpus_per_user: self.rules.max_gpus_per_user.filter(|_| id.is_none()), ..self.rules };
        Some(Scope {
            id,
            now: cx.now,
            resources,
            node,
            rules,
            history,
            leases,
            queue,
            health,
            spanning,
            observer: &*cx.observer,
        })
    }

    /// Passes on what has been freed, and how long the leases that have ended ran.
    pub(super) fn note_ends(&mut self, cx: &mut Context) {
        self.book.take_freed().into_iter().for_each(|scope| self.queue.note_change(cx.now, scope));
        for lease in std::mem::take(&mut cx.ended).iter().filter(|lease| lease.size(&cx.node) > Share::NONE) {
            self.history.record(lease.profile(&cx.node), cx.now.since(lease.granted_at));
            self.queue.note_end(cx, lease);
        }
    }

    /// `None` on a node that no other broker can serve.
    pub(super) fn locks(&self) -> Option<Locks> {
        self.shares(None).then(|| self.health.sharing.locks(self.book.leases(), self.reserved()))
    }

    /// Whether the starts' GPUs are locked. If not, they are about to be.
    pub(super) fn lock(&mut self, scope: ScopeId, starts: &[Start]) -> bool {
        !self.shares(scope) || self.health.sharing.lock(starts.iter().flat_map(|(_, ranks)| ranks).flatten())
    }

    /// Ranks the node's waiters against those of other brokers.
    pub(super) fn give_turns(&mut self, cx: &Context, scope: ScopeId) {
        if self.shares(scope) {
            let (reserved, waiters) = (self.reserved(), self.queue.fronts(None));
            if self.health.give_turns(cx, &self.book, reserved, waiters) {
                self.queue.note_change(cx.now, None);
            }
        }
    }

    pub(super) fn renew_turns(&mut self, cx: &Context) {
        if self.health.sharing.turns_are_due(cx.now, self.queue.within(None).next().is_some()) {
            self.give_turns(cx, None);
        }
    }

    fn shares(&self, scope: ScopeId) -> bool {
        scope.is_none() && self.health.drivers().has_locks
    }

    fn reserved(&self) -> GpuSet {
        self.spanning.reserved(None).map(|(_, holding)| holding.device.gpu).collect()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.book.leases().all().len() == 0 && self.pending.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        let Self { gathering, queue, book, health, spanning, .. } = self;
        let waiting = [gathering.next_deadline(), queue.next_deadline(), spanning.next_deadline()];
        waiting
            .into_iter()
            .chain([book.next_deadline(), health.next_deadline(), self.replacing.next_deadline()])
            .flatten()
            .min()
    }

    pub(super) fn all_records(&self) -> BTreeSet<Change> {
        let seats = self.book.leases().marks().map(Change::Seat);
        seats.chain(self.queue.stored_places().map(Change::Place)).chain([Change::Drains]).collect()
    }
}
