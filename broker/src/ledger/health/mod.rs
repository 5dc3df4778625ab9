//! Which GPUs can be handed out: drains, faults, drivers that do not answer, outsiders and other brokers.

mod contexts;
mod locks;
mod outsiders;
mod readings;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use contexts::Contexts;
pub(super) use contexts::Intruded;
use locks::Sharing;
use outsiders::{Classifier, Outsiders, is_left_by, seats_of};
use readings::{PATIENCE, Readings};
use turns::Turns;

use super::{
    book::Book,
    context::Context,
    effect::{Change, Event},
    lease::{Life, Seat},
    posts::Locks,
    reading::{Drivers, Fault, Occupant, Reading, Sensor},
    report::{GpuCondition, Outage},
};
use crate::{
    ids::{Mark, Moment, Process, ScopeId},
    inventory::GpuIndex,
    placement::{Demand, Drawbacks, GpuSet, Holding, Resources, Share, Supply},
};

/// How often GPUs are looked at while there are leases, and while a waiter may need a withheld one.
const POLL_EVERY: Duration = Duration::from_secs(5);
const POLL_EAGERLY_EVERY: Duration = Duration::from_millis(250);
/// Launches count on an unresponsive GPU for this long, since drivers stall while other jobs start and end.
const BROKEN_AFTER: Duration = Duration::from_secs(10);

/// A drain by hand and a fault are separate facts, and a GPU can have both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drains {
    /// With their reasons. They outlast a reboot.
    pub by_hand: BTreeMap<GpuIndex, String>,
    pub faults: BTreeMap<GpuIndex, Fault>,
}

pub(super) struct Health {
    drivers: Arc<Drivers>,
    ignored_names: Vec<String>,
    drains: Drains,
    pub readings: Readings,
    /// These two are what the last review made of the readings.
    unresponsive: BTreeMap<GpuIndex, Silence>,
    outsiders: BTreeMap<GpuIndex, Outsiders>,
    /// The pids of seats that ended while their GPU's driver was not answering.
    leftovers: BTreeMap<GpuIndex, BTreeSet<u32>>,
    news: News,
    pub sharing: Sharing,
    pub contexts: Contexts,
}

struct Silence {
    cause: String,
    /// When the GPU comes to count as broken. `None` once it does.
    broken_at: Option<Moment>,
}

/// What has changed for the waiters.
#[derive(Default)]
pub(super) struct News {
    /// What is on offer.
    pub offer: bool,
    /// Which GPUs and NICs work, which decides what a launch needs.
    pub hardware: bool,
}

impl Health {
    pub(super) fn new(drivers: Drivers, ignored_names: Vec<String>, drains: Drains) -> Self {
        Self {
            readings: Readings::new(&drivers.sensors),
            drivers: Arc::new(drivers),
            ignored_names,
            drains,
            unresponsive: BTreeMap::new(),
            outsiders: BTreeMap::new(),
            leftovers: BTreeMap::new(),
            news: News::default(),
            sharing: Sharing::default(),
            contexts: Contexts::default(),
        }
    }

    /// Without a reason, it puts the GPU back in service, after a fault too.
    pub(super) fn drain(&mut self, cx: &mut Context, gpu: GpuIndex, reason: Option<String>) {
        self.change_drains(cx, gpu, |drains| match reason {
            Some(reason) => _ = drains.by_hand.insert(gpu, reason),
            None => _ = (drains.by_hand.remove(&gpu), drains.faults.remove(&gpu)),
        });
        cx.changes.insert(Change::Drains);
    }

    /// The first reason is kept.
    pub(super) fn fault(&mut self, cx: &mut Context, gpu: GpuIndex, fault: Fault) {
        let is_lost = fault.is_lost;
        self.change_drains(cx, gpu, |drains| drains.faults.entry(gpu).or_insert(fault).is_lost |= is_lost);
    }

    pub(super) fn read(&mut self, cx: &mut Context, sensor: Sensor, reading: Reading) {
        match (&reading, sensor) {
            (Reading::Lost, Sensor::Gpu(gpu)) => {
                self.fault(cx, gpu, Fault::lost());
            }
            (Reading::Usage(usage), Sensor::Gpu(gpu)) => {
                let is_listed = |pid: &u32| usage.occupants.iter().any(|occupant| occupant.pid == *pid);
                self.leftovers.entry(gpu).or_default().retain(is_listed);
                self.contexts.read(gpu, usage);
            }
            (Reading::Ports(ports), _)
                if !cx.node.inventory.nics.iter().map(|nic| &nic.active_ports).eq(ports) =>
            {
                let nics = Arc::make_mut(&mut cx.node).inventory.nics.iter_mut();
                nics.zip(ports).for_each(|(nic, ports)| nic.active_ports.clone_from(ports));
                self.news.hardware = true;
            }
            _ => {}
        }
        self.readings.record(cx.now, sensor, reading);
    }

