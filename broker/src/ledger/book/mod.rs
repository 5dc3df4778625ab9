//! The book of leases: each seat from its grant until its GPUs are handed on. [`Life`] names the stages.

mod leases;
mod strays;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

pub use leases::Leases;
pub use strays::Stray;
pub(super) use strays::lease_for;

use super::{
    context::{Context, Watches},
    deadlines::Deadlines,
    descent::{Asker, Search, Stay, Window},
    effect::{Change, Effect, Reply},
    input::{Actor, Signalled},
    lease::{Holder, Lease, Life, Origin, Seat, Termination},
    reading::{Reading, Sensor},
    refusal::Refusal,
    request::Member,
};
use crate::{
    ids::{CallId, LeaseId, Mark, MarkMaker, Moment, Process, RequestKey, ScopeId},
    placement::{Binding, Node, Placement},
};

/// How long a stream has to come back after a restart, if the broker cannot see its process.
const REATTACH_WITHIN: Duration = Duration::from_secs(30);
/// Each release adds its caller and that one's ancestors.
const MAX_SPARED: usize = 64;

pub(super) struct Book {
    leases: Leases,
    /// The seats that are held, by their request and by their stream.
    keys: BTreeMap<RequestKey, Mark>,
    streams: BTreeMap<CallId, Mark>,
    watches: Watches<Mark>,
    /// A time to live, or the time that a stream has to reattach.
    expiries: Deadlines<Mark>,
    settling: BTreeSet<Mark>,
    marks: MarkMaker,
}

impl Book {
    pub(super) fn new(node: &Node, marks: MarkMaker) -> Self {
        Self {
            leases: Leases::new(node),
            keys: BTreeMap::new(),
            streams: BTreeMap::new(),
            watches: Watches::default(),
            expiries: Deadlines::default(),
            settling: BTreeSet::new(),
            marks,
        }
    }

    pub(super) fn leases(&self) -> &Leases {
        &self.leases
    }

    pub(super) fn seat_of(&self, key: &RequestKey) -> Option<Mark> {
        self.keys.get(key).copied()
    }

    /// The seats that the process holds, or keeps alive.
    pub(super) fn kept_by(&self, process: Process) -> impl Iterator<Item = Mark> {
        self.watches.of(process).copied()
    }

    /// Whether some seat may be about to come free.
    pub(super) fn is_handing_over(&self) -> bool {
        self.leases.all().flat_map(|lease| &lease.seats).any(Seat::is_handing_over)
    }

    pub(super) fn settling(&self) -> impl Iterator<Item = &Seat> {
        self.settling.iter().filter_map(|&mark| Some(self.leases.seat(mark)?.1))
    }

    pub(super) fn note_reading(&mut self, cx: &mut Context, sensor: Sensor, reading: &Reading) {
        if let Some(gpu) = sensor.gpu() {
            let load = if let Reading::Usage(usage) = reading { usage.utilization_percent } else { None };
            self.leases.note_load(cx, gpu, load);
        }
    }

    pub(super) fn set_idle_end(&mut self, id: LeaseId, at: Option<Moment>) {
        self.leases.activity_mut(id).into_iter().for_each(|activity| activity.ends_at = at);
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.expiries.next().into_iter().chain(self.leases.signals.next()).min()
    }

    /// A seat outlasts the requests that wait inside it.
    pub(super) fn add_waiter(&mut self, cx: &Context, scope: ScopeId) {
        self.leases.add_waiter(&cx.node, scope);
    }

    pub(super) fn remove_waiter(&mut self, cx: &mut Context, scope: ScopeId) {
        self.leases.remove_waiter(cx, scope);
    }

    /// The scopes that have got something back since the last call.
    pub(super) fn take_freed(&mut self) -> BTreeSet<ScopeId> {
        self.leases.take_freed()
    }

