//! The policy's decisions in words: where each waiter stands, and why.

use std::{collections::BTreeMap, fmt};

use super::{
    lease::{Lease, Life},
    queue::{Depth, Lane, Waiter},
    report::Outage,
    report::Standing,
    request::Member,
    scope::Scope,
};
use crate::{
    ids::{LeaseId, Ticket},
    inventory::GpuIndex,
    placement::{Demand, GpuSet, Holding, Share, Supply},
    policy::{self, Decision, Forecast, Priority, Profile, Reason, Waiting},
    text,
};

/// How many leases or GPUs a reason names.
const NAMED: usize = 3;
const STOPPED: &str = "is stopped, so it keeps its place and is passed over until it goes on (`fg` or `bg`)";

pub(super) struct Explanation {
    /// In the order of turns.
    pub standings: Vec<(LeaseId, Standing)>,
    /// Free GPUs that are kept for a waiter, and which that is.
    pub kept: BTreeMap<GpuIndex, String>,
}

struct Words<'s> {
    scope: &'s Scope<'s>,
    unleased: Supply,
    /// The leases on some GPUs. Thousands of waiters may want the same ones.
    holders: BTreeMap<GpuSet, String>,
}

/// For the waiters that `is_wanted` picks by id and position.
pub(super) fn explain(
    scope: &Scope<'_>,
    depth: Depth<'_>,
    is_wanted: impl Fn(LeaseId, u32) -> bool,
) -> Explanation {
    let snapshot = scope.snapshot(depth);
    let outcome = policy::decide(&snapshot);
    let (mut words, mut forecast) = (Words::new(scope), Forecast::new(&snapshot));
    let ranked: u32 = snapshot.waiting.iter().map(|waiter| 1 + waiter.unlisted).sum();
    let unranked = scope.queue.count_within(scope.id) as u32 - ranked;
    let (mut standings, mut position) = (Vec::new(), 1 + unranked);
    for (index, decision) in &outcome.decisions {
        let waiter @ &Waiting { id, .. } = &snapshot.waiting[*index];
        if is_wanted(id, position) {
            let elsewhere = scope.spanning.why_held_back(id, !waiter.follows).map(str::to_owned);
            let stopped = scope.queue.get(id).filter(|waiter| waiter.lane == Lane::Stopped);
            let reason = stopped
                .map(|_| STOPPED.to_owned())
                .or(elsewhere)
                .unwrap_or_else(|| words.reason(waiter.demand, decision.reason()));
            standings.push((
                id,
                Standing {
                    id: Some(id),
                    position,
                    reason,
                    expected_start: forecast.start_of(waiter, decision.reason()).filter(|_| unranked == 0),
                },
            ));
        }
        if outcome.kept.iter().any(|(other, _)| *other == id) {
            forecast.keep_for(waiter);
        }
        forecast.pass(waiter, 1 + waiter.unlisted);
        position += 1 + waiter.unlisted;
    }
    let by_policy =
        outcome.kept.iter().flat_map(|(id, kept)| kept.iter().map(|holding| (*id, holding.device.gpu)));
    let for_other_nodes = scope.spanning.reserved(scope.id).map(|(id, holding)| (id, holding.device.gpu));
    let kept =
        by_policy.chain(for_other_nodes).map(|(id, gpu)| (gpu, format!("kept for {}", words.waiter(id))));
    Explanation { standings, kept: kept.collect() }
}

/// What a new launch would get once the seats that it replaces were gone, or why it would wait.
pub(super) fn try_out(
    scope: &Scope<'_>,
    demand: &Demand,
    (profile, priority): (Profile, Priority),
    members: &[Member],
) -> Result<Vec<Vec<Holding>>, String> {
    let mut snapshot = scope.snapshot(Depth::Standings(&[]));
    let replaced = members.iter().filter_map(|member| scope.leases.seat(member.replaces?));
    replaced
        .flat_map(|(_, seat)| &seat.placement.holdings)
        .for_each(|&held| snapshot.free.add(scope.node, held));
    let (id, ticket, since, new) = (LeaseId(u64::MAX), Ticket(u64::MAX), scope.now, snapshot.waiting.len());
    let (is_held, follows) = (false, false);
    snapshot.waiting.push(Waiting {
        id,
        ticket,
        since,
        profile,
        priority,
        demand,
        earlier_use: 0.0,
        is_held,
        follows,
        unlisted: 0,
    });
    match policy::decide(&snapshot).decisions.into_iter().find(|(index, _)| *index == new) {
        Some((_, Decision::Start(holdings))) => Ok(holdings),
        decided => Err(Words::new(scope).reason(demand, decided.and_then(|(_, decision)| decision.reason()))),
    }
}

