//! Random launches, deaths, orphans, outsiders, drains, full disks and restarts, with the kernel's
//! and the drivers' answers arriving late. The world keeps its own account of what runs where.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;

use super::bench::{Bench, UID};
use crate::{
    inventory::GpuIndex,
    ledger::*,
    placement::{Amount, Holding, Share, Shares},
};

const GPUS: u8 = 4;
const TICK: Duration = Duration::from_millis(10);

struct Client {
    request: Request,
    since: Moment,
    /// The ticket that it was last told it waits with.
    ticket: Option<Ticket>,
}

struct Task {
    dies_at: Moment,
    /// The seat that it runs in, then those that enclose it.
    marks: Vec<Mark>,
}

struct World {
    bench: Bench,
    random: Rng,
    waiting: BTreeMap<CallId, Client>,
    /// Calls that have not reached the broker yet.
    arriving: Vec<CallId>,
    tasks: BTreeMap<Process, Task>,
    given: BTreeMap<Mark, (ScopeId, Vec<Holding>)>,
    watched: BTreeSet<Process>,
    /// Searches and surveys that have not been answered yet.
    errands: Vec<Effect>,
    outsider_on: Option<GpuIndex>,
    grants: usize,
    longest_wait: Duration,
    starved_after: Duration,
}

impl World {
    fn new(seed: u64, starved_after: Duration) -> Self {
        let policy = if seed % 4 == 3 { QueuePolicy::Strict } else { QueuePolicy::Backfill };
        Self {
            bench: Bench::new(GPUS, policy, (0..2).map(|gpu| Sensor::Gpu(GpuIndex(gpu))).collect()),
            random: Rng::with_seed(seed),
            waiting: BTreeMap::new(),
            arriving: Vec::new(),
            tasks: BTreeMap::new(),
            given: BTreeMap::new(),
            watched: BTreeSet::new(),
            errands: Vec::new(),
            outsider_on: None,
            grants: 0,
            longest_wait: Duration::ZERO,
            starved_after,
        }
    }

    fn step(&mut self, is_busy: bool) {
        self.bench.now = self.bench.now + TICK;
        let now = self.bench.now;
        self.tasks.retain(|_, task| task.dies_at > now);
        if is_busy {
            self.misbehave();
        }
        self.deliver();
        let mut granted: BTreeMap<LeaseId, Vec<u32>> = BTreeMap::new();
        for effect in self.bench.step() {
            match effect {
                Effect::Reply(call, reply) => self.hear(call, reply, &mut granted),
                Effect::Watch(process) => _ = self.watched.insert(process),
                Effect::Unwatch(process) => _ = self.watched.remove(&process),
                Effect::Event(_) => {}
                errand => self.errands.push(errand),
            }
        }
        assert!(
            granted.values().all(|sizes| sizes.len() == sizes[0] as usize),
            "a launch was granted in part"
        );
        self.check();
    }

    fn misbehave(&mut self) {
        let now = self.bench.now;
        let gpu = GpuIndex(self.random.u16(..u16::from(GPUS)));
        let task = self.random.choice(self.tasks.keys()).copied();
        match (self.random.u32(..4000), task) {
            (0..600, _) if self.waiting.len() < 16 => self.start_launch(None),
            (600..640, Some(task)) if self.tasks[&task].marks.len() < 3 => self.start_launch(Some(task)),
            (640..700, Some(task)) => {
                let marks = self.tasks[&task].marks.clone();
                self.spawn(None, marks);
            }
            (700..760, Some(task)) => _ = self.tasks.remove(&task),
            // The newest, so that old waiters stay to show starvation.
            (760..780, _) => {
                if let Some((call, _)) = self.waiting.pop_last() {
                    self.bench.ledger.call_ended(now, call);
                }
            }
            (780..790, Some(task)) => {
                if let Some(lease) = self.bench.ledger.lease_of_scope(Some(self.tasks[&task].marks[0])) {
                    let actor = Actor { uid: UID, is_admin: false, lineage: Vec::new() };
                    self.bench.ledger.release(now, &actor, lease, false).unwrap();
                }
            }
            (790..792, _) => self.bench.ledger.fault(now, gpu, "Xid".to_owned()),
            (792..794, _) => self.outsider_on = Some(gpu),
            (794..796, _) => self.bench.disk_is_full = self.waiting.len() < 4,
            (796..804, _) if !self.bench.store.is_behind() && !self.bench.disk_is_full => self.restart(),
            (804..900, _) => self.mend(),
            _ => {}
        }
    }