    pub(super) fn new_seat(&mut self, cx: &Context, member: &Member, placement: Placement) -> Seat {
        let mark = loop {
            let gpus = placement.holdings.iter().map(|holding| holding.device.gpu);
            let mark = self.marks.next(member.scope, gpus, cx.node.inventory.gpus.len());
            if self.leases.seat(mark).is_none() {
                break mark;
            }
        };
        let holder = match member.holder {
            Holder::Clock { time_to_live, .. } => {
                Holder::Clock { time_to_live, expires: cx.now + time_to_live }
            }
            holder => holder,
        };
        let joined = member.scope.filter(|_| member.intent.joins).and_then(|mark| self.leases.seat(mark));
        let joined = joined.into_iter().flat_map(|(_, seat)| seat.gpus()).collect();
        Seat {
            mark,
            rank: member.rank(),
            placement,
            is_bound: member.ask.binding != Binding::None,
            origin: Origin { joined, ..member.origin.clone() },
            spared: Vec::new(),
            stay: member.origin.shell().and_then(|_| Some(Stay { from: cx.observer.newest()?, until: None })),
            windows: BTreeSet::new(),
            life: Life::Held(holder, member.key.clone()),
        }
    }

    /// Books a lease. Its seats must then be started, or it must be erased.
    pub(super) fn insert(&mut self, cx: &mut Context, lease: Lease) {
        cx.changes.extend(lease.seats.iter().map(|seat| Change::Seat(seat.mark)));
        self.leases.insert(&cx.node, lease);
    }

    /// Books a lease from before a restart.
    pub(super) fn resume(&mut self, cx: &mut Context, mut lease: Lease) {
        lease.scope = lease.scope.filter(|&parent| self.leases.seat(parent).is_some());
        let marks = Vec::from_iter(lease.seats.iter().map(|seat| seat.mark));
        self.insert(cx, lease);
        marks.into_iter().for_each(|mark| self.start(cx, mark, None));
    }

    pub(super) fn erase(&mut self, cx: &mut Context, id: LeaseId) {
        self.leases.erase(cx, id);
    }

    /// Arranges to notice when the seat's holder lets go, or looks for its processes if it has.
    /// `call` is the one that asked for it, if that is still open.
    pub(super) fn start(&mut self, cx: &mut Context, mark: Mark, call: Option<CallId>) {
        let streamer = self.leases.seat(mark).and_then(|(_, seat)| seat.streamer());
        let Some(Seat { life: Life::Held(holder, key), .. }) = self.leases.seat_mut(mark) else {
            return self.search(cx, mark);
        };
        self.keys.insert(key.clone(), mark);
        match holder {
            Holder::Process(process) => self.watches.add(cx, *process, mark),
            Holder::Clock { expires, .. } => self.expiries.set(mark, *expires),
            Holder::Stream(stream) => {
                if let Some(old) = mem::replace(stream, call).filter(|old| self.streams.remove(old).is_some())
                {
                    cx.reply(old, Refusal::Superseded);
                }
                self.streams.extend(call.map(|call| (call, mark)));
                // A stopped process cannot reattach, and a forked child keeps a dead one's socket open.
                streamer.into_iter().for_each(|process| self.watches.add(cx, process, mark));
                match call.is_some() || streamer.is_some() {
                    true => self.expiries.clear(mark),
                    false => self.expiries.set(mark, cx.now + REATTACH_WITHIN),
                }
            }
        }
    }

    /// Like [`Self::start`], for a retry. Another process may have taken the stream over.
    pub(super) fn repeat(&mut self, cx: &mut Context, mark: Mark, call: CallId, asker: &Option<Asker>) {
        let is_taken_over = |seat: &&mut Seat| {
            matches!(seat.life, Life::Held(Holder::Stream(_), _)) && seat.origin.asker != *asker
        };
        if let Some(seat) = self.leases.seat_mut(mark).filter(is_taken_over) {
            seat.streamer().into_iter().for_each(|process| self.watches.remove(cx, process, &mark));
            seat.origin.asker.clone_from(asker);
            cx.changes.insert(Change::Seat(mark));
        }
        self.start(cx, mark, Some(call));
    }

    pub(super) fn expire(&mut self, cx: &mut Context) {
        while let Some(mark) = self.expiries.pop_due(cx.now) {
            self.lose_holder(cx, mark, &[]);
        }
    }

    pub(super) fn call_ended(&mut self, cx: &mut Context, call: CallId) {
        if let Some(&mark) = self.streams.get(&call) {
            self.lose_holder(cx, mark, &[]);
        }
    }

    pub(super) fn process_ended(&mut self, cx: &mut Context, process: Process) {
        for mark in self.watches.ended(cx, process) {
            match self.leases.seat_mut(mark).map(|seat| &mut seat.life) {
                Some(Life::Descendants(others)) if others.len() > 1 => {
                    others.retain(|other| *other != process)
                }
                // What was stored names a process that is gone, which recovery handles.
                _ => self.search(cx, mark),
            }
        }
    }

