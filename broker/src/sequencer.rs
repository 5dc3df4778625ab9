//! One order for an allocation's launches that span nodes. Pure, and it holds no GPU state.
//!
//! When a launch's local sizes add up to its world size, all its nodes are told that it has its
//! turn. Each node hears of turns in the order that they were given, so the oldest launch is first
//! on all its nodes and can always go on. Once every part fits, all are told to go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::ids::Moment;

/// How long a launch that is still being gathered is remembered. Its nodes have moved on by then.
const REMEMBER_FOR: Duration = Duration::from_secs(180);

/// One connection from a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u64);

/// A node's number for its part of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Gathered(Gathered),
    Fits,
    Failed(String),
    GoesAlone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gathered {
    pub launch: String,
    pub local_size: u32,
    pub world_size: u32,
    /// False for a part without GPUs, which only counts towards the world size.
    pub waits: bool,
    /// How long its launcher has run, if a later launch may come to have the same name.
    pub age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Turn {
        with_sequencer: bool,
    },
    /// Keep nothing, and do not start, until the next decision.
    Pause,
    Go,
    Abort(String),
    GoAlone,
}

pub type Outbox = Vec<(NodeId, PartId, Decision)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Number(u64);

#[derive(Default)]
pub struct Sequencer {
    launches: BTreeMap<Number, Launch>,
    /// The launches that are still being gathered. A script may start several under one name.
    open: BTreeSet<(String, Number)>,
    parts: BTreeMap<(NodeId, PartId), Number>,
    last: Number,
    /// Each node's latest connection, and the sequencer's own.
    names: BTreeMap<String, NodeId>,
    own: Option<NodeId>,
}

struct Launch {
    name: String,
    since: Moment,
    last_heard: Moment,
    ranks_missing: u32,
    /// Each node that has reported, with its part while that waits.
    nodes: BTreeMap<NodeId, Option<PartId>>,
    not_fitting: BTreeSet<NodeId>,
    /// One of its nodes has fallen silent.
    is_paused: bool,
    /// What its late parts are told.
    verdict: Option<Decision>,
}

impl Launch {
    fn tell_all(&self, decision: &Decision) -> Outbox {
        self.nodes.iter().filter_map(|(node, part)| Some((*node, (*part)?, decision.clone()))).collect()
    }
}

impl Sequencer {
    pub fn hear(&mut self, now: Moment, node: NodeId, part: PartId, news: News) -> Outbox {
        let number = self.parts.get(&(node, part)).copied();
        if let Some(launch) = number.and_then(|number| self.launches.get_mut(&number)) {
            launch.last_heard = now;
        }
        match (news, number) {
            (News::Gathered(gathered), None) => self.gather(now, node, part, gathered),
            (News::Fits, Some(number)) => {
                let all_fit = self.launches.get_mut(&number).is_some_and(|launch| {
                    launch.not_fitting.remove(&node);
                    launch.not_fitting.is_empty() && launch.ranks_missing == 0 && !launch.is_paused
                });
                if all_fit { self.conclude(number, Decision::Go) } else { Outbox::new() }
            }
            (News::Failed(cause), Some(number)) => self.conclude(number, Decision::Abort(cause)),
            (News::GoesAlone, Some(number)) => self.conclude(number, Decision::GoAlone),
            // It crossed a decision on its way.
            _ => Outbox::new(),
        }
    }

    /// The node may still be running, and falls back to the bounded wait. So its launches must too.
    pub fn node_lost(&mut self, node: NodeId) -> Outbox {
        self.launches_of(node)
            .into_iter()
            .flat_map(|number| self.conclude(number, Decision::GoAlone))
            .collect()
    }

    /// The node may be frozen, so its launches wait until it joins again.
    pub fn node_silent(&mut self, node: NodeId) -> Outbox {
        let mut outbox = Outbox::new();
        for number in self.launches_of(node) {
            let Some(launch) = self.launches.get_mut(&number) else { continue };
            launch.is_paused = true;
            outbox.extend(launch.tell_all(&Decision::Pause));
        }
        outbox
    }

