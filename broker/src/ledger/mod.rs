//! Who holds what, and who is next. Pure: inputs and time go in, effects come out.
//!
//! The state is in `parts`. `commands` and `joining` take requests in, and `scheduler` grants them.
//! The engine applies inputs, then calls [`Ledger::advance`] and stores what that returns until
//! nothing is left, and only then carries out the effects. So no answer precedes its write.

mod activity;
mod admission;
mod book;
mod callers;
mod commands;
mod context;
mod deadlines;
mod deadlock;
mod descent;
mod effect;
mod explain;
mod gathering;
mod glance;
mod grant;
mod health;
mod idle_limit;
mod input;
mod jobs;
mod joining;
mod kept;
mod lease;
mod leaving;
mod named_lease;
mod notices;
mod observer;
mod parts;
mod pending;
mod posts;
mod questions;
mod queue;
mod reading;
mod rechecks;
mod refusal;
mod replacing;
mod report;
mod request;
mod reservation;
mod returning;
mod scheduler;
mod scope;
mod selection;
mod sequencer_link;
mod spanning;
mod status;
mod termination;

use std::{collections::BTreeSet, mem, sync::Arc};

pub use activity::{Activity, Step};
pub use book::{Leases, Stray};
use context::Context;
pub use descent::{Asker, Search, Stay, Window, branch_of};
pub use effect::{Change, Effect, Event, Reply, Signal, Signalling};
pub use glance::Glance;
pub use health::Drains;
use idle_limit::IdleLimit;
pub use input::{Actor, Command, Input, Signalled, Target};
pub use lease::{Cause, Holder, Lease, Life, Origin, Reservation, Seat, Termination};
pub use observer::Observer;
use parts::Parts;
pub use parts::{Recovered, Setup};
pub use posts::{Hold, Locks, ProcessTag, Stamp};
use questions::Questions;
pub use queue::Place;
pub use reading::{Drivers, Fault, Occupant, Reading, Sensor, Usage};
pub use refusal::Refusal;
pub use report::{GpuCondition, Intruder, Listing, Outage, Plan, Standing, Status, WaiterSummary};
pub use request::{Caller, Candidate, LaunchKey, MAX_RANKS, Membership, Request, Span, Terms};
use scheduler::Scheduler;
pub use selection::{Job, Selection, Stage};

use crate::{
    ids::{Moment, Ticket},
    inventory::GpuIndex,
    placement::Node,
    policy::History,
};

pub struct Ledger {
    cx: Context,
    parts: Parts,
    questions: Questions,
    idle_limit: Option<IdleLimit>,
    scheduler: Scheduler,
    /// Why the last write failed, if it did.
    store_failure: Option<String>,
}

impl Ledger {
    pub fn new(now: Moment, setup: Setup, recovered: Recovered) -> Self {
        let idle_limit = setup.idle_limit.map(IdleLimit::new);
        let (parts, mut cx) = Parts::recover(now, setup, recovered);
        cx.changes = parts.all_records();
        Self {
            cx,
            parts,
            questions: Questions::default(),
            idle_limit,
            scheduler: Scheduler::default(),
            store_failure: None,
        }
    }

    pub fn apply(&mut self, now: Moment, input: Input) {
        let Self { cx, parts, .. } = self;
        cx.now = now;
        match input {
            Input::Call(call, command) => match commands::serve(cx, parts, call, command) {
                Ok(Some(question)) => self.questions.add(now, call, question),
                Ok(None) => {}
                Err(refusal) => cx.reply(call, refusal),
            },
            Input::CallEnded(call) => match parts.pending.key_of(call) {
                Some(key) => joining::withdraw(cx, parts, &key, Refusal::Withdrawn),
                None => parts.book.call_ended(cx, call),
            },
            Input::ProcessEnded(process) => {
                parts.book.process_ended(cx, process);
                for key in parts.pending.process_ended(cx, process) {
                    joining::withdraw(cx, parts, &key, Refusal::HolderEnded);
                }
            }
            Input::Searched(mark, found) => parts.book.searched(cx, mark, found),
            Input::LeftInWindows(mark, windows) => parts.book.note_windows(cx, mark, windows),
            Input::Signalled(mark, signalled) => parts.book.signalled(cx, mark, signalled),
            Input::Read(sensor, reading) => {
                parts.book.note_reading(cx, sensor, &reading);
                parts.health.read(cx, sensor, reading);
            }
            Input::Locks(exchanged) => parts.health.locks_exchanged(cx, *exchanged),
            Input::Fault(key, fault) => {
                if let Some(gpu) = cx.node.inventory.find_gpu(key) {
                    parts.health.fault(cx, gpu, fault);
                }
            }
            Input::SequencerLink(is_up) => parts
                .spanning
                .set_sequencer(cx, is_up)
                .into_iter()
                .for_each(|each| leaving::relocate(cx, parts, each)),
            Input::SequencerSilent => parts
                .spanning
                .note_silence(now)
                .into_iter()
                .for_each(|each| leaving::relocate(cx, parts, each)),
            Input::Decided(part, decision) => parts
                .spanning
                .decided(part, decision)
                .into_iter()
                .for_each(|each| leaving::relocate(cx, parts, each)),
            Input::Stored(outcome) => {
                self.store_failure = outcome.err();
                self.scheduler.stored(cx, parts, self.store_failure.as_ref());
            }
        }
    }

