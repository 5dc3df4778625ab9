//! Several users' random launches, hooks, shells, deaths, orphans, suspended waiters, time limits,
//! cancellations, outsiders, drains, sick drivers, full disks and restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use gpubroker_proto::v1::{self, options::Amount};

use super::{
    bench::{Bench, UID, With},
    invariants::{check, check_is_empty, holdings, places},
    world::{Task, World},
};
use crate::{ids::*, inventory::GpuIndex, ledger::*, policy::Mode, text};

const GPUS: u16 = 4;
const USERS: u32 = 3;
const TICK: Duration = Duration::from_millis(10);

struct Client {
    request: Request,
    ranks: usize,
    since: Moment,
    /// The id and ticket that it was last seen to wait with.
    place: Option<(Option<LeaseId>, Ticket)>,
    /// This broker has told it to wait. Until then, it does not look whether the client is suspended.
    is_told: bool,
}

struct Simulation {
    bench: Bench,
    world: World,
    random: Rng,
    waiting: BTreeMap<CallId, Client>,
    /// Calls that have not reached the broker yet.
    arriving: Vec<CallId>,
    /// What its owner has cancelled.
    cancelled: BTreeSet<LeaseId>,
    grants: usize,
    signals: usize,
    longest_wait: Duration,
    starved_after: Duration,
}

impl Simulation {
    fn new(seed: u64, starved_after: Duration) -> Self {
        let mode = if seed % 4 == 3 { Mode::Strict } else { Mode::Backfill };
        Self {
            bench: Bench::new(GPUS as u8, mode, (0..GPUS).map(|gpu| Sensor::Gpu(GpuIndex(gpu))).collect()),
            world: World { searches_may_miss: seed % 2 == 1, ..World::default() },
            random: Rng::with_seed(seed),
            waiting: BTreeMap::new(),
            arriving: Vec::new(),
            cancelled: BTreeSet::new(),
            grants: 0,
            signals: 0,
            longest_wait: Duration::ZERO,
            starved_after,
        }
    }

    fn step(&mut self, is_busy: bool) {
        self.bench.now = self.bench.now + TICK;
        let now = self.bench.now;
        self.world.tasks.retain(|_, task| task.dies_at > now);
        if is_busy {
            self.misbehave();
        }
        self.random.shuffle(&mut self.arriving);
        for call in self.arriving.extract_if(.., |_| self.random.bool()) {
            self.bench.inputs.push(match self.waiting.get(&call) {
                Some(client) => Input::Call(call, Command::Acquire(Box::new(client.request.clone()))),
                // It died before it got through. Its launcher ends its fellows, or they time out.
                None => Input::CallEnded(call),
            });
        }
        self.bench.inputs.extend(self.world.report(&mut self.random));

        let mut granted: BTreeMap<LeaseId, Vec<usize>> = BTreeMap::new();
        for effect in self.bench.step() {
            match effect {
                Effect::Reply(call, Reply::Granted { grant, .. }) => {
                    let ranks = self.start_task(call, grant.lease, grant.mark);
                    granted.entry(grant.lease).or_default().push(ranks);
                }
                Effect::Reply(call, Reply::Waiting { .. }) => {
                    self.waiting.entry(call).and_modify(|client| client.is_told = true);
                }
                Effect::Reply(call, Reply::Refused(_)) => _ = self.waiting.remove(&call),
                Effect::Signal(order) => self.signal(order.search.mark),
                Effect::Watch(process) => _ = self.world.watched.insert(process),
                Effect::Unwatch(process) => _ = self.world.watched.remove(&process),
                Effect::Search(_) | Effect::Read(_) => self.world.questions.push(effect),
                _ => {}
            }
        }
        assert!(granted.values().all(|sizes| sizes.len() == sizes[0]), "a launch was granted in part");
        check(&self.bench.ledger);
        self.world.check(&self.bench.ledger);
        self.check_waiters();
    }