    /// `theirs` was read after `ours` was posted.
    pub(super) fn locks_exchanged(&mut self, cx: &mut Context, [ours, theirs]: [Locks; 2]) {
        let before = self.sharing.exchanged(cx.now, ours, theirs);
        let after = self.sharing.theirs();
        self.news.offer |= before != *after;
        for &gpu in BTreeSet::from_iter(before.held.keys().chain(after.held.keys())) {
            let user = |locks: &Locks| locks.held.get(&gpu).map(|hold| hold.uid);
            if user(&before) != user(after) {
                cx.publish(Event::GpuChanged(gpu));
                // The last reading shows the other broker's job.
                self.readings.outdate(cx.now, gpu);
            }
        }
    }

    /// Works out what the node's waiters want. Returns whether that changes what is on offer.
    pub(super) fn give_turns(
        &mut self,
        cx: &Context,
        book: &Book,
        reserved: GpuSet,
        waiters: Vec<(Moment, &Demand)>,
    ) -> bool {
        let mut in_service = Supply::new(&cx.node, Resources::of_node(&cx.node).capacity);
        let is_out = |(_, outage): &(GpuIndex, Outage)| !matches!(outage, Outage::Locked(_) | Outage::Kept);
        in_service
            .remove(&cx.node, self.outages(None).into_iter().filter(is_out).map(|(gpu, _)| gpu).collect());
        let foreign = self.foreign_memory().filter(|held| self.sharing.locked(held.device.gpu).is_none());
        let drawbacks = Drawbacks { foreign: foreign.collect(), last: GpuSet::default() };
        let (given_at, theirs) = ((!waiters.is_empty()).then_some(cx.now), self.sharing.theirs());
        let turns = Turns::new(cx, (book.leases(), reserved), (&in_service, &drawbacks), theirs, waiters);
        self.sharing.set_turns(given_at, turns)
    }

    /// The GPUs that a new reading may open to a waiter.
    pub(super) fn held_up_by_readings(&self, now: Moment, since: Moment) -> GpuSet {
        let used = self.outsiders.iter().filter(|(_, found)| **found != Outsiders::default());
        let withheld = used.map(|(gpu, _)| gpu).chain(self.unresponsive.keys()).copied();
        self.readings.slow(now, since) | withheld.filter(|&gpu| self.sharing.locked(gpu).is_none()).collect()
    }

    /// The process has given these GPUs back. The next grant waits to learn whether it is still on them.
    pub(super) fn note_release(
        &mut self,
        now: Moment,
        process: Process,
        gpus: impl IntoIterator<Item = GpuIndex>,
    ) {
        for gpu in gpus.into_iter().filter(|&gpu| self.drivers.sensors.contains(&Sensor::Gpu(gpu))) {
            if self.contexts.add(gpu, process) {
                self.readings.outdate(now, gpu);
            }
        }
    }

    /// Leaves out the GPUs that have an intruder which `/proc` does not show.
    pub(super) fn intruded(&self, now: Moment) -> Vec<Intruded> {
        let describe = |(&gpu, found): (&GpuIndex, &Outsiders)| {
            let (Outage::Intruded(_), None) = (self.outage(None, gpu)?, found.unlisted_bytes) else {
                return None;
            };
            let occupants = &self.readings.usage(now, gpu)?.occupants;
            let identity = |pid| occupants.iter().find(|occupant| occupant.pid == pid)?.identity;
            let intruders = found.intruders.iter().map(|intruder| identity(intruder.pid));
            Some(Intruded { gpu, intruders: intruders.collect::<Option<_>>()? })
        };
        self.outsiders.iter().filter_map(describe).collect()
    }

    /// The settling seats whose processes the driver no longer shows. Asks about the others.
    pub(super) fn settled(&mut self, cx: &mut Context, book: &Book) -> Vec<Mark> {
        let is_settled =
            |seat: &&Seat| seat.gpus().filter(|&gpu| !self.has_let_go(cx, book, seat, gpu)).count() == 0;
        book.settling().filter(is_settled).map(|seat| seat.mark).collect()
    }

    /// A process that keeps a seat from settling.
    pub(super) fn left_by(&self, now: Moment, seat: &Seat) -> Option<&Occupant> {
        let usages = seat.gpus().filter_map(|gpu| self.readings.usage(now, gpu));
        usages.flat_map(|usage| &usage.occupants).find(|occupant| is_left_by(seat, occupant))
    }

