//! Asking the drivers what is really on the GPUs, without ever depending on an answer.

use std::{sync::Arc, time::Duration};

use super::{Effect, Ledger, Life, Mark, Moment, Process, Seat, Uid, timers::Timer};
use crate::inventory::GpuIndex;

/// After this, a driver that has not answered is no longer waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often GPUs are looked at while there are leases, and while a waiter needs a withheld one.
const PATROL_EVERY: Duration = Duration::from_secs(5);
const PATROL_EAGERLY_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensor {
    Gpu(GpuIndex),
    /// The link state of all NICs.
    Nics,
}

#[derive(Clone, Debug)]
pub enum Finding {
    Usage(Usage),
    Lost,
    /// The driver returned an error that says nothing about the GPU.
    Nothing,
    /// Each NIC's active ports.
    Ports(Vec<Vec<u8>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub occupants: Vec<Occupant>,
    pub memory_bytes: Option<u64>,
    pub utilization_percent: Option<u32>,
}

/// A process that computes on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub pid: u32,
    pub name: String,
    /// `None` when `/proc` does not show it: it is gone, or in another pid namespace.
    pub identity: Option<(Process, Uid)>,
    pub marks: Vec<Mark>,
}

#[derive(Default)]
pub(super) struct Gauge {
    /// When the question that is still open was asked.
    asked: Option<Moment>,
    /// When the last answered question was asked, and answered.
    answered: Option<(Moment, Moment)>,
    /// `None` while the driver has nothing to say.
    pub usage: Option<Usage>,
}

impl Sensor {
    /// How old an answer may be for a grant. A burst of grants then shares one.
    fn shelf_life(self) -> Duration {
        match self {
            Self::Gpu(_) => Duration::from_millis(100),
            Self::Nics => Duration::from_secs(2),
        }
    }
}

impl Gauge {
    pub(super) fn is_hung(&self, now: Moment) -> bool {
        self.asked.is_some_and(|asked| now >= asked + PATIENCE)
    }
}

impl Ledger {
    /// The answer to [`Effect::Survey`].
    pub fn survey_finished(&mut self, now: Moment, sensor: Sensor, finding: Finding) {
        let Some(gauge) = self.gauges.get_mut(&sensor) else { return };
        gauge.answered = Some((gauge.asked.take().unwrap_or(now), now));
        let earlier = gauge.usage.take().unwrap_or_default().occupants;
        match (finding, sensor) {
            (Finding::Usage(mut usage), _) => {
                // A process that has just gone is still the one that it was.
                for occupant in usage.occupants.iter_mut().filter(|occupant| occupant.identity.is_none()) {
                    if let Some(known) = earlier.iter().find(|known| known.pid == occupant.pid) {
                        *occupant = known.clone();
                    }
                }
                gauge.usage = Some(usage);
            }
            (Finding::Lost, Sensor::Gpu(gpu)) => self.fault(now, gpu, "the driver lost it".to_owned()),
            (Finding::Ports(ports), _)
                if !self.node.inventory.nics.iter().map(|nic| &nic.active_ports).eq(&ports) =>
            {
                for (nic, ports) in Arc::make_mut(&mut self.node).inventory.nics.iter_mut().zip(ports) {
                    nic.active_ports = ports;
                }
                self.reconsider_demands(now);
            }
            _ => {}
        }
    }

    /// Whether every driver has answered since about `since`, or is hung. Asks those that have not.
    pub fn survey_is_fresh(&mut self, now: Moment, since: Moment) -> bool {
        let is_stale = |(sensor, gauge): &(&Sensor, &Gauge)| {
            !gauge.is_hung(now) && gauge.answered.is_none_or(|(_, at)| at + sensor.shelf_life() < since)
        };
        let stale: Vec<Sensor> = self.gauges.iter().filter(is_stale).map(|(sensor, _)| *sensor).collect();
        stale.iter().for_each(|&sensor| self.ask(now, sensor));
        stale.is_empty()
    }

    fn ask(&mut self, now: Moment, sensor: Sensor) {
        let Some(gauge) = self.gauges.get_mut(&sensor) else { return };
        if gauge.asked.is_none() {
            self.effects.push(Effect::Survey(sensor));
        }
        let give_up = *gauge.asked.get_or_insert(now) + PATIENCE;
        if give_up > now {
            self.timers.set_unless_sooner(Timer::Recheck, give_up);
        }
    }

    /// Ends the settling seats whose processes the driver no longer shows.
    pub(super) fn settle(&mut self, now: Moment) {
        for mark in Vec::from_iter(self.settling.iter().copied()) {
            let Some((_, seat)) = self.seat(mark) else { continue };
            let unsettled: Vec<_> =
                seat.gpus().filter_map(|gpu| Some((gpu, self.next_look(now, seat, gpu)?))).collect();
            if unsettled.is_empty() {
                self.end_seat(now, mark);
            }
            for (gpu, at) in unsettled {
                match at <= now {
                    true => self.ask(now, Sensor::Gpu(gpu)),
                    false => self.timers.set_unless_sooner(Timer::Recheck, at),
                }
            }
        }
    }

    /// When to ask about one of a settling seat's GPUs. `None` once there is no need.
    fn next_look(&self, now: Moment, seat: &Seat, gpu: GpuIndex) -> Option<Moment> {
        let Life::Settling { since, pids } = &seat.life else { return None };
        let gauge = self.gauges.get(&Sensor::Gpu(gpu)).filter(|gauge| !gauge.is_hung(now))?;
        let Some((_, answered)) = gauge.answered.filter(|(asked, _)| asked >= since) else {
            return Some(now);
        };
        let is_the_seats = |occupant: &Occupant| {
            // An engine's process may hold another share of the same GPU.
            let holds_more = self
                .seats_of(occupant)
                .any(|(_, other)| other.is_live() && other.gpus().any(|held| held == gpu));
            (pids.contains(&occupant.pid) || occupant.marks.contains(&seat.mark)) && !holds_more
        };
        let pause = (answered.since(*since) / 4).clamp(Duration::from_millis(5), PATIENCE);
        gauge.usage.as_ref()?.occupants.iter().any(is_the_seats).then_some(answered + pause)
    }

    pub(super) fn patrol(&mut self, now: Moment) {
        let gpus: Vec<Sensor> =
            self.gauges.keys().copied().filter(|sensor| *sensor != Sensor::Nics).collect();
        gpus.into_iter().for_each(|sensor| self.ask(now, sensor));
        self.plan_patrol(now);
    }

    /// An idle broker asks nothing, so it costs the node nothing.
    pub(super) fn plan_patrol(&mut self, now: Moment) {
        let someone_waits = !self.scopes[&None].queue.is_empty();
        if someone_waits && !self.hardware.withheld.is_empty() {
            self.timers.set_unless_sooner(Timer::Patrol, now + PATROL_EAGERLY_EVERY);
        } else if !self.leases.is_empty() && !self.gauges.is_empty() {
            self.timers.set_unless_sooner(Timer::Patrol, now + PATROL_EVERY);
        }
    }
}