    fn misbehave(&mut self) {
        let gpu = GpuIndex(self.random.u16(..GPUS));
        let task = self.random.choice(&self.world.tasks).map(|(process, task)| (*process, task.clone()));
        // A search that misses a process and a driver that cannot show it would be two faults at once.
        let drivers_may_fail = !self.world.searches_may_miss;
        match (self.random.u32(..4000), task) {
            (0..600, _) if self.waiting.len() < 16 => self.start_launch(None),
            (600..640, Some((_, task))) if task.marks.len() < 3 => self.start_launch(Some(&task)),
            // A search that has been made cannot see the child, but it has seen the parent.
            (640..700, Some((_, task))) => {
                let child = self.bench.process();
                self.spawn(child, task.uid, task.marks);
            }
            (700..760, Some((process, _))) => _ = self.world.tasks.remove(&process),
            // The newest, so that old waiters stay to show starvation.
            (760..780, _) => {
                self.bench.inputs.extend(self.waiting.pop_last().map(|(call, _)| Input::CallEnded(call)))
            }
            (780..790, Some((_, task))) => {
                let uid = self.user();
                let actor = Actor { uid, is_admin: false, lineage: Vec::new(), started: self.bench.now };
                let target = Target::Lease(self.bench.ledger.leases().lease_of(Some(task.marks[0])).unwrap());
                // Only a stranger's, which must be refused, is forced.
                self.bench.call(Command::Release { actor, target, force: uid != task.uid });
            }
            (790..792, _) => {
                let key = self.bench.ledger.node().inventory.gpu(gpu).key;
                self.bench.inputs.push(Input::Fault(key, Fault { reason: "Xid".to_owned(), is_lost: false }));
            }
            (792..794, _) => self.world.outsider_on = Some(gpu),
            (794..796, _) => self.bench.disk.is_full = self.waiting.len() < 4,
            (796..804, _) if !self.bench.disk.store.is_behind() && !self.bench.disk.is_full => self.restart(),
            (804..900, _) => self.mend(),
            (900..902, _) if drivers_may_fail => self.world.hung = Some(gpu),
            (902..904, _) if drivers_may_fail => self.world.failing = Some(gpu),
            (904..1100, Some((process, task))) => self.replace_hooks_seat(process, &task),
            (1100..1160, Some((process, task))) => self.acquire_again(process, &task),
            (1160..1200, _) => {
                let queued = Vec::from_iter(
                    self.waiting.values().filter(|client| client.place.is_some() && client.is_told),
                );
                let process = self.random.choice(queued).and_then(|client| client.request.caller.process);
                self.bench.stopped.0.lock().unwrap().extend(process.filter(|_| self.arriving.is_empty()));
            }
            (1200..1260, _) => self.cancel(),
            _ => {}
        }
    }

    /// Any user tries it, on a lease or a waiter.
    fn cancel(&mut self) {
        let running = self.bench.ledger.leases().all().map(|lease| (lease.id, lease.uid));
        let queued =
            self.waiting.values().filter_map(|client| Some((client.place?.0?, client.request.key.uid)));
        let Some((id, owner)) = self.random.choice(Vec::from_iter(running.chain(queued))) else { return };
        let actor = Actor { uid: self.user(), is_admin: false, lineage: Vec::new(), started: self.bench.now };
        self.cancelled.extend((actor.uid == owner).then_some(id));
        let selection = Selection::Ids(vec![IdPrefix::parse(&id.to_string()).unwrap()]);
        self.bench.call(Command::Cancel { actor, selection });
    }

    /// The seat's tasks take a while to end.
    fn signal(&mut self, mark: Mark) {
        let (leases, now) = (self.bench.ledger.leases(), self.bench.now);
        let is_due = |lease: &Lease| {
            self.cancelled.contains(&lease.id)
                || lease.time_limit.is_some_and(|limit| lease.granted_at + limit <= now)
        };
        let has_a_cause =
            |id| leases.all().any(|lease| is_due(lease) && leases.family(lease.id).contains(&id));
        assert!(leases.lease_of(Some(mark)).is_none_or(has_a_cause), "a job was signalled without a cause");
        let mut job = Vec::new();
        for (&process, task) in self.world.tasks.iter_mut().filter(|(_, task)| task.marks[0] == mark) {
            task.dies_at = task.dies_at.min(now + TICK * self.random.u32(..20));
            job.push(process);
        }
        self.world.answers.push(Input::Signalled(mark, Signalled { job, shells: Vec::new() }));
        self.signals += 1;
    }

    fn mend(&mut self) {
        self.bench.stopped.0.lock().unwrap().clear();
        (self.world.outsider_on, self.world.hung, self.world.failing) = (None, None, None);
        self.bench.disk.is_full = false;
        self.bench.call(Command::Drain { gpus: "all".to_owned(), reason: None });
    }