    /// Checks what the drivers last showed against the leases as they are now.
    pub(super) fn review(&mut self, cx: &mut Context, book: &Book) -> News {
        for gpu in Vec::from_iter(self.readings.gpus()) {
            let classifier = Classifier { node: &cx.node, book, ignored_names: &self.ignored_names };
            let leftovers = self.leftovers.entry(gpu).or_default();
            let usage = self.readings.usage(cx.now, gpu).filter(|_| cx.node.pool.contains(&gpu));
            let found = usage.map(|usage| classifier.outsiders(gpu, usage, leftovers));
            let (found, known) = (found.unwrap_or_default(), self.outsiders.entry(gpu).or_default());
            let trouble = self.readings.trouble(cx.now, gpu);
            let has_turned = trouble.is_some() != self.unresponsive.contains_key(&gpu);
            if has_turned
                || found.intruders != known.intruders
                || found.unlisted_bytes.is_some() != known.unlisted_bytes.is_some()
            {
                cx.publish(Event::GpuChanged(gpu));
            }
            self.news.hardware |= has_turned;
            self.news.offer |= found != *known;
            *known = found;
            let before = self.unresponsive.remove(&gpu);
            if let Some(cause) = trouble.map(str::to_owned) {
                let mut broken_at = before.map_or(Some(cx.now + BROKEN_AFTER), |before| before.broken_at);
                self.news.hardware |= broken_at.take_if(|at| *at <= cx.now).is_some();
                self.unresponsive.insert(gpu, Silence { cause, broken_at });
            }
        }
        mem::take(&mut self.news)
    }

    /// An idle broker asks nothing, so it costs the node nothing.
    pub(super) fn poll(&mut self, cx: &mut Context, has_leases: bool, has_waiters: bool) {
        let may_come_back = |(gpu, outsiders): (&GpuIndex, &Outsiders)| {
            self.drained(None, *gpu).is_none()
                && (*outsiders != Outsiders::default() || self.unresponsive.contains_key(gpu))
        };
        let is_eager = has_waiters && self.outsiders.iter().any(may_come_back);
        let is_watching = has_leases || has_waiters && self.sharing.held_across_nodes().next().is_some();
        self.readings.poll(cx, is_eager.then_some(POLL_EAGERLY_EVERY).or(is_watching.then_some(POLL_EVERY)));
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        let silences = self.unresponsive.values().filter_map(|silence| silence.broken_at);
        silences.chain(self.readings.next_deadline()).chain(self.sharing.next_deadline()).min()
    }

    pub(super) fn drivers(&self) -> &Arc<Drivers> {
        &self.drivers
    }

    pub(super) fn drains(&self) -> &Drains {
        &self.drains
    }

    /// A context alone shows nothing, since a rank may make one before it waits for the others.
    pub(super) fn is_at_work(&self, now: Moment, gpu: GpuIndex) -> bool {
        self.readings.usage(now, gpu).is_some_and(|usage| {
            usage.utilization_percent > Some(0) && usage.occupants.iter().any(|occupant| occupant.computes)
        })
    }

    /// The seat's holder, if that is not known as its job and yet is on its GPUs.
    pub(super) fn computing_holder(&self, now: Moment, seat: &Seat) -> Option<Process> {
        let holder =
            seat.streamer().or(seat.processes().first().copied()).filter(|_| seat.is_held_from_outside())?;
        let is_it = |it: &Occupant| it.computes && it.identity.is_some_and(|(process, _)| process == holder);
        let mut usages = seat.gpus().filter_map(|gpu| self.readings.usage(now, gpu));
        usages.any(|usage| usage.occupants.iter().any(is_it)).then_some(holder)
    }

    pub(super) fn awaits_a_driver(&self) -> bool {
        self.readings.is_waiting()
    }

    /// The GPUs that a launch is not to count on. Outsiders come and go, and are waited for.
    pub(super) fn broken(&self, scope: ScopeId) -> BTreeSet<GpuIndex> {
        let by_hand = self.drains.by_hand.keys().filter(|_| scope.is_none());
        let silent = self.unresponsive.iter().filter(|(_, silence)| silence.broken_at.is_none());
        by_hand.chain(self.drains.faults.keys()).chain(silent.map(|(gpu, _)| gpu)).copied().collect()
    }

    /// The GPUs that the vendor's runtime may have stopped counting.
    pub(super) fn uncounted(&self) -> BTreeSet<GpuIndex> {
        let lost = self.drains.faults.iter().filter(|(_, fault)| fault.is_lost).map(|(gpu, _)| gpu);
        lost.chain(self.unresponsive.keys()).copied().collect()
    }

    pub(super) fn outages(&self, scope: ScopeId) -> BTreeMap<GpuIndex, Outage> {
        let gpus = self.broken(scope).into_iter().chain(self.outsiders.keys().copied());
        let gpus = gpus.chain(self.sharing.theirs().held.keys().copied()).chain(self.sharing.kept().iter());
        gpus.filter_map(|gpu| Some((gpu, self.outage(scope, gpu)?))).collect()
    }

