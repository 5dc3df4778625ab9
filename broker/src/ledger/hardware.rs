//! GPUs that are not to be handed out: drained by hand or by a fault, or used by an intruder.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Change, Effect, Event, Lease, LeaseId, Ledger, Moment, Occupant, ScopeId, Seat, Sensor, Usage,
    lifetime::Dependent,
};
use crate::{inventory::GpuIndex, placement::Share, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub reason: String,
    /// A fault also stops leases from being served inside a seat, and is forgotten at a reboot.
    pub is_fault: bool,
}

/// A process that computes on a GPU without a lease for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intruder {
    pub pid: u32,
    pub name: String,
    /// Its lease on other GPUs, if it has one.
    pub lease: Option<LeaseId>,
}

pub struct GpuCondition<'a> {
    pub taken: Share,
    pub leases: Vec<LeaseId>,
    pub drain: Option<&'a Drain>,
    pub intruders: &'a [Intruder],
    /// `None` unless the driver is answering.
    pub usage: Option<&'a Usage>,
}

#[derive(Default)]
pub(super) struct Hardware {
    pub drains: BTreeMap<GpuIndex, Drain>,
    pub withheld: BTreeMap<GpuIndex, Vec<Intruder>>,
}

impl Hardware {
    /// A running job keeps a GPU that was drained by hand, so it may still divide it.
    pub(super) fn drained(&self, scope: ScopeId) -> BTreeSet<GpuIndex> {
        self.drains
            .iter()
            .filter(|(_, drain)| scope.is_none() || drain.is_fault)
            .map(|(gpu, _)| *gpu)
            .collect()
    }

    pub(super) fn out_of_service(&self, scope: ScopeId) -> BTreeSet<GpuIndex> {
        let mut gpus = self.drained(scope);
        gpus.extend(self.withheld.keys().filter(|_| scope.is_none()));
        gpus
    }

    pub(super) fn describe_absence(&self, gpu: GpuIndex) -> String {
        match (self.drains.get(&gpu), self.withheld.get(&gpu).and_then(|intruders| intruders.first())) {
            (Some(drain), _) => format!("drained ({})", text::plain(&drain.reason)),
            (None, Some(intruder)) => format!("in use by {}", intruder.describe()),
            (None, None) => "in service".to_owned(),
        }
    }
}

impl Intruder {
    pub fn describe(&self) -> String {
        let (name, pid) = (text::plain(&self.name), self.pid);
        match self.lease {
            Some(lease) => format!("{name} (pid {pid}), whose lease {lease} is for other GPUs"),
            None => format!("{name} (pid {pid}), which has no lease"),
        }
    }
}

impl Ledger {
    /// Drains the GPUs, or with `None` puts them back in service.
    pub fn set_drain(&mut self, now: Moment, gpus: &BTreeSet<GpuIndex>, drain: Option<Drain>) {
        for &gpu in gpus {
            let before = match drain.clone() {
                Some(drain) => self.hardware.drains.insert(gpu, drain),
                None => self.hardware.drains.remove(&gpu),
            };
            if before != drain {
                self.effects.push(Effect::Event(Event::GpuChanged(gpu)));
            }
        }
        self.changes.insert(Change::Drains);
        self.reconsider_demands(now);
    }

    /// Drains a faulty GPU. The first reason, or an admin's, is kept.
    pub fn fault(&mut self, now: Moment, gpu: GpuIndex, reason: String) {
        if !self.hardware.drains.contains_key(&gpu) {
            self.set_drain(now, &BTreeSet::from([gpu]), Some(Drain { reason, is_fault: true }));
        }
    }

    pub fn drains(&self) -> &BTreeMap<GpuIndex, Drain> {
        &self.hardware.drains
    }

    pub fn condition(&self, now: Moment, gpu: GpuIndex) -> GpuCondition<'_> {
        let scope = &self.scopes[&None];
        let gauge = self.gauges.get(&Sensor::Gpu(gpu)).filter(|gauge| !gauge.is_hung(now));
        GpuCondition {
            taken: scope.room.taken.mean(&self.node, gpu.into()).min(Share::WHOLE),
            leases: self.leases_in(scope).filter(|lease| lease.holds(gpu)).map(|lease| lease.id).collect(),
            drain: self.hardware.drains.get(&gpu),
            intruders: self.hardware.withheld.get(&gpu).map_or(&[], Vec::as_slice),
            usage: gauge.and_then(|gauge| gauge.usage.as_ref()),
        }
    }

    /// Checks what the drivers last showed against the leases as they are now.
    pub(super) fn review_intruders(&mut self, now: Moment) {
        let mut withheld: BTreeMap<GpuIndex, Vec<Intruder>> = BTreeMap::new();
        for (sensor, gauge) in &self.gauges {
            let (Sensor::Gpu(gpu), Some(usage)) = (*sensor, &gauge.usage) else { continue };
            if gauge.is_hung(now) {
                // Its last answer may show a seat that has been handed on since.
                withheld.extend(self.hardware.withheld.get(&gpu).map(|known| (gpu, known.clone())));
                continue;
            }
            for intruder in usage.occupants.iter().filter_map(|occupant| self.as_intruder(gpu, occupant)) {
                withheld.entry(gpu).or_default().push(intruder);
            }
        }
        let before = std::mem::replace(&mut self.hardware.withheld, withheld);
        let after = &self.hardware.withheld;
        let changed: BTreeSet<GpuIndex> = before
            .keys()
            .chain(after.keys())
            .copied()
            .filter(|gpu| before.get(gpu) != after.get(gpu))
            .collect();
        for gpu in changed {
            self.effects.push(Effect::Event(Event::GpuChanged(gpu)));
            self.reschedule(now, None);
        }
        self.plan_patrol(now);
    }

    fn as_intruder(&self, gpu: GpuIndex, occupant: &Occupant) -> Option<Intruder> {
        let covers = |(lease, seat): (&Lease, &Seat)| match lease.freed_together {
            true => lease.holds(gpu),
            false => seat.gpus().any(|held| held == gpu),
        };
        // Inside a container, older drivers report the host's pids, which name nothing here.
        let is_leased = self.scopes[&None].room.taken.mean(&self.node, gpu.into()) > Share::NONE;
        if self.seats_of(occupant).any(covers) || (occupant.identity.is_none() && is_leased) {
            return None;
        }
        let lease = self.seats_of(occupant).next().map(|(lease, _)| lease.id);
        Some(Intruder { pid: occupant.pid, name: occupant.name.clone(), lease })
    }

    /// The seats that a process holds, or carries the mark of.
    pub(super) fn seats_of<'a>(
        &'a self,
        occupant: &'a Occupant,
    ) -> impl Iterator<Item = (&'a Lease, &'a Seat)> {
        let dependents =
            occupant.identity.and_then(|(process, _)| self.watched.get(&process)).into_iter().flatten();
        let held = dependents.filter_map(|dependent| match dependent {
            Dependent::Seat(mark) => Some(mark),
            Dependent::Request(_) => None,
        });
        let uid = occupant.identity.map(|(_, uid)| uid);
        let seats = occupant.marks.iter().chain(held).filter_map(|&mark| self.seat(mark));
        seats.filter(move |(lease, _)| Some(lease.uid) == uid)
    }
}