    pub(super) fn searched(&mut self, cx: &mut Context, mark: Mark, found: Vec<Process>) {
        let Some((_, seat)) = self.leases.seat(mark).filter(|(_, seat)| seat.is_searching()) else { return };
        if found.is_empty() {
            // Only the driver can still keep its GPUs.
            let pids = seat.processes().iter().map(|process| process.pid).collect();
            self.set_life(cx, mark, Life::Settling { since: cx.now, pids });
            self.settling.insert(mark);
        } else if found.iter().any(|process| seat.spared.contains(process)) {
            // It gave the seat up while the search ran.
            self.search(cx, mark);
        } else {
            found.iter().for_each(|&process| self.watches.add(cx, process, mark));
            self.set_life(cx, mark, Life::Descendants(found));
        }
    }

    pub(super) fn note_windows(&mut self, cx: &mut Context, mark: Mark, windows: BTreeSet<Window>) {
        if let Some(seat) = self.leases.seat_mut(mark).filter(|seat| !windows.is_subset(&seat.windows)) {
            seat.windows.extend(windows);
            cx.changes.insert(Change::Seat(mark));
        }
    }

    /// The seat then lasts only while its processes run.
    pub(super) fn release(&mut self, cx: &mut Context, actor: &Actor, mark: Mark) {
        // A caller that is older than the lease has no ancestor inside it.
        let may_be_inside =
            self.leases.seat(mark).is_some_and(|(lease, _)| actor.started >= lease.granted_at);
        let spared =
            if may_be_inside { &actor.lineage[..] } else { actor.lineage.get(..1).unwrap_or_default() };
        self.lose_holder(cx, mark, spared);
    }

    pub(super) fn set_termination(&mut self, cx: &mut Context, id: LeaseId, termination: Termination) {
        self.leases.set_termination(cx, id, termination);
    }

    pub(super) fn pop_signal_due(&mut self, now: Moment) -> Option<LeaseId> {
        self.leases.signals.pop_due(now)
    }

    pub(super) fn signal_again_at(&mut self, id: LeaseId, at: Moment) {
        self.leases.signals.set(id, at);
    }

    /// From now on only the job's own processes keep the seat, and no interactive shell, engine or clock does.
    pub(super) fn signalled(&mut self, cx: &mut Context, mark: Mark, Signalled { job, shells }: Signalled) {
        let Some((_, seat)) = self.leases.seat(mark) else { return };
        let is_held_from_outside = seat.is_held_from_outside();
        let script = seat.origin.asker.as_ref().map(|asker| asker.process).filter(|it| job.contains(it));
        if let Some(script) = script.filter(|_| is_held_from_outside) {
            // It may have trapped the signal, and would go on to its next command.
            self.hold_by(cx, mark, script);
        } else if is_held_from_outside || shells.iter().any(|shell| seat.processes().contains(shell)) {
            self.lose_holder(cx, mark, &shells);
        }
    }

    /// From now on the process holds the seat, and is signalled as its job.
    pub(super) fn make_command(&mut self, cx: &mut Context, mark: Mark, process: Process) {
        self.leases.seat_mut(mark).into_iter().for_each(|seat| seat.origin.command = Some(process));
        self.hold_by(cx, mark, process);
    }

    fn hold_by(&mut self, cx: &mut Context, mark: Mark, process: Process) {
        let Some((_, Seat { life: Life::Held(_, key), .. })) = self.leases.seat(mark) else { return };
        self.set_life(cx, mark, Life::Held(Holder::Process(process), key.clone()));
        cx.changes.insert(Change::Seat(mark));
        self.start(cx, mark, None);
    }

    /// Restarts the lease's clock, and returns how long it now has.
    pub(super) fn renew(
        &mut self,
        cx: &mut Context,
        actor: &Actor,
        id: LeaseId,
        new: Option<Duration>,
    ) -> Result<Duration, Refusal> {
        let unknown = Refusal::UnknownLease(id.to_string());
        let lease = self.leases.get(id).ok_or(unknown.clone())?;
        if !actor.controls(lease.uid) {
            return Err(Refusal::NotYours(id));
        }
        let is_held = lease.seats.iter().any(|seat| matches!(seat.life, Life::Held(..)));
        let mut outcome = Err(if is_held { Refusal::NotRenewable(id) } else { unknown });
        for mark in Vec::from_iter(lease.holding_seats().map(|seat| seat.mark)) {
            if let Some(Life::Held(Holder::Clock { time_to_live, expires }, _)) =
                self.leases.seat_mut(mark).map(|seat| &mut seat.life)
            {
                *time_to_live = new.unwrap_or(*time_to_live);
                *expires = cx.now + *time_to_live;
                outcome = outcome.or(Ok(*time_to_live));
                self.expiries.set(mark, *expires);
                cx.changes.insert(Change::Seat(mark));
            }
        }
        outcome
    }

