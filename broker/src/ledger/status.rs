//! The answers that read across all parts, and change nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    context::Context,
    explain::{explain, try_out},
    gathering::Round,
    parts::Parts,
    queue::Depth,
    refusal::Refusal,
    report::{Listing, Plan, Standing, Status, WaiterSummary},
};
use crate::{
    environment::Intent,
    ids::{ScopeId, Uid},
    placement::{Ask, choose_gpus, complete_seats, notices},
    policy::{Priority, Profile},
};

const LISTED_WAITERS: usize = 1000;

/// A launch that `plan` is asked about.
pub(super) struct Proposal {
    pub uid: Uid,
    pub scope: ScopeId,
    pub ask: Ask,
    pub ranks: usize,
    pub intent: Arc<Intent>,
    pub name: String,
    pub time_limit: Option<Duration>,
    pub priority: i32,
}

pub(super) fn listing(cx: &Context, parts: &Parts) -> Listing {
    let mut leases = Vec::from_iter(parts.book.leases().all().cloned());
    leases.sort_by_key(|lease| (lease.granted_at, lease.ticket));
    Listing { node: Arc::clone(&cx.node), leases }
}

pub(super) fn status(cx: &Context, parts: &Parts) -> Status {
    let leases = parts.book.leases();
    let (mut queued, mut kept) = (Vec::new(), BTreeMap::new());
    for scope in parts.queue.scopes().filter_map(|id| parts.scope(cx, id)) {
        let room = LISTED_WAITERS.saturating_sub(queued.len());
        let explanation = explain(&scope, Depth::Fronts(room), |_, position| position as usize <= room);
        let summary = |(id, standing)| {
            Some(parts.queue.get(id)?.summary(&cx.node, leases.lease_of(scope.id), standing))
        };
        queued.extend(explanation.standings.into_iter().filter_map(summary));
        kept.extend(explanation.kept.into_iter().filter(|_| scope.id.is_none()));
    }
    let summarise = |round: &Round| {
        let first = round.members().next()?;
        Some(WaiterSummary {
            priority: first.priority,
            time_limit: first.time_limit,
            name: first.name.clone(),
            label: first.label.clone(),
            uid: first.key.uid,
            ranks: round.launch.size,
            wants: String::new(),
            standing: Standing {
                id: Some(round.id),
                reason: round.describe_missing(),
                ..Standing::default()
            },
            since: round.since,
            parent: leases.lease_of(first.scope),
        })
    };
    let gathering = Vec::from_iter(parts.gathering.rounds().filter_map(summarise));
    Status {
        listing: listing(cx, parts),
        drivers: Arc::clone(parts.health.drivers()),
        gpus: cx
            .node
            .inventory
            .indexed_gpus()
            .map(|(gpu, _)| parts.health.condition(cx, &parts.book, gpu))
            .collect(),
        waiter_count: parts.queue.all().len() + gathering.len(),
        kept,
        waiters: queued.into_iter().chain(gathering).take(LISTED_WAITERS).collect(),
        has_sequencer: parts.spanning.has_sequencer(),
        max_time: cx.max_time,
        max_gpus_per_user: parts.rules.max_gpus_per_user,
    }
}

pub(super) fn plan(cx: &Context, parts: &Parts, proposal: &Proposal) -> Result<Plan, Refusal> {
    let &Proposal { uid, scope: id, ref intent, ref name, time_limit, priority, .. } = proposal;
    let asks = &vec![&proposal.ask; proposal.ranks];
    let node = &cx.node;
    let (scope, empty) =
        parts.scope(cx, id).zip(parts.book.leases().empty_resources(node, id)).ok_or(Refusal::ParentEnded)?;
    let demand = scope.demand(asks)?;
    let standing =
        (Profile::new(uid, time_limit, name, demand.size()), Priority { across_users: 0, own: priority });
    let (resources, holdings, would_wait) = match try_out(&scope, &demand, standing, &[]) {
        Ok(holdings) => (&*scope.resources, holdings, None),
        Err(reason) => {
            (&empty, choose_gpus(node, &empty, &empty.capacity, &demand).unwrap_or_default(), Some(reason))
        }
    };
    let seats = complete_seats(node, resources, asks, holdings);
    let notices = notices(node, asks, &demand, seats.iter());
    Ok(Plan { node: Arc::clone(node), intent: Arc::clone(intent), seats, would_wait, notices })
}
