//! What every part of the ledger is given: the time, the node, and a place for its effects.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use super::{
    effect::{Change, Effect, Event, Reply},
    lease::Lease,
    observer::Observer,
};
use crate::{
    ids::{CallId, Moment, Process},
    placement::Node,
};

pub(super) struct Context {
    pub now: Moment,
    pub node: Arc<Node>,
    pub observer: Arc<dyn Observer>,
    /// The broker's `--max-time`. Requests come with it applied.
    pub max_time: Option<Duration>,
    pub effects: Vec<Effect>,
    /// The records that differ from what was last stored.
    pub changes: BTreeSet<Change>,
    /// Leases that have ended, and that the policy has yet to learn from.
    pub ended: Vec<Arc<Lease>>,
    /// How many seats and requests depend on each process.
    watched: BTreeMap<Process, usize>,
}

impl Context {
    pub(super) fn new(
        now: Moment,
        node: Arc<Node>,
        observer: Arc<dyn Observer>,
        max_time: Option<Duration>,
    ) -> Self {
        Self {
            now,
            node,
            observer,
            max_time,
            effects: Vec::new(),
            changes: BTreeSet::new(),
            ended: Vec::new(),
            watched: BTreeMap::new(),
        }
    }

    pub(super) fn reply(&mut self, call: CallId, reply: impl Into<Reply>) {
        self.effects.push(Effect::Reply(call, reply.into()));
    }

    pub(super) fn publish(&mut self, event: Event) {
        if let Event::Ended(lease) = &event {
            self.ended.push(Arc::clone(lease));
        }
        self.effects.push(Effect::Event(event));
    }

    pub(super) fn watch(&mut self, process: Process) {
        let dependents = self.watched.entry(process).or_default();
        if *dependents == 0 {
            self.effects.push(Effect::Watch(process));
        }
        *dependents += 1;
    }

    pub(super) fn unwatch(&mut self, process: Process) {
        let Entry::Occupied(mut dependents) = self.watched.entry(process) else { return };
        *dependents.get_mut() -= 1;
        if *dependents.get() == 0 {
            dependents.remove();
            self.effects.push(Effect::Unwatch(process));
        }
    }
}

/// One part's watches: what the end of each process matters to.
pub(super) struct Watches<Dependent>(BTreeMap<Process, BTreeSet<Dependent>>);

impl<Dependent> Default for Watches<Dependent> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Dependent: Ord> Watches<Dependent> {
    pub(super) fn add(&mut self, cx: &mut Context, process: Process, dependent: Dependent) {
        if self.0.entry(process).or_default().insert(dependent) {
            cx.watch(process);
        }
    }

    pub(super) fn remove(&mut self, cx: &mut Context, process: Process, dependent: &Dependent) {
        let Entry::Occupied(mut dependents) = self.0.entry(process) else { return };
        if dependents.get_mut().remove(dependent) {
            cx.unwatch(process);
        }
        if dependents.get().is_empty() {
            dependents.remove();
        }
    }

    pub(super) fn of(&self, process: Process) -> impl Iterator<Item = &Dependent> {
        self.0.get(&process).into_iter().flatten()
    }

    pub(super) fn ended(&mut self, cx: &mut Context, process: Process) -> BTreeSet<Dependent> {
        let dependents = self.0.remove(&process).unwrap_or_default();
        dependents.iter().for_each(|_| cx.unwatch(process));
        dependents
    }
}