    /// A node's parts do not outlast the connection that reported them.
    pub fn join(&mut self, node: NodeId, name: String, is_own: bool) -> Outbox {
        self.own = if is_own { Some(node) } else { self.own };
        self.names.insert(name, node).map(|last| self.node_lost(last)).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    fn launches_of(&self, node: NodeId) -> Vec<Number> {
        self.parts.range((node, PartId(0))..=(node, PartId(u64::MAX))).map(|(_, number)| *number).collect()
    }

    fn gather(&mut self, now: Moment, node: NodeId, part: PartId, gathered: Gathered) -> Outbox {
        let name = &gathered.launch;
        // A launch that was given up is not this part's if its node has been here, or it is younger.
        let is_behind_us = |launch: &Launch| {
            launch.name == *name
                && launch.verdict.is_some()
                && (launch.nodes.contains_key(&node)
                    || gathered.age.is_some_and(|age| age < now.since(launch.last_heard)))
        };
        let mut outbox = self.forget(|launch| now.since(launch.since) > REMEMBER_FOR || is_behind_us(launch));
        let namesakes = self.open.range((name.clone(), Number(0))..=(name.clone(), self.last));
        let number = namesakes
            .map(|(_, number)| *number)
            .find(|number| !self.launches[number].nodes.contains_key(&node));
        let number = number.unwrap_or_else(|| {
            self.last.0 += 1;
            self.open.insert((name.clone(), self.last));
            self.last
        });
        let launch = self.launches.entry(number).or_insert_with(|| Launch {
            name: gathered.launch,
            since: now,
            last_heard: now,
            ranks_missing: gathered.world_size,
            nodes: BTreeMap::new(),
            not_fitting: BTreeSet::new(),
            is_paused: false,
            verdict: None,
        });
        launch.ranks_missing = launch.ranks_missing.saturating_sub(gathered.local_size);
        launch.nodes.insert(node, None);
        match &launch.verdict {
            _ if !gathered.waits => {}
            Some(verdict) => outbox.push((node, part, verdict.clone())),
            None => {
                launch.nodes.insert(node, Some(part));
                launch.not_fitting.insert(node);
                self.parts.insert((node, part), number);
            }
        }
        if launch.ranks_missing == 0 {
            self.open.remove(&(launch.name.clone(), number));
            let with_sequencer = self.own.is_some_and(|own| matches!(launch.nodes.get(&own), Some(Some(_))));
            outbox.extend(launch.tell_all(&Decision::Turn { with_sequencer }));
            if launch.is_paused {
                outbox.extend(launch.tell_all(&Decision::Pause));
            }
            if launch.not_fitting.is_empty() {
                self.launches.remove(&number);
            }
        }
        outbox
    }

    fn conclude(&mut self, number: Number, decision: Decision) -> Outbox {
        let Some(launch) = self.launches.get_mut(&number) else { return Outbox::new() };
        let waiting =
            launch.nodes.iter_mut().filter_map(|(node, part)| Some((*node, part.take()?, decision.clone())));
        let outbox: Outbox = waiting.collect();
        for (node, part, _) in &outbox {
            self.parts.remove(&(*node, *part));
        }
        launch.not_fitting.clear();
        launch.verdict.get_or_insert(decision);
        if launch.ranks_missing == 0 {
            self.launches.remove(&number);
        }
        outbox
    }

    /// Drops some of the launches that are still being gathered.
    fn forget(&mut self, is_over: impl Fn(&Launch) -> bool) -> Outbox {
        let is_stale = |(_, number): &&(String, Number)| is_over(&self.launches[number]);
        let stale: Vec<(String, Number)> = self.open.iter().filter(is_stale).cloned().collect();
        let mut outbox = Outbox::new();
        for entry in stale {
            outbox.extend(self.conclude(entry.1, Decision::GoAlone));
            self.launches.remove(&entry.1);
            self.open.remove(&entry);
        }
        outbox
    }
}
