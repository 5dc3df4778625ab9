//! Carrying on after a restart, from what was stored and from what still runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Change, Drain, Holder, Lease, Ledger, Life, Mark, Moment, Origin, Process, Request, RequestKey, Seat,
    Ticket, Uid, timers::Timer,
};
use crate::{
    inventory::GpuIndex,
    placement::{Holding, Placement, Share},
};

/// The queue stands still until the stored waiters are back, or none has come for this long.
const HOLD_QUEUE_FOR: Duration = Duration::from_secs(2);
/// A waiter that comes later than that, such as a stopped one, still gets its old ticket.
const KEEP_PLACES_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default)]
pub struct Recovered {
    /// Each seat is `Held`, or `Searching` if its holder had let go.
    pub leases: Vec<Lease>,
    pub places: Vec<Place>,
    pub drains: BTreeMap<GpuIndex, Drain>,
    /// Marked processes, looked for when the store may have lost something.
    pub strays: Vec<Stray>,
}

/// A waiter's place in the queue. Its client sends the request itself again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub ticket: Ticket,
    pub since: Moment,
    pub keys: Vec<RequestKey>,
    pub caller: Option<Process>,
}

#[derive(Clone, Debug)]
pub struct Stray {
    pub mark: Mark,
    pub process: Process,
    pub uid: Uid,
    pub name: String,
}

#[derive(Default)]
pub(super) struct Absent {
    places: BTreeMap<Ticket, Place>,
    tickets: BTreeMap<RequestKey, Ticket>,
    is_awaited: bool,
    /// Every ticket below this one is from before the restart.
    first_new: Option<Ticket>,
}

impl Absent {
    pub(super) fn holds_up_the_queue(&self) -> bool {
        self.is_awaited && !self.places.is_empty()
    }

    pub(super) fn was_stored(&self, ticket: Ticket) -> bool {
        Some(ticket) < self.first_new
    }
}

impl Ledger {
    /// Call it once, before any request.
    pub fn recover(&mut self, now: Moment, mut recovered: Recovered) {
        let tickets = recovered
            .leases
            .iter()
            .map(|lease| lease.ticket)
            .chain(recovered.places.iter().map(|place| place.ticket));
        self.next_ticket = Ticket(tickets.max().map_or(1, |ticket| ticket.0 + 1));
        self.hardware.drains = recovered.drains;

        // A parent's ticket is older than its children's.
        recovered.leases.sort_by_key(|lease| lease.ticket);
        for mut lease in recovered.leases {
            lease.scope = lease.scope.filter(|parent| self.seats.contains_key(parent));
            self.resume(now, lease);
        }
        let mut strays: BTreeMap<Mark, Vec<Stray>> = BTreeMap::new();
        for stray in recovered.strays.into_iter().filter(|stray| !self.seats.contains_key(&stray.mark)) {
            strays.entry(stray.mark).or_default().push(stray);
        }
        // Marks sort by depth, so parents come first.
        strays.into_values().for_each(|strays| self.adopt(now, &strays));

        for place in recovered.places {
            self.absent.tickets.extend(place.keys.iter().map(|key| (key.clone(), place.ticket)));
            self.absent.places.insert(place.ticket, place);
        }
        self.absent.first_new = Some(self.next_ticket);
        if !self.absent.places.is_empty() {
            self.absent.is_awaited = true;
            self.timers.set(Timer::Absentees, now + HOLD_QUEUE_FOR);
        }
    }

    fn resume(&mut self, now: Moment, mut lease: Lease) {
        for seat in &mut lease.seats {
            if let Life::Held(Holder::Stream(call), _) = &mut seat.life {
                *call = None;
            }
        }
        let seats: Vec<(Mark, bool)> =
            lease.seats.iter().map(|seat| (seat.mark, matches!(seat.life, Life::Held(..)))).collect();
        self.open_scope(lease.scope);
        self.enter(now, lease);
        for (mark, is_held) in seats {
            match is_held {
                true => self.start_holding(now, mark),
                false => self.search(mark),
            }
        }
    }

    /// Gives processes whose seat was lost a lease on the whole of each GPU that their mark names.
    fn adopt(&mut self, now: Moment, strays: &[Stray]) {
        let Stray { mark, uid, ref name, .. } = strays[0];
        let gpus = mark.gpus(self.node.inventory.gpus.len());
        let encloses = |parent: &&Mark| {
            let is_around =
                |(lease, seat): (&Lease, &Seat)| lease.uid == uid && gpus.is_subset(&seat.gpus().collect());
            parent.depth() < mark.depth() && self.seat(**parent).is_some_and(is_around)
        };
        let scope = self.seats.keys().rev().find(encloses).copied();
        let holdings: Vec<Holding> =
            gpus.into_iter().map(|gpu| Holding { device: gpu.into(), share: Share::WHOLE }).collect();
        if holdings.is_empty() {
            return;
        }
        let seat = Seat {
            mark,
            rank: 0,
            placement: Placement { holdings, ..Placement::default() },
            is_bound: false,
            origin: Origin::default(),
            spared: Vec::new(),
            life: Life::Searching(strays.iter().map(|stray| stray.process).collect()),
        };
        let lease = Lease {
            id: self.new_lease_id(),
            uid,
            name: format!("{name} (recovered)"),
            launcher: String::new(),
            scope,
            ticket: self.take_ticket(),
            is_unordered: false,
            freed_together: false,
            requested_at: now,
            granted_at: now,
            seats: vec![seat],
        };
        self.changes.insert(Change::Seat(mark));
        self.resume(now, lease);
    }

    /// The ticket and time that these requests had before the restart, if they were waiting.
    pub(super) fn welcome_back(&mut self, now: Moment, members: &[Request]) -> Option<(Ticket, Moment)> {
        let ticket = members.iter().find_map(|member| self.absent.tickets.get(&member.key))?;
        let place = self.absent.places.remove(ticket)?;
        for key in &place.keys {
            self.absent.tickets.remove(key);
        }
        self.changes.insert(Change::Place(place.ticket));
        if self.absent.is_awaited {
            self.timers.set(Timer::Absentees, now + HOLD_QUEUE_FOR);
        }
        Some((place.ticket, place.since))
    }

    pub(super) fn stop_waiting_for_absentees(&mut self, now: Moment) {
        if std::mem::take(&mut self.absent.is_awaited) && !self.absent.places.is_empty() {
            self.timers.set(Timer::Absentees, now + KEEP_PLACES_FOR);
        } else {
            self.changes.extend(std::mem::take(&mut self.absent.places).into_keys().map(Change::Place));
            self.absent.tickets.clear();
        }
    }

    /// What to store for [`Change::Place`].
    pub fn place(&self, ticket: Ticket) -> Option<Place> {
        let queued = self.scopes.values().find_map(|scope| scope.queue.get(ticket)).map(|waiter| Place {
            ticket,
            since: waiter.since,
            keys: waiter.members.iter().map(|member| member.key.clone()).collect(),
            caller: waiter.leader().caller,
        });
        queued.or_else(|| self.absent.places.get(&ticket).cloned())
    }

    /// Every record, for a store that starts empty.
    pub fn all_records(&self) -> BTreeSet<Change> {
        let queued = self
            .scopes
            .values()
            .flat_map(|scope| scope.queue.iter())
            .filter(|(_, waiter)| waiter.told.is_some());
        let tickets = queued.map(|(_, waiter)| waiter.ticket).chain(self.absent.places.keys().copied());
        let seats = self.seats.keys().copied().map(Change::Seat);
        seats.chain(tickets.map(Change::Place)).chain([Change::Drains]).collect()
    }
}
