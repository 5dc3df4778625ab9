//! When waiters should start. It is for people, and no decision depends on it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    decision::Reason,
    pool::{OneNode, Pool},
    snapshot::{Snapshot, Waiting},
};
use crate::{
    ids::{LeaseId, Moment},
    placement::Share,
};

/// Each step has a whole supply, and an allocation may have thousands of running jobs.
const MOST_STEPS: usize = 128;

/// It is shown the waiters in the order of their turns.
pub struct Forecast<'s, P: Pool = OneNode<'s>> {
    snapshot: &'s Snapshot<'s, P>,
    /// What is free from each time on, if running jobs end as expected and nothing starts.
    steps: Vec<(f64, P::Supply)>,
    /// The GPU-seconds of the waiters so far, by the GPUs that they may use.
    ahead: BTreeMap<P::Gpus, f64>,
    /// For some GPUs: at each step, how many are free, and their free GPU-seconds until then.
    offers: BTreeMap<P::Gpus, Vec<(f64, f64, f64)>>,
    /// The start, run time and size of each waiter that GPUs are kept for, where that is known.
    kept_for: BTreeMap<LeaseId, (f64, f64, Share)>,
}

impl<'s, P: Pool> Forecast<'s, P> {
    pub fn new(snapshot: &'s Snapshot<'s, P>) -> Self {
        let mut ends = Vec::from_iter(snapshot.returning().filter_map(|running| {
            let age = snapshot.seconds_since(running.started);
            let at_most = Some(snapshot.history.remaining(&running.profile, age))
                .filter(|seconds| seconds.is_finite())?;
            Some((
                (snapshot.history.predict(&running.profile).typical - age).max(age / 2.0).min(at_most),
                running.holding,
            ))
        }));
        ends.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut free, mut steps) = (snapshot.free.clone(), vec![(0.0, snapshot.free.clone())]);
        for step in ends.chunks(ends.len().div_ceil(MOST_STEPS).max(1)) {
            step.iter().for_each(|&(_, holding)| snapshot.pool.add(&mut free, holding));
            steps.push((step[step.len() - 1].0, free.clone()));
        }
        Self { snapshot, steps, ahead: BTreeMap::new(), offers: BTreeMap::new(), kept_for: BTreeMap::new() }
    }

    /// Counts so many like this one as ahead of those that are yet to be shown.
    pub fn pass(&mut self, waiter: &Waiting<'_, P::Demand>, count: u32) {
        if !waiter.is_held {
            *self.ahead.entry(P::gpus(waiter.demand)).or_default() += self.work_of(waiter) * f64::from(count);
        }
    }

    /// Notes, before it is passed, a waiter that others may wait behind.
    pub fn keep_for(&mut self, waiter: &Waiting<'_, P::Demand>) {
        let run = self.snapshot.history.predict(&waiter.profile).typical;
        let known = self.seconds_until(waiter).map(|start| (waiter.id, (start, run, P::size(waiter.demand))));
        self.kept_for.extend(known);
    }

    /// For a waiter that is behind all that were passed. `None` if it needs
    /// a GPU of a job that may never end, or if nothing is known of run times.
    pub fn start_of(&mut self, waiter: &Waiting<'_, P::Demand>, reason: Option<Reason>) -> Option<Moment> {
        let mut seconds = self.seconds_until(waiter).filter(|_| !waiter.is_held)?;
        if let Some(Reason::KeptFor(other)) = reason {
            let &(start, run, size) = self.kept_for.get(&other)?;
            let fits_beside = size + P::size(waiter.demand) <= P::total(&self.snapshot.in_service);
            seconds = seconds.max(if fits_beside { start } else { start + run });
        }
        Some(self.snapshot.now + Duration::try_from_secs_f64(seconds).ok().filter(|wait| !wait.is_zero())?)
    }

    fn seconds_until(&mut self, waiter: &Waiting<'_, P::Demand>) -> Option<f64> {
        let (snapshot, gpus) = (self.snapshot, P::gpus(waiter.demand));
        let (has_room, _) =
            self.steps.get(self.steps.partition_point(|(_, free)| !snapshot.fits(waiter.demand, free)))?;
        let ahead: f64 = self.ahead.iter().map(|(&theirs, work)| work * P::part_among(theirs, gpus)).sum();
        let offers = self.offers.entry(gpus).or_insert_with(|| {
            let mut last = (0.0, 0.0, 0.0);
            Vec::from_iter(self.steps.iter().map(|(at, free)| {
                last = (*at, P::among(free, gpus).as_f64(), last.2 + last.1 * (at - last.0));
                last
            }))
        });
        let (at, free, offered) = offers[offers.partition_point(|&(.., offered)| offered <= ahead) - 1];
        Some(has_room.max(at + (ahead - offered) / free.max(f64::MIN_POSITIVE)))
    }

    fn work_of(&self, waiter: &Waiting<'_, P::Demand>) -> f64 {
        self.snapshot.history.predict(&waiter.profile).typical * P::size(waiter.demand).as_f64()
    }
}
