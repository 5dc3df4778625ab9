//! Asking the drivers, without ever depending on an answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    ids::Moment,
    inventory::GpuIndex,
    ledger::{
        context::Context,
        deadlines::Deadlines,
        effect::Effect,
        reading::{Reading, Sensor, Usage},
    },
    placement::GpuSet,
};

/// After this, a driver that has not answered counts as hung.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// After this, a grant takes another GPU if it can.
const GRACE: Duration = Duration::from_millis(200);

pub(in crate::ledger) struct Readings {
    sensors: BTreeMap<Sensor, State>,
    deadlines: Deadlines<Due>,
}

#[derive(Default)]
struct State {
    /// When the question that is still open was asked.
    asked: Option<Moment>,
    /// When the last answered question was asked, and answered.
    answered: Option<(Moment, Moment)>,
    /// Answers to questions from before this are too old for a grant.
    outdated_at: Moment,
    last: Option<Reading>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Poll,
    /// Something waits for a driver: look again.
    Recheck,
}

impl Readings {
    pub(super) fn new(sensors: &BTreeSet<Sensor>) -> Self {
        let sensors = sensors.iter().map(|&sensor| (sensor, State::default())).collect();
        Self { sensors, deadlines: Deadlines::default() }
    }

    pub(super) fn record(&mut self, now: Moment, sensor: Sensor, mut reading: Reading) {
        let Some(state) = self.sensors.get_mut(&sensor) else { return };
        state.answered = Some((state.asked.take().unwrap_or(now), now));
        if let (Reading::Usage(usage), Some(Reading::Usage(earlier))) = (&mut reading, &state.last) {
            // A process that has just gone is still the one that it was.
            for occupant in usage.occupants.iter_mut().filter(|occupant| occupant.identity.is_none()) {
                if let Some(known) = earlier.occupants.iter().find(|known| known.pid == occupant.pid) {
                    *occupant = known.clone();
                }
            }
        }
        state.last = Some(reading);
    }

    /// Whether the NICs and these GPUs have been read since about `since`. Asks about those that have not.
    pub fn refresh(&mut self, cx: &mut Context, since: Moment, gpus: GpuSet) -> bool {
        let is_wanted = |sensor: &Sensor| sensor.gpu().is_none_or(|gpu| gpus.contains(gpu));
        let stale = Vec::from_iter(self.stale(cx.now, since).map(|(sensor, _)| sensor).filter(is_wanted));
        for &sensor in &stale {
            let slow_at = self.ask(cx, sensor).map(|asked| asked + GRACE).filter(|&at| cx.now < at);
            slow_at.into_iter().for_each(|at| self.look_again_at(at));
        }
        stale.is_empty()
    }

    /// The GPUs that have not been read since about `since`.
    pub fn unread(&self, now: Moment, since: Moment) -> GpuSet {
        self.stale(now, since).filter_map(|(sensor, _)| sensor.gpu()).collect()
    }

    /// Those of them whose answer is late.
    pub fn slow(&self, now: Moment, since: Moment) -> GpuSet {
        let late =
            self.stale(now, since).filter(|(_, state)| state.asked.is_some_and(|at| now >= at + GRACE));
        late.filter_map(|(sensor, _)| sensor.gpu()).collect()
    }

    /// Nobody waits for a hung driver.
    fn stale(&self, now: Moment, since: Moment) -> impl Iterator<Item = (Sensor, &State)> {
        self.sensors.iter().map(|(&sensor, state)| (sensor, state)).filter(move |(sensor, state)| {
            // A burst of grants shares one answer.
            let keeps_for = Duration::from_millis(if *sensor == Sensor::Nics { 2000 } else { 100 });
            let is_old = |(asked, answered): (Moment, Moment)| {
                answered + keeps_for < since || asked < state.outdated_at
            };
            !state.is_hung(now) && state.answered.is_none_or(is_old)
        })
    }

    pub(super) fn outdate(&mut self, now: Moment, gpu: GpuIndex) {
        self.sensors.entry(Sensor::Gpu(gpu)).and_modify(|state| state.outdated_at = now);
    }

    /// Returns when the open question was asked.
    pub(super) fn ask(&mut self, cx: &mut Context, sensor: Sensor) -> Option<Moment> {
        let state = self.sensors.get_mut(&sensor)?;
        if state.asked.is_none() {
            cx.effects.push(Effect::Read(sensor));
        }
        let asked = *state.asked.get_or_insert(cx.now);
        if cx.now < asked + PATIENCE {
            self.look_again_at(asked + PATIENCE);
        }
        Some(asked)
    }

    pub(super) fn look_again_at(&mut self, at: Moment) {
        self.deadlines.set_unless_sooner(Due::Recheck, at);
    }

    /// Asks about every GPU when that is due, and sees that it is again within `interval`.
    pub(super) fn poll(&mut self, cx: &mut Context, interval: Option<Duration>) {
        if interval.is_none() {
            // The drivers may be let go before it is due, and the question would look hung.
            self.deadlines.clear(Due::Poll);
        }
        while let Some(due) = self.deadlines.pop_due(cx.now) {
            for gpu in Vec::from_iter(self.gpus().filter(|_| due == Due::Poll)) {
                self.ask(cx, Sensor::Gpu(gpu));
            }
        }
        if let Some(interval) = interval.filter(|_| self.gpus().next().is_some()) {
            self.deadlines.set_unless_sooner(Due::Poll, cx.now + interval);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.next()
    }

    pub(super) fn gpus(&self) -> impl Iterator<Item = GpuIndex> {
        self.sensors.keys().copied().filter_map(Sensor::gpu)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.sensors.values().any(|state| state.asked.is_some())
    }

    /// `None` unless the driver is answering.
    pub(super) fn usage(&self, now: Moment, gpu: GpuIndex) -> Option<&Usage> {
        match self.sensors.get(&Sensor::Gpu(gpu)).filter(|state| !state.is_hung(now))?.last.as_ref()? {
            Reading::Usage(usage) => Some(usage),
            _ => None,
        }
    }

    /// What is wrong, if the driver hangs or fails when it is asked about the GPU.
    pub(super) fn trouble(&self, now: Moment, gpu: GpuIndex) -> Option<&str> {
        match self.sensors.get(&Sensor::Gpu(gpu))? {
            state if state.is_hung(now) => Some("the driver does not answer"),
            State { last: Some(Reading::Failed(error)), .. } => Some(error),
            _ => None,
        }
    }

    /// When the driver answered a question from `since` or later. The outer `None`: it is not to be waited for.
    pub(super) fn answer_since(&self, now: Moment, gpu: GpuIndex, since: Moment) -> Option<Option<Moment>> {
        let state = self.sensors.get(&Sensor::Gpu(gpu)).filter(|state| !state.is_hung(now))?;
        Some(state.answered.filter(|(asked, _)| *asked >= since).map(|(_, answered)| answered))
    }
}

impl State {
    fn is_hung(&self, now: Moment) -> bool {
        self.asked.is_some_and(|asked| now >= asked + PATIENCE)
    }
}
