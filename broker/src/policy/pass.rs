//! One look at the waiters, each in its turn. `docs/reference/queue.md` gives the rule in words.

use std::{collections::BTreeMap, time::Duration};

use super::{
    decision::{Decision, Outcome, Reason},
    history::Prediction,
    order,
    patience::{LAST_RESORT, OldJobs, Patience},
    pool::Pool,
    reservation::Reservation,
    snapshot::{Mode, Snapshot, Waiting},
    users::Users,
};
use crate::{
    ids::{LeaseId, Uid},
    placement::Share,
};

/// A reservation may do with other GPUs than those kept for it. Trying that costs a placement each.
const SWAPS_TRIED: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

struct Pass<'s, 'a, P: Pool> {
    snapshot: &'s Snapshot<'a, P>,
    users: Users,
    patience: Patience<'s, 'a, P>,
    old_jobs: Option<OldJobs<'s, 'a, P>>,
    free: P::Supply,
    /// `free`, without the GPUs that are closed to all but one waiter.
    open: P::Supply,
    closed: Vec<(LeaseId, P::Gpus)>,
    /// Users whose later requests must not use up their limit.
    closed_users: BTreeMap<Uid, LeaseId>,
    /// When each holding comes free, and what is free once all have. Jobs that may never end are left out.
    ends: Vec<(f64, P::Holding)>,
    eventually: P::Supply,
    /// No two are for the same GPUs.
    reservations: Vec<Reservation<'s, P>>,
    swaps_left: u32,
    /// The seconds until a job without a limit next comes to count as one that may never end.
    until_overlong: f64,
    /// By waiter: `None` until it has been looked at, and then why it waits, if it does.
    seen: Vec<Option<Option<Reason>>>,
    outcome: Outcome<P::Holding>,
}

/// It ends early once less than `least` is free.
pub(super) fn run<P: Pool>(snapshot: &Snapshot<'_, P>, least: Share) -> Outcome<P::Holding> {
    let waiting = &snapshot.waiting;
    let mut pass = Pass::new(snapshot);
    let is_backfill = snapshot.rules.mode == Mode::Backfill;
    let (by_size, highest) = (order::by_size(snapshot), order::highest_own_priorities(snapshot));
    for class in
        by_size.chunk_by(|&a, &b| waiting[a].priority.across_users == waiting[b].priority.across_users)
    {
        let by_turns = if is_backfill { class } else { &[] };
        let mut overdue = Vec::from_iter(by_turns.iter().copied().filter(|&index| {
            let waiter = &waiting[index];
            pass.patience.has_run_out(waiter, 1.0)
                && highest.get(&waiter.profile.uid) <= Some(&waiter.priority.own)
        }));
        overdue.sort_unstable_by_key(|&index| waiting[index].ticket);
        pass.old_jobs = None;
        let rounds = [
            (Round::Overdue, &overdue[..]),
            (Round::UnderShare, by_turns),
            (Round::Late, &overdue),
            (Round::Rest, class),
        ];
        for (round, indices) in rounds {
            for &index in indices {
                if P::total(&pass.free) < least {
                    return pass.outcome;
                }
                pass.visit(index, round);
            }
        }
    }
    pass.finish()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Overdue,
    UnderShare,
    /// The overdue that let other users go first.
    Late,
    Rest,
}

impl<'s, 'a, P: Pool> Pass<'s, 'a, P> {
    fn new(snapshot: &'s Snapshot<'a, P>) -> Self {
        let mut pass = Self {
            snapshot,
            users: Users::new(snapshot),
            patience: Patience::new(snapshot),
            old_jobs: None,
            free: snapshot.free.clone(),
            open: snapshot.free.clone(),
            closed: Vec::new(),
            closed_users: BTreeMap::new(),
            ends: Vec::new(),
            eventually: snapshot.free.clone(),
            reservations: Vec::new(),
            swaps_left: SWAPS_TRIED,
            until_overlong: (snapshot.running.iter().filter(|running| running.profile.limit.is_none()))
                .filter_map(|running| {
                    Some(snapshot.history.longest()? - snapshot.seconds_since(running.started))
                })
                .filter(|&seconds| seconds > 0.0)
                .fold(f64::INFINITY, f64::min),
            seen: vec![None; snapshot.waiting.len()],
            outcome: Outcome::new(),
        };
        for running in snapshot.returning() {
            pass.expect(
                snapshot.history.remaining(&running.profile, snapshot.seconds_since(running.started)),
                running.holding,
            );
        }
        pass
    }