    /// Acts on deadlines, and grants what fits. Returns the records to store, whose outcome must be the
    /// next input unless there are none.
    pub fn advance(&mut self, now: Moment) -> BTreeSet<Change> {
        let Self { cx, parts, .. } = self;
        cx.now = now;
        parts.book.expire(cx);
        termination::act_on_deadlines(cx, &mut parts.book);
        while let Some(outcome) = parts.gathering.pop_late(cx, &mut parts.pending) {
            joining::leave_gathering(cx, parts, outcome);
        }
        while let Some(late) = parts.spanning.pop_late(cx) {
            leaving::relocate(cx, parts, late);
        }
        rechecks::check_hardware(cx, parts);
        parts.replacing.resume(cx.now, parts.book.leases(), &parts.spanning, &mut parts.queue);
        let is_searching = |mark| parts.book.leases().seat(mark).is_some_and(|(_, seat)| seat.is_searching());
        let due = parts.queue.pop_due(cx, is_searching);
        rechecks::check_callers(cx, parts, &due);
        rechecks::break_deadlocks(cx, parts);
        parts.health.sharing.stop_trying();
        parts.renew_turns(cx);
        self.scheduler.schedule(cx, parts);
        self.idle_limit.iter_mut().for_each(|limit| limit.enforce(cx, parts));
        due.into_iter().for_each(|(scope, due)| notices::notify(cx, parts, scope, &due));
        parts.renew_turns(cx);

        parts.health.poll(cx, parts.book.leases().all().len() > 0, parts.queue.all().len() > 0);
        if cx.changes.is_empty() {
            self.questions.answer(cx, parts, self.store_failure.as_ref());
        }
        mem::take(&mut cx.changes)
    }

    pub fn effects(&mut self) -> &mut Vec<Effect> {
        &mut self.cx.effects
    }

    /// When [`Self::advance`] must next be called, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.parts.next_deadline()
    }

    /// Nothing is held, and nobody waits for GPUs or for an answer.
    pub fn is_idle(&self) -> bool {
        self.parts.is_idle() && self.questions.is_empty()
    }

    pub fn has_waiters(&self) -> bool {
        self.parts.queue.all().len() > 0
    }

    pub fn awaits_a_driver(&self) -> bool {
        self.parts.health.awaits_a_driver()
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.cx.node
    }

    pub fn leases(&self) -> &Leases {
        self.parts.book.leases()
    }

    pub fn condition(&self, gpu: GpuIndex) -> GpuCondition {
        self.parts.health.condition(&self.cx, &self.parts.book, gpu)
    }

    pub fn glance(&self, now: Moment) -> Glance {
        Glance::of(now, &self.cx, &self.parts)
    }

    pub fn drains(&self) -> &Drains {
        self.parts.health.drains()
    }

    pub fn place(&self, ticket: Ticket) -> Option<Place> {
        self.parts.queue.place(ticket, |id| self.parts.spanning.has_turn(id))
    }

    pub fn history(&self) -> &History {
        &self.parts.history
    }

    /// What the node's other brokers are to see, if that has changed or `anyway` is set.
    pub fn locks_to_post(&self, anyway: bool) -> Option<Locks> {
        self.parts.locks().filter(|locks| anyway || locks != self.parts.health.sharing.posted())
    }

    /// For a store that starts empty.
    pub fn all_records(&self) -> BTreeSet<Change> {
        self.parts.all_records()
    }
}
