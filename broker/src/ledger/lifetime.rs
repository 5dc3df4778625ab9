//! A seat from the loss of its holder until its GPUs are handed on. [`Life`] names the stages.

use std::mem;

use super::{
    Change, Effect, Event, Holder, LeaseId, Ledger, Life, Mark, Moment, Process, Refusal, Reply, RequestKey,
    Search, timers::Timer,
};

/// Each release adds its caller and that one's ancestors.
const MAX_SPARED: usize = 64;

/// What a process's end matters to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dependent {
    Seat(Mark),
    Request(RequestKey),
}

impl Ledger {
    pub fn process_ended(&mut self, now: Moment, process: Process) {
        for dependent in self.watched.remove(&process).unwrap_or_default() {
            match dependent {
                Dependent::Request(key) => self.withdraw(now, &key, Refusal::HolderEnded),
                Dependent::Seat(mark) => match self.seat_mut(mark).map(|seat| &mut seat.life) {
                    Some(Life::Descendants(others)) if others.len() > 1 => {
                        others.retain(|other| *other != process)
                    }
                    // What was stored names a process that is gone, which recovery handles.
                    _ => self.search(mark),
                },
            }
        }
    }

    /// The answer to [`Effect::Search`].
    pub fn search_finished(&mut self, now: Moment, mark: Mark, found: Vec<Process>) {
        let Some(seat) = self.seat_mut(mark) else { return };
        let Life::Searching(last_known) = &seat.life else { return };
        if found.is_empty() {
            seat.life =
                Life::Settling { since: now, pids: last_known.iter().map(|process| process.pid).collect() };
            self.settling.insert(mark);
        } else {
            seat.life = Life::Descendants(found.clone());
            found.into_iter().for_each(|process| self.watch(process, Dependent::Seat(mark)));
        }
    }

    /// The holder let go, though it may still run. Processes in `spared` asked for that.
    pub(super) fn lose_holder(&mut self, mark: Mark, spared: Vec<Process>) {
        let Some(seat) =
            self.seat_mut(mark).filter(|seat| matches!(seat.life, Life::Held(..) | Life::Descendants(_)))
        else {
            return;
        };
        seat.spared.splice(..0, spared);
        seat.spared.truncate(MAX_SPARED);
        self.changes.insert(Change::Seat(mark));
        self.search(mark);
    }

    pub(super) fn search(&mut self, mark: Mark) {
        let Some((lease, seat)) = self.seat(mark) else { return };
        let search =
            Search { mark, uid: lease.uid, known: seat.processes().to_vec(), spared: seat.spared.clone() };
        self.set_life(mark, Life::Searching(search.known.clone()));
        self.effects.push(Effect::Search(search));
    }

    /// Moves a seat on, and drops whatever its last stage had set up.
    pub(super) fn set_life(&mut self, mark: Mark, life: Life) {
        let Some(seat) = self.seat_mut(mark) else { return };
        match mem::replace(&mut seat.life, life) {
            Life::Held(holder, key) => {
                self.requests.stages.remove(&key);
                self.timers.clear(&Timer::Expiry(mark));
                match holder {
                    Holder::Process(process) => self.unwatch(process, &Dependent::Seat(mark)),
                    Holder::Stream(Some(call)) if self.requests.calls.remove(&call).is_some() => {
                        self.reply(call, Reply::Released);
                    }
                    Holder::Stream(_) | Holder::Clock { .. } => {}
                }
            }
            Life::Descendants(processes) => {
                processes.into_iter().for_each(|process| self.unwatch(process, &Dependent::Seat(mark)));
            }
            Life::Settling { .. } => {
                self.settling.remove(&mark);
            }
            Life::Searching(_) | Life::Ended | Life::Freed => {}
        }
    }

    pub(super) fn end_seat(&mut self, now: Moment, mark: Mark) {
        self.set_life(mark, Life::Ended);
        self.free_if_due(now, mark);
    }

    /// Frees an ended seat, unless it must outlast requests inside it or its fellow ranks.
    pub(super) fn free_if_due(&mut self, now: Moment, mark: Mark) {
        let Some((lease, seat)) = self.seat(mark) else { return };
        let id = lease.id;
        let is_due =
            |seat: &&super::Seat| seat.life == Life::Ended && !self.scopes.contains_key(&Some(seat.mark));
        let due: Vec<Mark> = match lease.freed_together {
            true if lease.seats.iter().all(|seat| is_due(&seat)) => {
                lease.seats.iter().map(|seat| seat.mark).collect()
            }
            true => Vec::new(),
            false => Some(seat).filter(is_due).map(|seat| seat.mark).into_iter().collect(),
        };
        due.into_iter().for_each(|mark| self.give_back(now, mark));
        if self.leases[&id].holding_seats().next().is_none()
            && let Some(lease) = self.close_lease(now, id)
        {
            self.effects.push(Effect::Event(Event::Ended(Box::new(lease))));
        }
    }

    pub(super) fn give_back(&mut self, now: Moment, mark: Mark) {
        let Some((id, index)) = self.seats.remove(&mark) else { return };
        let Some(lease) = self.leases.get_mut(&id) else { return };
        let (scope, seat) = (lease.scope, &mut lease.seats[index]);
        seat.life = Life::Freed;
        if let Some(scope) = self.scopes.get_mut(&scope) {
            scope.room.give_back(&self.node, &seat.placement);
        }
        self.requests.seats.change(lease.uid, -1);
        self.changes.insert(Change::Seat(mark));
        self.reschedule(now, scope);
    }

    pub(super) fn close_lease(&mut self, now: Moment, id: LeaseId) -> Option<super::Lease> {
        let lease = self.leases.remove(&id)?;
        self.scopes.get_mut(&lease.scope)?.leases.remove(&lease.ticket);
        self.tidy_scope(now, lease.scope);
        Some(lease)
    }

    pub(super) fn watch(&mut self, process: Process, dependent: Dependent) {
        let dependents = self.watched.entry(process).or_default();
        if dependents.is_empty() {
            self.effects.push(Effect::Watch(process));
        }
        dependents.insert(dependent);
    }

    pub(super) fn unwatch(&mut self, process: Process, dependent: &Dependent) {
        if let Some(dependents) = self.watched.get_mut(&process)
            && dependents.remove(dependent)
            && dependents.is_empty()
        {
            self.watched.remove(&process);
            self.effects.push(Effect::Unwatch(process));
        }
    }
}