    fn visit(&mut self, index: usize, round: Round) {
        let waiter = &self.snapshot.waiting[index];
        let ahead = if waiter.follows { self.seen[index - 1] } else { Some(None) };
        let Some(ahead) = ahead.filter(|_| self.seen[index].is_none()) else { return };
        let is_its_round = match round {
            // Or the oldest of several sweeps would be overdue first, and take the others' turns.
            Round::Overdue => {
                !self.users.has_a_share(waiter.profile.uid)
                    || !self.snapshot.fits(waiter.demand, &self.free)
                    || self.patience.has_run_out(waiter, LAST_RESORT)
            }
            Round::UnderShare => self.users.is_under_share(waiter),
            Round::Late | Round::Rest => true,
        };
        if !is_its_round {
            return;
        }
        let is_overdue = matches!(round, Round::Overdue | Round::Late);
        let decision = ahead.map_or_else(|| self.decide(waiter, is_overdue), Decision::Wait);
        self.seen[index] = Some(decision.reason());
        self.outcome.decisions.push((index, decision));
    }

    fn decide(&mut self, waiter: &'s Waiting<'a, P::Demand>, is_overdue: bool) -> Decision<P::Holding> {
        let (snapshot, uid) = (self.snapshot, waiter.profile.uid);
        let is_over_limit = |held: Share| {
            snapshot.rules.max_gpus_per_user.is_some_and(|most| held + P::size(waiter.demand) > most)
        };
        if waiter.is_held {
            return Decision::Wait(Reason::Held);
        }
        if is_over_limit(self.users.held_by(uid)) {
            let is_strict = snapshot.rules.mode == Mode::Strict;
            if is_strict
                || self.as_last_resort(waiter, is_overdue).is_some_and(|old| !is_over_limit(old.held_by(uid)))
            {
                self.closed_users.entry(uid).or_insert(waiter.id);
            }
            return Decision::Wait(Reason::UserLimit);
        }
        let fits_now = snapshot.fits(waiter.demand, &self.free);
        let reason = match self.closed_users.get(&uid) {
            Some(&other) => Reason::KeptFor(other),
            None if fits_now => match self.place(waiter) {
                Ok(holdings) => return self.start(waiter, holdings),
                Err(reason) => reason,
            },
            None if snapshot.fits(waiter.demand, &snapshot.in_service) => Reason::InUse,
            None => Reason::OutOfService,
        };
        if matches!(reason, Reason::KeptFor(_)) && fits_now {
            self.look_again_for(waiter);
        }
        if reason == Reason::InUse
            || snapshot.rules.mode == Mode::Strict && matches!(reason, Reason::KeptFor(_))
        {
            self.claim(waiter, is_overdue);
        }
        Decision::Wait(reason)
    }