    /// The GPUs on which a job that the driver does not list may run beside the leases.
    pub(super) fn doubtful(&self) -> impl Iterator<Item = GpuIndex> {
        self.outsiders.iter().filter(|(_, found)| found.is_doubtful).map(|(gpu, _)| *gpu)
    }

    pub(super) fn foreign_memory(&self) -> impl Iterator<Item = Holding> {
        let all =
            self.outsiders.iter().map(|(&gpu, found)| Holding { device: gpu.into(), share: found.foreign });
        all.filter(|holding| holding.share > Share::NONE)
    }

    pub(super) fn condition(&self, cx: &Context, book: &Book, gpu: GpuIndex) -> GpuCondition {
        let leases = book.leases();
        let is_leased = leases.within(None).any(|lease| lease.holds(gpu));
        // Another broker's job has a lease, though not here.
        let outsiders = self.outsiders.get(&gpu).filter(|_| self.sharing.locked(gpu).is_none());
        GpuCondition {
            taken: leases.resources(None).map_or(Share::NONE, |resources| {
                resources.taken.mean(&cx.node, gpu.into()).min(Share::WHOLE)
            }),
            leases: leases.within(None).filter(|lease| lease.holds(gpu)).map(|lease| lease.id).collect(),
            outage: self.outage(None, gpu).filter(|outage| *outage != Outage::Kept || !is_leased),
            intruders: outsiders.map(|found| found.intruders.clone()).unwrap_or_default(),
            usage: self.readings.usage(cx.now, gpu).cloned(),
        }
    }

    /// A running job keeps a GPU that has an outsider or was drained by hand, so it may still divide it.
    fn outage(&self, scope: ScopeId, gpu: GpuIndex) -> Option<Outage> {
        let outsiders = self.outsiders.get(&gpu).filter(|_| scope.is_none());
        (self.drained(scope, gpu).map(Outage::Drained))
            .or_else(|| {
                self.unresponsive.get(&gpu).map(|silence| Outage::Unresponsive(silence.cause.clone()))
            })
            .or_else(|| self.sharing.locked(gpu).filter(|_| scope.is_none()))
            .or_else(|| outsiders?.intruders.first().cloned().map(Outage::Intruded))
            .or_else(|| outsiders?.unlisted_bytes.map(Outage::Filled))
            .or_else(|| (scope.is_none() && self.sharing.kept().contains(gpu)).then_some(Outage::Kept))
    }

    fn drained(&self, scope: ScopeId, gpu: GpuIndex) -> Option<String> {
        let fault = self.drains.faults.get(&gpu).map(|fault| &fault.reason);
        let reasons = fault.into_iter().chain(self.drains.by_hand.get(&gpu).filter(|_| scope.is_none()));
        reasons.cloned().reduce(|fault, by_hand| format!("{fault}; {by_hand}"))
    }

    fn change_drains(&mut self, cx: &mut Context, gpu: GpuIndex, change: impl FnOnce(&mut Drains)) {
        let before = self.drains.clone();
        change(&mut self.drains);
        if self.drains != before {
            cx.publish(Event::GpuChanged(gpu));
            cx.changes.insert(Change::Drains);
            self.news.hardware = true;
        }
    }

    fn has_let_go(&mut self, cx: &mut Context, book: &Book, seat: &Seat, gpu: GpuIndex) -> bool {
        let Life::Settling { since, pids } = &seat.life else { return true };
        let is_the_seats = |occupant: &Occupant| {
            // An engine's process may hold another share of the same GPU.
            let holds_more = seats_of(book, occupant)
                .any(|(_, other)| other.is_live() && other.gpus().any(|held| held == gpu));
            let gave_it_back = occupant.identity.is_some_and(|(process, _)| self.contexts.has(gpu, process));
            is_left_by(seat, occupant) && !holds_more && !gave_it_back
        };
        let ask_at = match (self.readings.answer_since(cx.now, gpu, *since), self.readings.usage(cx.now, gpu))
        {
            (Some(None), _) => cx.now,
            (Some(Some(answered)), Some(usage)) if usage.occupants.iter().any(is_the_seats) => {
                answered + (answered.since(*since) / 4).clamp(Duration::from_millis(5), PATIENCE)
            }
            // This GPU is out of service until its driver answers. The seat's others need not wait for that.
            _ => {
                if self.readings.trouble(cx.now, gpu).is_some() {
                    self.leftovers.entry(gpu).or_default().extend(pids);
                }
                return true;
            }
        };
        match ask_at <= cx.now {
            true => _ = self.readings.ask(cx, Sensor::Gpu(gpu)),
            false => self.readings.look_again_at(ask_at),
        }
        false
    }
}