    pub(super) fn end(&mut self, cx: &mut Context, mark: Mark) {
        self.set_life(cx, mark, Life::Ended);
        self.leases.free_if_due(cx, mark);
    }

    /// A hook's seat is about to be given up by its rank, which is then judged like a shell. Returns the rank,
    /// unless the seat is no hook's.
    pub(super) fn note_rank(&mut self, mark: Mark, rank: Process) -> Option<Process> {
        let seat = self.leases.seat_mut(mark).filter(|seat| seat.origin.from_hook)?;
        seat.origin.asker = Some(Asker { process: rank, shell: None });
        seat.stay.get_or_insert(Stay { from: rank, until: None });
        Some(rank)
    }

    /// The holder let go, though it may still run. Processes in `spared` asked for that.
    pub(super) fn lose_holder(&mut self, cx: &mut Context, mark: Mark, spared: &[Process]) {
        let Some(seat) = self.leases.seat_mut(mark).filter(|seat| seat.is_live()) else { return };
        seat.spared.splice(..0, spared.iter().copied());
        seat.spared.truncate(MAX_SPARED);
        cx.changes.insert(Change::Seat(mark));
        if !seat.is_searching() {
            self.search(cx, mark);
        }
    }

    pub(super) fn search_for(&self, mark: Mark) -> Option<Search> {
        let (lease, seat) = self.leases.seat(mark)?;
        Some(Search {
            mark,
            uid: lease.uid,
            known: seat.processes().to_vec(),
            spared: seat.spared.clone(),
            asker: seat.origin.asker.clone(),
            stay: seat.stay,
            proof: seat.origin.proof,
            windows: seat.windows.clone(),
        })
    }

    /// Notes the moment, if the seat's shell was in it until now. What a script starts while it is being
    /// terminated is still the job's.
    fn end_stay(&mut self, cx: &mut Context, mark: Mark) {
        let Some((lease, seat)) = self.leases.seat(mark) else { return };
        let was_inside = matches!(seat.life, Life::Held(..))
            || seat.origin.shell().is_some_and(|shell| seat.processes().contains(&shell));
        if was_inside
            && lease.termination.is_none()
            && let Some(stay) = self.leases.seat_mut(mark).and_then(|seat| seat.stay.as_mut())
        {
            stay.until = cx.observer.newest();
            cx.changes.insert(Change::Seat(mark));
        }
    }

    fn search(&mut self, cx: &mut Context, mark: Mark) {
        self.end_stay(cx, mark);
        let Some(search) = self.search_for(mark) else { return };
        self.set_life(cx, mark, Life::Searching(search.known.clone()));
        cx.effects.push(Effect::Search(search));
    }

    /// Moves a seat on, and drops whatever its last stage had set up.
    fn set_life(&mut self, cx: &mut Context, mark: Mark, life: Life) {
        let Some(seat) = self.leases.seat_mut(mark) else { return };
        seat.streamer().into_iter().for_each(|process| self.watches.remove(cx, process, &mark));
        match mem::replace(&mut seat.life, life) {
            Life::Held(holder, key) => {
                self.keys.remove(&key);
                self.expiries.clear(mark);
                match holder {
                    Holder::Process(process) => self.watches.remove(cx, process, &mark),
                    Holder::Stream(Some(call)) => {
                        self.streams.remove(&call);
                        cx.reply(call, Reply::Released(Vec::new()));
                    }
                    Holder::Stream(None) | Holder::Clock { .. } => {}
                }
            }
            Life::Descendants(processes) => {
                processes.into_iter().for_each(|process| self.watches.remove(cx, process, &mark));
            }
            Life::Settling { .. } => _ = self.settling.remove(&mark),
            Life::Searching(_) | Life::Ended | Life::Freed => {}
        }
    }
}