    /// For a waiter that would fit if nothing were kept for others.
    fn place(&mut self, waiter: &Waiting<'_, P::Demand>) -> Result<Vec<Vec<P::Holding>>, Reason> {
        let (snapshot, demand) = (self.snapshot, waiter.demand);
        if let Some(&(other, _)) = self.closed.iter().find(|&&(_, gpus)| P::overlap(gpus, P::gpus(demand)))
            && !snapshot.fits(demand, &self.open)
        {
            return Err(Reason::KeptFor(other));
        }
        let (prediction, is_under_share) =
            (snapshot.history.predict(&waiter.profile), self.users.is_under_share(waiter));
        let is_in_the_way = |kept: &&Reservation<'_, P>| {
            P::overlap(P::gpus(kept.waiter.demand), P::gpus(demand)) && !kept.surely_ends(prediction)
        };
        let in_the_way = || self.reservations.iter().filter(is_in_the_way);
        if in_the_way().next().is_some() && in_the_way().all(|kept| snapshot.fits(demand, &kept.spare)) {
            let mut spare = self.open.clone();
            in_the_way()
                .flat_map(|kept| &kept.kept)
                .for_each(|&kept| snapshot.pool.subtract(&mut spare, kept));
            if let Some(holdings) = snapshot.place(demand, &spare) {
                return Ok(holdings);
            }
        }
        let may_pass = |kept: &Reservation<'_, P>| {
            kept.is_in_time(waiter, prediction, is_under_share)
                || self.users.is_only_one() && kept.came_with(snapshot, waiter)
        };
        let forbidding = || in_the_way().filter(|kept| !may_pass(kept));
        let Some(first) = forbidding().next() else {
            return snapshot.place(demand, &self.open).ok_or(Reason::MemoryInUse);
        };
        let may_swap = self.swaps_left > 0 && forbidding().all(|kept| kept.has_room_for(waiter));
        self.swaps_left -= u32::from(may_swap);
        let leaves_enough = |holdings: &Vec<Vec<P::Holding>>| {
            forbidding().all(|kept| kept.beside(snapshot, &holdings.concat()).is_some())
        };
        let swapped = may_swap.then(|| snapshot.place(demand, &self.open)).flatten().filter(leaves_enough);
        swapped.ok_or(Reason::KeptFor(first.waiter.id))
    }

    fn start(
        &mut self,
        waiter: &Waiting<'_, P::Demand>,
        holdings: Vec<Vec<P::Holding>>,
    ) -> Decision<P::Holding> {
        let (Snapshot { pool, history, .. }, taken) = (self.snapshot, holdings.concat());
        for &holding in &taken {
            [&mut self.free, &mut self.open, &mut self.eventually]
                .into_iter()
                .for_each(|supply| pool.subtract(supply, holding));
            self.users.add(waiter.profile.uid, pool.share(holding));
            self.expect(history.remaining(&waiter.profile, 0.0), holding);
        }
        let prediction = history.predict(&waiter.profile);
        self.reservations
            .iter_mut()
            .for_each(|kept| kept.note_start(self.snapshot, prediction, &taken, &self.free));
        Decision::Start(holdings)
    }

    /// Keeps GPUs for a waiter that does not fit.
    fn claim(&mut self, waiter: &'s Waiting<'a, P::Demand>, is_overdue: bool) {
        let (snapshot, gpus) = (self.snapshot, P::gpus(waiter.demand));
        if snapshot.rules.mode == Mode::Strict
            || self
                .as_last_resort(waiter, is_overdue)
                .is_some_and(|old| snapshot.fits(waiter.demand, &old.free_beside))
        {
            if P::among(&self.open, gpus) > Share::NONE {
                self.closed.push((waiter.id, gpus));
                snapshot.pool.remove(&mut self.open, gpus);
            }
        } else if self.reservations.iter().all(|kept| !P::overlap(P::gpus(kept.waiter.demand), gpus))
            && snapshot.fits(waiter.demand, &self.eventually)
        {
            let standing = (is_overdue, self.users.is_under_share(waiter));
            self.reservations.push(Reservation::new(snapshot, waiter, standing, &self.free, &mut self.ends));
        }
    }

    /// The jobs that it cannot expect to end, if it has waited so long that nothing may pass it.
    fn as_last_resort(
        &mut self,
        waiter: &Waiting<'_, P::Demand>,
        is_overdue: bool,
    ) -> Option<&OldJobs<'s, 'a, P>> {
        (is_overdue && self.patience.has_run_out(waiter, LAST_RESORT))
            .then(|| self.old_jobs.get_or_insert_with(|| OldJobs::new(self.snapshot)).beside(waiter))
    }

    fn expect(&mut self, remaining: f64, holding: P::Holding) {
        if remaining.is_finite() {
            self.ends.push((remaining, holding));
            self.snapshot.pool.add(&mut self.eventually, holding);
        }
    }

    /// Time alone can end what holds a waiter back, as when the job in another's way outlasts all others.
    fn look_again_for(&mut self, waiter: &Waiting<'_, P::Demand>) {
        let snapshot = self.snapshot;
        let Some(longest) = snapshot.history.longest().filter(|_| snapshot.rules.mode == Mode::Backfill)
        else {
            return;
        };
        let Prediction { worst, .. } = snapshot.history.predict(&waiter.profile);
        let pause = snapshot.seconds_since(waiter.since).max(worst.min(longest)).min(self.until_overlong);
        let pause = Duration::try_from_secs_f64(pause);
        let at = snapshot.now + pause.unwrap_or(Duration::MAX).max(SHORTEST_PAUSE);
        self.outcome.look_again = Some(self.outcome.look_again.map_or(at, |other| other.min(at)));
    }

    fn finish(mut self) -> Outcome<P::Holding> {
        let free_of =
            |gpus| self.snapshot.pool.by_gpu(&self.free, gpus).flat_map(|one| one.as_ref().to_vec());
        let closed = self.closed.iter().map(|&(id, gpus)| (id, free_of(gpus).collect()));
        let reserved = self.reservations.into_iter().map(|kept| (kept.waiter.id, kept.kept));
        self.outcome.kept = closed.chain(reserved).collect();
        self.outcome
    }
}