/// A lease whose holder has gone is named with a process that keeps it.
struct InUseBy<'s>(&'s Scope<'s>, &'s Lease);

impl fmt::Display for InUseBy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(scope, lease) = self;
        let keeper = lease.holding_seats().find_map(|seat| match &seat.life {
            Life::Descendants(processes) => {
                processes.iter().find_map(|&process| Some((scope.observer.name(process)?, process.pid)))
            }
            Life::Settling { .. } => {
                scope.health.left_by(scope.now, seat).map(|occupant| (occupant.name.clone(), occupant.pid))
            }
            _ => None,
        });
        match keeper {
            Some((name, pid)) => write!(f, "{lease} kept by {} (pid {pid})", text::plain(&name)),
            None => lease.fmt(f),
        }
    }
}

impl<'s> Words<'s> {
    fn new(scope: &'s Scope<'s>) -> Self {
        Self { scope, unleased: scope.unleased(), holders: BTreeMap::new() }
    }

    fn reason(&mut self, demand: &Demand, reason: Option<Reason>) -> String {
        let Scope { id, node, health, spanning, leases, rules, .. } = *self.scope;
        let (needs, gpus) = (demand.describe(node), demand.gpus());
        let reserved = spanning.reserved(id).find(|(_, holding)| gpus.contains(holding.device.gpu));
        let but_for_reservations =
            || reserved.filter(|_| demand.fits(node, &self.scope.resources, &self.unleased));
        let obstacle = match reason {
            None => "is about to start".to_owned(),
            Some(Reason::Held) if demand.fits(node, &self.scope.resources, &self.unleased) => {
                "is passed over".to_owned()
            }
            Some(Reason::UserLimit) => {
                format!(
                    "its user would then hold more than the limit of {}",
                    rules.max_gpus_per_user.unwrap_or_default()
                )
            }
            Some(Reason::OutOfService) => {
                let mut outages =
                    Vec::from_iter(health.outages(id).into_iter().filter(|(gpu, _)| gpus.contains(*gpu)));
                // They may be kept for this very waiter.
                outages.sort_by_key(|(_, outage)| *outage == Outage::Kept);
                text::abridge(
                    outages.into_iter().map(|(gpu, outage)| format!("GPU {gpu} is {outage}")),
                    NAMED,
                )
            }
            Some(Reason::MemoryInUse) => {
                let crowded =
                    health.foreign_memory().map(|held| held.device.gpu).filter(|&gpu| gpus.contains(gpu));
                format!(
                    "too much of the memory of GPU {} is in use",
                    text::ranges(crowded.map(|gpu| gpu.0.into()))
                )
            }
            Some(Reason::KeptFor(other)) => self.kept_for(other),
            Some(Reason::InUse | Reason::Held) => match but_for_reservations() {
                Some((other, _)) => self.kept_for(other),
                None => {
                    let spare: Share = self.unleased.among(gpus);
                    let scattered = if spare >= demand.size() { " in pieces that do not serve" } else { "" };
                    let in_the_way = leases
                        .within(id)
                        .filter(|lease| lease.holdings().any(|held| gpus.contains(held.device.gpu)))
                        .map(|lease| InUseBy(self.scope, lease));
                    let holders =
                        self.holders.entry(gpus).or_insert_with(|| text::abridge(in_the_way, NAMED));
                    return format!("needs {needs}, with {spare} free{scattered}; in use by {holders}");
                }
            },
        };
        format!("needs {needs}, and {obstacle}")
    }

    fn kept_for(&self, other: LeaseId) -> String {
        format!("those that are free are kept for a request ahead in the queue, {}", self.waiter(other))
    }

    fn waiter(&self, id: LeaseId) -> String {
        self.scope.queue.get(id).map(Waiter::to_string).unwrap_or_default()
    }
}