    fn mend(&mut self) {
        (self.outsider_on, self.bench.disk_is_full) = (None, false);
        self.bench.ledger.set_drain(self.bench.now, &(0..GPUS.into()).map(GpuIndex).collect(), None);
    }

    fn start_launch(&mut self, inside: Option<Process>) {
        let (amount, size) = match self.random.u8(..12) {
            0 => (Amount::Whole(self.random.u32(..=5)), 1),
            1 => (Amount::Default, self.random.u32(2..=6)),
            2 => (Amount::RanksPerGpu(2), 3),
            3 | 4 => (
                Amount::Part(Share::from_fraction(1, self.random.u64(2..=4)).unwrap()),
                self.random.u32(1..=2),
            ),
            _ => (Amount::Default, 1),
        };
        let mut first = self.bench.request(amount);
        first.scope =
            inside.map(|task| self.tasks[&task].marks[0]).filter(|mark| !self.given[mark].1.is_empty());
        first.sees_fellows = self.random.u8(..4) == 0;
        first.timeout = (self.random.u8(..8) == 0).then(|| TICK * self.random.u32(..100));
        if self.random.u8(..4) == 0 {
            first.ask.allowed.retain(|_| self.random.bool());
        }
        for request in self.bench.launch(&first, size, false) {
            self.arriving.push(request.call);
            self.waiting.insert(request.call, Client { request, since: self.bench.now, ticket: None });
        }
    }

    fn spawn(&mut self, process: Option<Process>, marks: Vec<Mark>) {
        let dies_at = self.bench.now + TICK * self.random.u32(1..60);
        let process = process.unwrap_or_else(|| self.bench.process());
        self.tasks.insert(process, Task { dies_at, marks });
    }

    /// Passes on some of what has happened, in no particular order.
    fn deliver(&mut self) {
        let (now, ledger) = (self.bench.now, &mut self.bench.ledger);
        self.random.shuffle(&mut self.arriving);
        for call in self.arriving.extract_if(.., |_| self.random.bool()) {
            match self.waiting.get(&call) {
                Some(client) => ledger.request(now, client.request.clone()),
                // It died before it got through. Its launcher ends its fellows, or they time out.
                None => ledger.call_ended(now, call),
            }
        }
        self.watched.retain(|&process| {
            let has_ended = !self.tasks.contains_key(&process) && self.random.bool();
            if has_ended {
                ledger.process_ended(now, process);
            }
            !has_ended
        });
        for errand in self.errands.extract_if(.., |_| self.random.bool()) {
            match errand {
                Effect::Search(search) => {
                    let found = self
                        .tasks
                        .iter()
                        .filter(|(_, task)| task.marks[0] == search.mark)
                        .map(|(process, _)| *process);
                    ledger.search_finished(now, search.mark, found.collect());
                }
                Effect::Survey(sensor) => {
                    let identity = Some((Process { pid: 0, start_time: 0 }, UID));
                    let outsider =
                        Occupant { pid: 0, name: "outsider".to_owned(), identity, marks: Vec::new() };
                    let occupants = Vec::from_iter(
                        (self.outsider_on.map(Sensor::Gpu) == Some(sensor)).then_some(outsider),
                    );
                    ledger.survey_finished(
                        now,
                        sensor,
                        Finding::Usage(Usage { occupants, ..Usage::default() }),
                    );
                }
                _ => unreachable!(),
            }
        }
    }