    fn user(&mut self) -> Uid {
        Uid(UID.0 + self.random.u32(..USERS))
    }

    fn start_launch(&mut self, inside: Option<&Task>) {
        let fraction = |denominator| Some(Amount::Fraction(v1::Fraction { numerator: 1, denominator }));
        let (amount, size) = match self.random.u8(..12) {
            0 => (Some(Amount::Gpus(self.random.u32(..=5))), 1),
            1 => (None, self.random.u32(2..=6)),
            2 => (Some(Amount::RanksPerGpu(2)), 3),
            3 | 4 => (fraction(self.random.u64(2..=4)), self.random.u32(1..=2)),
            _ => (None, 1),
        };
        // Some bring another user's mark.
        let uid = inside.filter(|_| self.random.u8(..4) > 0).map_or_else(|| self.user(), |task| task.uid);
        let random = &mut self.random;
        let mut first = self.bench.request(uid, amount).with(|terms| {
            terms.timeout = (random.u8(..8) == 0).then(|| TICK * random.u32(..100));
            terms.spec.options.time_limit =
                (random.u8(..6) == 0).then(|| (TICK * random.u32(1..60)).try_into().unwrap());
            terms.origin.from_hook = random.u8(..4) == 0;
            if random.u8(..4) == 0 {
                terms.spec.options.set_visibility(v1::Visibility::Launch);
            }
            if random.u8(..4) == 0 {
                terms.spec.options.from = text::comma_list((0..GPUS).filter(|_| random.bool()));
            }
        });
        first.caller.inherited_mark = inside.map(|task| task.marks[0]);
        for mut request in self.bench.launch(&first, size, None) {
            if let Some(process) = request.caller.process.filter(|_| size == 1 && self.random.bool()) {
                request = request
                    .with(|terms| terms.origin.asker = shell(process).filter(|_| !terms.origin.from_hook));
            }
            self.send(request, size as usize);
        }
    }

    /// A hook's rank execs the shim, while its children run on. It ends if that is refused.
    fn replace_hooks_seat(&mut self, process: Process, task: &Task) {
        let mark = task.marks[0];
        let (lease, seat) = self.bench.ledger.leases().seat(mark).unwrap();
        let is_the_rank = matches!(seat.life, Life::Held(Holder::Process(holder), _) if holder == process);
        if seat.origin.from_hook && is_the_rank && !lease.freed_together {
            let amount = Some(Amount::Gpus(self.random.u32(1..=2)));
            let mut request =
                self.bench.request(task.uid, amount).with(|terms| terms.holder = Holder::Process(process));
            self.world.tasks.remove(&process);
            let (process, lineage) = (Some(process), vec![process]);
            request.caller = Caller { process, lineage, inherited_mark: Some(mark), ..request.caller };
            self.send(request, 1);
        }
    }

    /// A shell asks again, while the jobs that it started run on.
    fn acquire_again(&mut self, process: Process, task: &Task) {
        let mark = task.marks[0];
        if self.bench.ledger.leases().seat(mark).unwrap().1.origin.asker == shell(process) {
            let mut request = self.bench.request(task.uid, None).with(|terms| {
                (terms.holder, terms.origin.asker) = (Holder::Process(process), shell(process));
            });
            request.caller = Caller { process: Some(process), inherited_mark: Some(mark), ..request.caller };
            self.world.tasks.remove(&process);
            self.send(request, 1);
        }
    }

    fn send(&mut self, request: Request, ranks: usize) {
        let call = CallId(self.bench.unique());
        self.arriving.push(call);
        self.waiting
            .insert(call, Client { request, ranks, since: self.bench.now, place: None, is_told: false });
    }

    fn spawn(&mut self, process: Process, uid: Uid, marks: Vec<Mark>) {
        let dies_at = self.bench.now + TICK * self.random.u32(1..60);
        self.world.tasks.insert(process, Task { uid, dies_at, marks });
    }

