//! The one task that owns the ledger. It takes all the messages that have arrived, steps once, and
//! carries out the effects.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use super::{
    events::Events,
    handle::{Handle, Message, SequencerLink},
    hardware::{Discover, Hardware},
    locker::Locker,
    step::{Host, step},
    tracker::Tracker,
};
use crate::{
    clock,
    driver::Driver,
    ids::{BrokerTag, CallId, Moment},
    ledger::{Change, Command, Effect, Event, Input, Ledger, Locks, Recovered, Reply, Search, Setup},
    placement::Node,
    policy::Rules,
    processes::{Cursor, Kernel},
    store::{self, History, Store},
};

const LARGEST_BATCH: usize = 256;

pub struct Config {
    pub node: Node,
    pub driver: Driver,
    pub discover: Discover,
    pub rules: Rules,
    pub idle_limit: Option<Duration>,
    pub max_time: Option<Duration>,
    pub ignored_names: Vec<String>,
    pub tag: BrokerTag,
    pub store: Store,
    pub recovered: Recovered,
    pub history: History,
    pub pidfd_budget: usize,
    /// How long an idle broker keeps the drivers, and how long it runs.
    pub driver_idle: Duration,
    pub idle_exit: Option<Duration>,
    /// Whether another broker has taken the socket.
    pub is_displaced: Box<dyn Fn() -> bool + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    Idle,
    Displaced,
}

struct Engine {
    ledger: Ledger,
    setup: Setup,
    edges: Edges,
    hardware: Hardware,
    events: Events,
    calls: HashMap<CallId, mpsc::Sender<Reply>>,
    sequencer: Option<SequencerLink>,
    /// For the next step.
    inputs: Vec<Input>,
    barriers: Vec<oneshot::Sender<()>>,
    /// Messages that wait for the drivers to be loaded again.
    deferred: Vec<Message>,
}

struct Edges {
    store: Store,
    store_is_failing: bool,
    locker: Locker,
    tracker: Tracker,
    is_displaced: Box<dyn Fn() -> bool + Send>,
    ending: Option<Ending>,
}

pub fn start(config: Config) -> (Handle, JoinHandle<Ending>) {
    let Config { node, driver, discover, rules, ignored_names, tag, store, is_displaced, .. } = config;
    let (handle, inbox) = Handle::new();
    let locker = Locker::new(driver.root.clone().unwrap_or_default(), store.identity(), tag);
    let hardware = Hardware::new(node.clone(), driver, discover, tag, handle.clone());
    let setup = Setup {
        drivers: hardware.drivers.clone(),
        observer: Arc::new(Kernel),
        rules,
        idle_limit: config.idle_limit,
        max_time: config.max_time,
        ignored_names,
        seed: new_seed(),
        ..Setup::new(node, tag)
    };
    let tracker = Tracker::new(handle.clone(), tag, config.pidfd_budget);
    let engine = Engine {
        ledger: Ledger::new(clock::now(), setup.clone(), config.recovered),
        setup,
        edges: Edges { store, store_is_failing: false, locker, tracker, is_displaced, ending: None },
        hardware,
        events: Events::new(config.history),
        calls: HashMap::new(),
        sequencer: None,
        inputs: Vec::new(),
        barriers: Vec::new(),
        deferred: Vec::new(),
    };
    (handle, tokio::spawn(engine.run(inbox, config.driver_idle, config.idle_exit)))
}

