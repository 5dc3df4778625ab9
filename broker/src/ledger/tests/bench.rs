//! A ledger with an owner that a test drives by hand.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    ledger::*,
    placement::{Amount, Ask, generated::plain_node},
    store::memory::MemoryStore,
};

pub const UID: Uid = Uid(1000);

pub struct Bench {
    pub ledger: Ledger,
    pub now: Moment,
    pub store: MemoryStore,
    /// Whether writes fail.
    pub disk_is_full: bool,
    pub policy: QueuePolicy,
    sensors: BTreeSet<Sensor>,
    counter: u64,
}

impl Bench {
    pub fn new(gpus: u8, policy: QueuePolicy, sensors: BTreeSet<Sensor>) -> Self {
        let setup = Setup {
            node: plain_node(gpus),
            policy,
            tag: BrokerTag::new(1),
            seed: 0,
            sensors: sensors.clone(),
        };
        let now = Moment(Duration::from_secs(1));
        Self {
            ledger: Ledger::new(setup),
            now,
            store: MemoryStore::default(),
            disk_is_full: false,
            policy,
            sensors,
            counter: 0,
        }
    }

    pub fn plain(gpus: u8) -> Self {
        Self::new(gpus, QueuePolicy::Backfill, BTreeSet::new())
    }

    pub fn unique(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn process(&mut self) -> Process {
        Process { pid: self.unique() as u32, start_time: 0 }
    }

    /// A standalone request that a new process holds.
    pub fn request(&mut self, amount: Amount) -> Request {
        let process = self.process();
        Request {
            call: CallId(self.unique()),
            key: RequestKey { uid: UID, text: process.pid.to_string().into() },
            reattach: false,
            caller: Some(process),
            holder: Holder::Process(process),
            scope: None,
            membership: None,
            ask: Ask::unrestricted(self.ledger.node(), amount),
            sees_fellows: false,
            timeout: None,
            name: "job".to_owned(),
            origin: Origin::default(),
        }
    }

    /// The requests of a launch's ranks, all modelled on `first`.
    pub fn launch(&mut self, first: &Request, size: u32, spans_nodes: bool) -> Vec<Request> {
        let launch = LaunchKey { uid: UID, ancestor: Some(self.process()), id: String::new() };
        let member = |rank| {
            let span = spans_nodes.then(|| Span {
                launch: None,
                local_size: size,
                world_size: size + 1,
                started: None,
            });
            let membership =
                Membership { launch: launch.clone(), launcher: Some("test"), rank: Some(rank), size, span };
            let Request { call, key, caller, holder, .. } = self.request(Amount::Default);
            Request { call, key, caller, holder, membership: Some(membership), ..first.clone() }
        };
        (0..size).map(member).collect()
    }

    /// What the owner does after each batch of events.
    pub fn step(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        loop {
            self.ledger.advance(self.now);
            let changes = self.ledger.take_changes();
            effects.extend(self.ledger.take_effects());
            if changes.is_empty() {
                return effects;
            }
            let outcome = self.store.save(&self.ledger, changes, self.disk_is_full);
            self.ledger.stored(self.now, outcome);
        }
    }

    /// Replaces the ledger with what a new broker would recover.
    pub fn restart(&mut self) {
        let node = self.ledger.node().as_ref().clone();
        let recovered = self.store.load(&node.inventory);
        let seed = self.unique();
        self.ledger = Ledger::new(Setup {
            node,
            policy: self.policy,
            tag: BrokerTag::new(1),
            seed,
            sensors: self.sensors.clone(),
        });
        self.ledger.recover(self.now, recovered);
    }
}