    fn hear(&mut self, call: CallId, reply: Reply, granted: &mut BTreeMap<LeaseId, Vec<u32>>) {
        if let Reply::Waiting { position: 1.., .. } = reply
            && let Some(client) = self.waiting.get_mut(&call)
            && let Some(ticket) = self.bench.ledger.ticket_of(&client.request.key)
            && !self.bench.store.is_behind()
        {
            assert_eq!(*client.ticket.get_or_insert(ticket), ticket, "a waiter lost its place");
        }
        match reply {
            Reply::Granted(grant) => {
                let Client { request, ticket, .. } =
                    self.waiting.remove(&call).expect("a grant to a live caller");
                assert!(!self.bench.disk_is_full, "a grant was answered without being stored");
                let lease = self.bench.ledger.lease(grant.lease).unwrap();
                assert!(ticket.is_none_or(|ticket| ticket == lease.ticket), "a waiter lost its place");
                granted.entry(grant.lease).or_default().push(request.membership.unwrap().size);
                self.given.insert(grant.mark, (request.scope, grant.placement.holdings));
                let marks = std::iter::successors(Some(grant.mark), |mark| self.given[mark].0).collect();
                self.spawn(request.caller, marks);
                self.grants += 1;
            }
            Reply::Refused(_) => _ = self.waiting.remove(&call),
            Reply::Waiting { .. } | Reply::Released => {}
        }
    }

    fn restart(&mut self) {
        let before = (self.bench.ledger.holdings(), self.bench.ledger.drains().clone());
        self.bench.restart();
        assert_eq!(before, (self.bench.ledger.holdings(), self.bench.ledger.drains().clone()));
        self.watched.clear();
        self.errands.clear();
        self.arriving = self.waiting.keys().copied().collect();
    }

    fn check(&mut self) {
        let (ledger, now) = (&self.bench.ledger, self.bench.now);
        ledger.check();
        let node = ledger.node();
        let mut in_use: BTreeMap<ScopeId, Shares> = BTreeMap::new();
        for mark in BTreeSet::from_iter(self.tasks.values().flat_map(|task| &task.marks)) {
            assert!(ledger.seat(*mark).is_some(), "a seat was freed while something runs in it");
            let (scope, holdings) = &self.given[mark];
            holdings.iter().for_each(|&holding| {
                in_use.entry(*scope).or_insert_with(|| Shares::empty(node)).add(node, holding)
            });
        }
        for (scope, used) in in_use {
            let whole_node =
                node.pool.iter().map(|&gpu| Holding { device: gpu.into(), share: Share::WHOLE }).collect();
            let mut capacity = Shares::empty(node);
            scope
                .map_or(&whole_node, |parent| &self.given[&parent].1)
                .iter()
                .for_each(|&holding| capacity.add(node, holding));
            assert!(used.minus(&capacity).is_empty(), "running tasks over-commit a GPU");
        }
        for client in self.waiting.values().filter(|client| ledger.ticket_of(&client.request.key).is_some()) {
            self.longest_wait = self.longest_wait.max(now.since(client.since));
            assert!(
                self.longest_wait < self.starved_after,
                "a waiter is starving: {:?}",
                client.request.ask.amount
            );
        }
        self.given.retain(|mark, _| ledger.seat(*mark).is_some());
    }
}

/// `starved_after` is over twice the run's longest wait. Without claims, the quick runs pass theirs.
fn simulate(seed: u64, steps: usize, starved_after: Duration) {
    let mut world = World::new(seed, starved_after);
    (0..steps).for_each(|_| world.step(true));
    assert!(world.grants > steps / 50, "the load is real");

    world.mend();
    while !world.waiting.is_empty()
        || !world.tasks.is_empty()
        || world.bench.ledger.next_deadline().is_some()
        || !world.bench.ledger.is_idle()
    {
        assert!(
            world.bench.now < Moment(TICK * steps as u32 + Duration::from_secs(900)),
            "the ledger does not come to rest"
        );
        let is_quiet = world.tasks.is_empty()
            && world.errands.is_empty()
            && world.arriving.is_empty()
            && world.watched.is_empty();
        world.bench.now = world.bench.ledger.next_deadline().filter(|_| is_quiet).unwrap_or(world.bench.now);
        world.step(false);
    }
    world.bench.ledger.check_is_empty();
    assert_eq!(Vec::from_iter(world.bench.store.rows.keys()), ["drains"]);
    println!(
        "seed {seed}: {steps} steps, {} seats granted, longest wait {:?}",
        world.grants, world.longest_wait
    );
}

#[test]
fn nothing_is_over_committed_partial_leaked_starved_or_lost_in_a_restart() {
    (0..4).for_each(|seed| simulate(seed, 8000, Duration::from_secs(10)));
}

#[test]
#[ignore = "long: a million steps"]
fn the_same_holds_for_a_million_steps() {
    simulate(100, 1_000_000, Duration::from_secs(30));
}