impl Engine {
    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Message>,
        driver_idle: Duration,
        idle_exit: Option<Duration>,
    ) -> Ending {
        let (mut messages, mut last_used) = (Vec::new(), clock::now());
        loop {
            let now = clock::now();
            let is_used = messages.iter().any(|message| !matches!(message, Message::Glance(_)));
            last_used = if is_used { now } else { last_used };
            let deferred_until = self.deferred.first().and_then(|_| self.hardware.prepare(now));
            let overdue = if deferred_until.is_none() { mem::take(&mut self.deferred) } else { Vec::new() };
            overdue.into_iter().chain(messages.drain(..)).for_each(|message| self.take(now, message));
            self.step(now);
            self.events.record_history().await;
            if let Some(ending) = self.edges.ending {
                return ending;
            }

            let is_idle = self.ledger.is_idle() && self.deferred.is_empty();
            // Waiters do not keep the drivers, since it may be a GPU's reset that they wait for.
            let may_let_go = self.ledger.leases().all().len() == 0
                && self.hardware.can_let_go()
                && !self.ledger.awaits_a_driver();
            let mut let_go_at = may_let_go.then(|| last_used + driver_idle);
            if let_go_at.take_if(|at| *at <= now).is_some() {
                self.hardware.let_go();
                self.edges.locker.close();
            }
            let exit_at = idle_exit.filter(|_| is_idle && self.events.watchers.receiver_count() == 0);
            let exit_at = exit_at.map(|idle| last_used + idle);
            if exit_at.is_some_and(|at| at <= now) {
                return Ending::Idle;
            }
            let serve_at = self.deferred.first().map(|_| self.hardware.prepare(now).unwrap_or(now));
            let receive = inbox.recv_many(&mut messages, LARGEST_BATCH);
            match [self.ledger.next_deadline(), let_go_at, exit_at, serve_at].into_iter().flatten().min() {
                // Tokio's clock cannot reach the far future.
                Some(at) => {
                    _ = tokio::time::timeout(at.since(clock::now()).min(Duration::from_secs(3600)), receive)
                        .await
                }
                None => _ = receive.await,
            }
        }
    }

    fn take(&mut self, now: Moment, message: Message) {
        let needs_the_node = match &message {
            Message::Call { command, .. } => !matches!(command, Command::Stop { .. }),
            Message::Input(Input::CallEnded(_)) => !self.deferred.is_empty(),
            _ => false,
        };
        if needs_the_node && self.hardware.prepare(now).is_some() {
            return self.deferred.push(message);
        }
        match message {
            Message::Input(input) => {
                if let Input::CallEnded(call) = input {
                    self.calls.remove(&call);
                }
                self.inputs.push(input);
            }
            Message::Call { call, command, replies } => {
                self.calls.insert(call, replies);
                self.inputs.push(Input::Call(call, command));
            }
            Message::Read { node, sensor, reading } if Arc::ptr_eq(&node, &self.hardware.node) => {
                self.inputs.push(Input::Read(sensor, reading));
            }
            Message::Read { .. } => {}
            Message::Barrier(barrier) => self.barriers.push(barrier),
            Message::Subscribe(watcher) => _ = watcher.send(self.events.watchers.subscribe()),
            Message::Glance(asker) => _ = asker.send((self.ledger.glance(now), self.events.counters.clone())),
            Message::Sequencer(link) => {
                self.inputs.push(Input::SequencerLink(link.is_some()));
                self.sequencer = link;
            }
            Message::NodeChanged => self.hardware.start_discovery(now),
            Message::Discovered(outcome) => {
                self.step(now);
                if self.hardware.finish_discovery(now, *outcome) {
                    self.start_again(now);
                }
                mem::take(&mut self.deferred).into_iter().for_each(|message| self.take(now, message));
            }
            Message::RewriteStore => {
                self.events.history.reopen();
                self.edges.store.reopen();
                self.edges.save(&self.ledger, self.ledger.all_records()).ok();
            }
        }
    }

    /// Carries the ledger over to a node that has changed, as a restart would. Clients ask again.
    fn start_again(&mut self, now: Moment) {
        tracing::warn!(gpus = self.hardware.node.pool.len(), "the node has changed");
        (self.setup.node, self.setup.drivers) =
            (Node::clone(&self.hardware.node), self.hardware.drivers.clone());
        self.setup.seed = new_seed();
        let recovered = store::carry_over(&self.ledger, &self.setup.node.inventory);
        self.ledger = Ledger::new(now, self.setup.clone(), recovered);
        self.edges.locker.replace_keeper(&self.ledger);
        self.calls.clear();
        self.sequencer = None;
    }

    fn step(&mut self, now: Moment) {
        self.edges.locker.begin_step(&self.ledger);
        let effects = step(&mut self.ledger, &mut self.edges, now, self.inputs.drain(..));
        self.edges.locker.end_step();
        if self.edges.ending == Some(Ending::Displaced) {
            return;
        }
        let (mut searches, mut signals) = (Vec::new(), Vec::new());
        for effect in effects {
            let tracker = &mut self.edges.tracker;
            match effect {
                Effect::Reply(call, reply) => self.reply(call, reply),
                Effect::Watch(process) => tracker.watch(process),
                Effect::Unwatch(process) => tracker.unwatch(process),
                Effect::Search(search) => searches.push(search),
                Effect::Signal(order) => signals.push(*order),
                Effect::Read(sensor) => self.hardware.ask(now, sensor),
                Effect::TellSequencer(part, news) => {
                    _ = self.sequencer.as_ref().map(|link| link.send((part, news)))
                }
                Effect::Event(event) => {
                    if let Event::Granted(lease) | Event::Ended(lease) = &event {
                        let cursor = matches!(event, Event::Granted(_)).then(Cursor::now).flatten();
                        tracker.set_cursor(lease.seats.iter().map(|seat| seat.mark), cursor);
                    }
                    self.events.publish(&self.ledger, now, &event);
                }
                Effect::Exit => self.edges.ending = Some(Ending::Stopped),
            }
        }
        // A process that is stuck in the kernel holds up its user's searches, and must hold up no other's.
        searches.sort_by_key(|search| search.uid);
        let (tracker, leases) = (&mut self.edges.tracker, self.ledger.leases());
        searches.chunk_by(|a, b| a.uid == b.uid).for_each(|own| tracker.search(own.to_vec(), leases));
        if searches.is_empty() && self.ledger.has_waiters() {
            tracker.prepare_searches(leases);
        }
        if !signals.is_empty() {
            self.edges.tracker.signal(signals);
        }
        self.barriers.clear();
    }

    fn reply(&mut self, call: CallId, reply: Reply) {
        let Some(replies) = self.calls.get(&call) else { return };
        let is_last = reply.is_last();
        // There is always room for a grant and its end, however far behind a client is with its updates.
        if !matches!(reply, Reply::Waiting { .. }) || replies.capacity() > 2 {
            replies.try_send(reply).ok();
        }
        if is_last {
            self.calls.remove(&call);
        }
    }
}

impl Host for Edges {
    fn save(&mut self, ledger: &Ledger, changes: BTreeSet<Change>) -> Result<(), String> {
        if self.ending == Some(Ending::Displaced) || (self.is_displaced)() {
            tracing::warn!("another broker has taken the socket, so this one leaves its clients to that");
            self.ending = Some(Ending::Displaced);
            return Err("it is another broker's".to_owned());
        }
        self.locker.tell_keeper(ledger, &changes);
        let outcome = self.store.save(ledger, changes).map_err(|error| error.to_string());
        if let (Err(error), false) = (&outcome, mem::replace(&mut self.store_is_failing, outcome.is_err())) {
            tracing::error!(error, "cannot write the store, so new grants are refused");
        }
        outcome
    }

    fn exchange_locks(&mut self, now: Moment, ledger: &Ledger, ours: &Locks) -> Locks {
        self.locker.exchange(now, ledger, ours)
    }

    fn is_plainly_over(&self, search: &Search) -> bool {
        self.tracker.is_plainly_over(search)
    }
}

fn new_seed() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}
