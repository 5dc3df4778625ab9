//! A look at every waiter: where it stands, whether it is past hope, and whether it is being overtaken.

use std::time::Duration;

use super::{
    effect::Effect,
    explain,
    pool::{AllHosts, Holding},
    queue::Waiter,
    state::{Parts, State, take_booked},
};
use crate::{
    ids::{LeaseId, Moment},
    ledger::{Standing, WaiterSummary},
    policy::{self, Forecast, Outcome, Pool, Reason, Snapshot},
};

pub(super) const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// Behind this position a waiter hears only of large moves, so that a long queue stays cheap.
const FRONT_OF_QUEUE: u32 = 100;
/// A job joins the hosts' own queues only behind work that has run for a part of its wait, such as this.
const YOUNG: u32 = 4;
/// So many waiters are considered for that. Each costs a look at every host.
const CONSIDERED: usize = 4;

#[derive(Default)]
pub(super) struct Review {
    /// With whether the wait is now long enough to tell its user about.
    pub told: Vec<(LeaseId, Standing, bool)>,
    pub failed: Vec<(LeaseId, Effect)>,
    pub overtaken: Option<(LeaseId, Parts)>,
}

/// A decision for every waiter.
struct Turns<'a> {
    state: &'a State,
    snapshot: Snapshot<'a, AllHosts<'a>>,
    outcome: Outcome<Holding>,
}

/// A waiter, its position, why it waits, and when it should start.
type Turn<'a> = (&'a Waiter, u32, Option<Reason>, Option<Moment>);

pub(super) fn review(state: &State, now: Moment, seeks_overtaken: bool) -> Review {
    let (turns, mut review) = (Turns::new(state, now), Review::default());
    for turn @ (waiter, position, reason, _) in turns.iter() {
        let id = waiter.job.id;
        let announce = !waiter.is_announced && now.since(waiter.job.since) >= REVIEW_EVERY;
        let is_news = |told: u32| position.min(told) <= FRONT_OF_QUEUE || position.abs_diff(told) > told / 4;
        if reason == Some(Reason::OutOfService)
            && let Err(refusal) = explain::check_fit(state, now, &waiter.demand)
        {
            review.failed.push((id, Effect::NeverFits(id, refusal)));
        } else if let Some((at, _)) = waiter.timeout().filter(|(at, _)| *at <= now) {
            let (waited, reason) = (at.since(waiter.job.since), turns.standing(turn).reason);
            review.failed.push((id, Effect::TimedOut { id, waited, reason }));
        } else if announce || waiter.told.is_none_or(is_news) {
            review.told.push((id, turns.standing(turn), announce));
        }
    }
    review.overtaken = seeks_overtaken.then(|| overtaken(state, &turns.snapshot, &turns.outcome)).flatten();
    review
}

/// The first few, and how many there are.
pub(super) fn list(state: &State, now: Moment, listed: usize) -> (Vec<WaiterSummary>, usize) {
    let turns = Turns::new(state, now);
    let summaries = turns.iter().take(listed).map(|turn| explain::summary(turn.0, turns.standing(turn)));
    (summaries.collect(), turns.outcome.decisions.len())
}

impl<'a> Turns<'a> {
    fn new(state: &'a State, now: Moment) -> Self {
        let snapshot = Snapshot { waiting: state.queue.show(None), ..state.snapshot(now) };
        Self { state, outcome: policy::decide(&snapshot), snapshot }
    }

    fn iter(&self) -> impl Iterator<Item = Turn<'_>> {
        let mut forecast = Forecast::new(&self.snapshot);
        (1..).zip(&self.outcome.decisions).filter_map(move |(position, (index, decision))| {
            let (waiter, reason) = (&self.snapshot.waiting[*index], decision.reason());
            let start = forecast.start_of(waiter, reason);
            if self.outcome.kept.iter().any(|(id, _)| *id == waiter.id) {
                forecast.keep_for(waiter);
            }
            forecast.pass(waiter, 1);
            Some((self.state.queue.get(waiter.id)?, position, reason, start))
        })
    }

    fn standing(&self, (waiter, position, reason, expected_start): Turn<'_>) -> Standing {
        let free = AllHosts::among(&self.snapshot.free, waiter.demand.reach);
        let reason = explain::reason(self.state, waiter, reason, free);
        Standing { id: Some(waiter.job.id), position, reason, expected_start }
    }
}

/// A host gives a GPU to its own waiters before anyone here has heard that it is free. So the first
/// job that lacks only GPUs which went to such work has to join those hosts' queues, or it might starve.
fn overtaken(
    state: &State,
    snapshot: &Snapshot<'_, AllHosts<'_>>,
    outcome: &Outcome<Holding>,
) -> Option<(LeaseId, Parts)> {
    let (now, pool) = (snapshot.now, &snapshot.pool);
    let lacking = outcome.decisions.iter().filter(|(_, decision)| decision.reason() == Some(Reason::InUse));
    let firsts = lacking.map(|(index, _)| &snapshot.waiting[*index]).filter(|waiter| !waiter.follows);
    firsts.take(CONSIDERED).find_map(|waiter| {
        let mut supply = snapshot.in_service.clone();
        for (id, host) in state.hosts.iter() {
            let stays = |started: Moment| now.since(started) * YOUNG > now.since(waiter.since);
            let leases = host.leases().iter().filter(|lease| lease.is_reservation || stays(lease.started));
            let shares = leases.flat_map(|lease| &lease.shares);
            shares.for_each(|&(gpu, share)| pool.subtract(&mut supply, Holding { host: id, gpu, share }));
            take_booked(pool, (id, host), &mut supply, |_| {});
        }
        let for_others = outcome.kept.iter().filter(|(other, _)| *other != waiter.id);
        for_others.flat_map(|(_, kept)| kept).for_each(|&kept| pool.subtract(&mut supply, kept));
        Some((waiter.id, pool.hosts_for(waiter.demand, &supply)?))
    })
}