    /// Returns the size of its launch.
    fn start_task(&mut self, call: CallId, id: LeaseId, mark: Mark) -> usize {
        let Client { request, ranks, place, .. } =
            self.waiting.remove(&call).expect("a grant to a live caller");
        assert!(!self.bench.disk.is_full, "a grant was answered without being stored");
        let (lease, seat) = self.bench.ledger.leases().seat(mark).unwrap();
        assert!(
            place.is_none_or(|place| place == (Some(id), lease.ticket)),
            "a waiter lost its id or its place"
        );
        assert!(
            !self.bench.stopped.is_stopped(request.caller.process.unwrap()),
            "a suspended waiter was granted"
        );
        assert!(
            !self.cancelled.contains(&id) || lease.termination.is_some(),
            "a cancelled waiter was granted"
        );
        let limit = request.terms.as_ref().unwrap().spec.options.time_limit;
        assert!(limit.is_none_or(|limit| lease.time_limit == limit.try_into().ok()), "a job lost its limit");
        let parent = lease.scope.and_then(|parent| self.bench.ledger.leases().seat(parent));
        assert!(
            seat.origin.asker.is_none()
                || parent.is_none_or(|(_, parent)| parent.origin.asker != seat.origin.asker),
            "a shell was served from its own last seat"
        );
        self.world.given.insert(mark, (lease.scope, seat.placement.holdings.clone()));
        let marks = self.bench.ledger.leases().outwards(mark).map(|seat| seat.mark).collect();
        self.spawn(request.caller.process.unwrap(), request.key.uid, marks);
        // Only a signal ends it, so the run comes to rest only if none is lost. That needs searches that find it.
        if limit.is_some() && !self.world.searches_may_miss {
            let task = self.world.tasks.get_mut(&request.caller.process.unwrap()).unwrap();
            task.dies_at = self.bench.now + Duration::from_secs(1 << 20);
        }
        self.grants += 1;
        ranks
    }

    fn restart(&mut self) {
        // A suspended client could not ask again.
        self.bench.stopped.0.lock().unwrap().clear();
        let before = (holdings(&self.bench.ledger), self.bench.ledger.drains().clone());
        self.bench.restart();
        assert_eq!(before, (holdings(&self.bench.ledger), self.bench.ledger.drains().clone()));
        self.world.watched.clear();
        self.world.questions.clear();
        self.world.answers.clear();
        self.waiting.values_mut().for_each(|client| client.is_told = false);
        self.arriving = self.waiting.keys().copied().collect();
    }

    fn check_waiters(&mut self) {
        let places = places(&self.bench.ledger);
        for client in self.waiting.values_mut() {
            let Some(&place) = places.get(&client.request.key) else { continue };
            if !self.bench.disk.store.is_behind() {
                assert_eq!(*client.place.get_or_insert(place), place, "a waiter lost its id or its place");
            }
            self.longest_wait = self.longest_wait.max(self.bench.now.since(client.since));
            assert!(
                self.longest_wait < self.starved_after,
                "a waiter is starving: {:?}",
                client.request.terms
            );
        }
    }
}

fn shell(process: Process) -> Option<Asker> {
    Some(Asker { process, shell: Some("sh".to_owned()) })
}

/// `starved_after` is over twice the run's longest wait.
fn simulate(seed: u64, steps: usize, starved_after: Duration) {
    let mut run = Simulation::new(seed, starved_after);
    (0..steps).for_each(|_| run.step(true));
    assert!(run.grants > steps / 50 && run.signals > steps / 1000, "the load is real");

    run.mend();
    let is_at_rest =
        |run: &Simulation| run.bench.ledger.is_idle() && run.bench.ledger.next_deadline().is_none();
    while !run.waiting.is_empty() || !run.world.is_quiet() || !is_at_rest(&run) {
        let limit = Moment(TICK * steps as u32 + Duration::from_secs(900));
        assert!(run.bench.now < limit, "the ledger does not come to rest");
        let is_quiet = run.world.is_quiet() && run.arriving.is_empty();
        run.bench.now = run.bench.ledger.next_deadline().filter(|_| is_quiet).unwrap_or(run.bench.now);
        run.step(false);
    }
    check_is_empty(&run.bench.ledger);
    assert_eq!(Vec::from_iter(run.bench.disk.store.rows.keys()), ["drains"]);
    println!(
        "seed {seed}: {steps} steps, {} seats granted, {} signals, longest wait {:?}",
        run.grants, run.signals, run.longest_wait
    );
}

#[test]
fn nothing_is_over_committed_partial_leaked_starved_or_lost_in_a_restart() {
    (0..4).for_each(|seed| simulate(seed, 8000, Duration::from_secs(20)));
}

#[test]
#[ignore = "long: a million steps"]
fn the_same_holds_for_a_million_steps() {
    (100..104).for_each(|seed| simulate(seed, 250_000, Duration::from_secs(60)));
}
