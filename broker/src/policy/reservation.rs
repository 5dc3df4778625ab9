//! GPUs that are kept for a waiter, and who may use them meanwhile.

use super::{
    history::Prediction,
    pool::Pool,
    snapshot::{Snapshot, Waiting},
};

/// A job may fill a gap that it typically overruns by up to this factor, unless more than a guess is owed.
const TOLERANCE: f64 = 2.0;

pub(super) struct Reservation<'a, P: Pool> {
    pub waiter: &'a Waiting<'a, P::Demand>,
    is_overdue: bool,
    is_under_share: bool,
    /// The seconds until it fits at the latest.
    gap: f64,
    /// What is free by then.
    then_free: P::Supply,
    /// What is free now, and it will not need.
    pub spare: P::Supply,
    /// The rest of what is free now.
    pub kept: Vec<P::Holding>,
}

impl<'a, P: Pool> Reservation<'a, P> {
    /// `ends` has when each holding comes free, and the waiter must fit once all have.
    pub(super) fn new(
        snapshot: &Snapshot<'_, P>,
        waiter: &'a Waiting<'a, P::Demand>,
        (is_overdue, is_under_share): (bool, bool),
        free: &P::Supply,
        ends: &mut [(f64, P::Holding)],
    ) -> Self {
        ends.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut then_free, mut gap) = (free.clone(), 0.0);
        for together in ends.chunk_by(|a, b| a.0 == b.0) {
            together.iter().for_each(|&(_, holding)| snapshot.pool.add(&mut then_free, holding));
            gap = together[0].0;
            if snapshot.fits(waiter.demand, &then_free) {
                break;
            }
        }
        let mut reservation = Self {
            waiter,
            is_overdue,
            is_under_share,
            gap,
            then_free,
            spare: free.clone(),
            kept: Vec::new(),
        };
        reservation.find_spare(snapshot, free);
        reservation
    }

    /// Whether a job may take even the GPUs that are kept.
    pub(super) fn is_in_time(
        &self,
        job: &Waiting<'_, P::Demand>,
        prediction: Prediction,
        is_under_share: bool,
    ) -> bool {
        let owes_a_turn = self.is_under_share && !is_under_share && job.ticket < self.waiter.ticket;
        let is_only_a_limit = job.profile.limit.is_some() && prediction.typical == prediction.worst;
        match self.is_overdue || owes_a_turn || is_only_a_limit {
            true => self.surely_ends(prediction),
            false => prediction.typical <= TOLERANCE * self.gap,
        }
    }

    /// Whether they are of one batch: the same work at any size, which came within the waiter's expected run
    /// time. Such jobs are too few to starve it, and GPUs that idled for it would only put off the batch's end.
    pub(super) fn came_with(&self, snapshot: &Snapshot<'_, P>, job: &Waiting<'_, P::Demand>) -> bool {
        let apart = job.since.0.abs_diff(self.waiter.since.0).as_secs_f64();
        (job.profile.batch, job.priority) == (self.waiter.profile.batch, self.waiter.priority)
            && apart <= snapshot.history.predict(&self.waiter.profile).typical
    }

    pub(super) fn surely_ends(&self, prediction: Prediction) -> bool {
        prediction.worst <= self.gap
    }

    /// What would be free by then beside these, if the waiter could still start.
    pub(super) fn beside(&self, snapshot: &Snapshot<'_, P>, holdings: &[P::Holding]) -> Option<P::Supply> {
        let mut then_free = self.then_free.clone();
        holdings.iter().for_each(|&holding| snapshot.pool.subtract(&mut then_free, holding));
        snapshot.fits(self.waiter.demand, &then_free).then_some(then_free)
    }

    /// Whether it could start on time beside some placement of that job, as far as their sizes say.
    pub(super) fn has_room_for(&self, job: &Waiting<'_, P::Demand>) -> bool {
        P::size(job.demand) + P::size(self.waiter.demand) <= P::total(&self.then_free)
    }

    /// `free` is what is left after that start.
    pub(super) fn note_start(
        &mut self,
        snapshot: &Snapshot<'_, P>,
        prediction: Prediction,
        holdings: &[P::Holding],
        free: &P::Supply,
    ) {
        if let Some(then_free) = self.beside(snapshot, holdings).filter(|_| !self.surely_ends(prediction)) {
            self.then_free = then_free;
        }
        self.find_spare(snapshot, free);
    }

    fn find_spare(&mut self, snapshot: &Snapshot<'_, P>, free: &P::Supply) {
        let (pool, mut left) = (&snapshot.pool, self.then_free.clone());
        (self.spare, self.kept) = (free.clone(), Vec::new());
        for of_one_gpu in pool.by_gpu(free, P::gpus(self.waiter.demand)) {
            let holdings = of_one_gpu.as_ref();
            holdings.iter().for_each(|&holding| pool.subtract(&mut left, holding));
            if !snapshot.fits(self.waiter.demand, &left) {
                holdings.iter().for_each(|&holding| pool.add(&mut left, holding));
                holdings.iter().for_each(|&holding| pool.subtract(&mut self.spare, holding));
                self.kept.extend(holdings);
            }
        }
    }
}
