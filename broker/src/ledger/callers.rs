//! What a waiter's own process says about its wait: it may be stopped, or be waiting for its ancestor.

use std::collections::BTreeMap;

use super::{
    context::Context,
    lease::{Lease, Life, Seat},
    posts::ProcessTag,
    queue::{Lane, Notices, Occasion, Queue, Waiter},
    refusal::Refusal,
    replacing,
    scope::Scope,
};
use crate::{
    ids::{LeaseId, Process, Uid},
    placement::Supply,
    text,
};

/// Ctrl-Z stops all of a launch's ranks, so a large launch need not be looked at whole.
const RANKS_CHECKED: usize = 16;
/// How many waiters each report looks at, to see whether they have stopped, and whose children they are.
const CHECKED_FOR_A_STOP: usize = 100;
const CHECKED_FOR_ANCESTORS: usize = 8;

/// A launch whose order is agreed with other nodes is not passed over, as they might then wait for each other.
pub(super) fn is_stopped(cx: &Context, waiter: &Waiter) -> bool {
    let mut callers = waiter.members.iter().take(RANKS_CHECKED).filter_map(|member| member.caller);
    matches!(waiter.lane, Lane::Open | Lane::Unordered | Lane::Stopped)
        && waiter.told.is_some()
        && callers.any(|caller| cx.observer.is_stopped(caller))
}

/// Passes over the waiters that have stopped, and takes back those that have gone on. Unless it
/// `checks_all`, it looks for new stops only among the oldest.
pub(super) fn note_stops(cx: &Context, queue: &mut Queue, checks_all: bool) {
    let is_due = |&(index, waiter): &(usize, &Waiter)| {
        checks_all || index < CHECKED_FOR_A_STOP || waiter.lane == Lane::Stopped
    };
    let change = |(_, waiter): (usize, &Waiter)| match (waiter.lane, is_stopped(cx, waiter)) {
        (Lane::Open | Lane::Unordered, true) => Some((waiter.id, Lane::Stopped)),
        (Lane::Stopped, false)
            if waiter.leader().membership.as_ref().is_some_and(|launch| launch.span.is_some()) =>
        {
            Some((waiter.id, Lane::Unordered))
        }
        (Lane::Stopped, false) => Some((waiter.id, Lane::Open)),
        _ => None,
    };
    for (id, lane) in Vec::from_iter(queue.all().enumerate().filter(is_due).filter_map(change)) {
        queue.set_lane(cx.now, id, lane);
    }
}

/// The waiters that could start only after the end of a process that started them. Each is checked
/// when its wait is announced, and then in turn with the others.
pub(super) fn trapped(scope: &Scope<'_>, notices: &Notices) -> Vec<(LeaseId, Refusal)> {
    let announced = notices.waiters.iter().filter(|(_, occasion)| **occasion == Occasion::Announce);
    let all = Vec::from_iter(scope.queue.within(scope.id).take_while(|_| notices.is_report));
    let turns = all.len().div_ceil(CHECKED_FOR_ANCESTORS).max(1);
    let in_turn = all.chunks(CHECKED_FOR_ANCESTORS).nth(scope.now.0.as_secs() as usize % turns);
    let due = announced.map(|(id, _)| id).chain(in_turn.into_iter().flatten());
    // An engine's many requests share one walk.
    let mut lineages = BTreeMap::new();
    let check = |waiter: &Waiter| {
        if let Some(refusal) = own_obstacle(scope, waiter).or_else(|| replacing::obstacle(scope, waiter)) {
            return Some((waiter.id, refusal));
        }
        let caller = waiter.leader().caller?;
        let lineage = lineages.entry(caller).or_insert_with(|| scope.observer.lineage(caller));
        let refusal = obstacle(scope, waiter, caller, lineage.get(1..)?);
        Some((waiter.id, refusal.or_else(|| obstacle_at_another_broker(scope, waiter, lineage))?))
    };
    due.filter_map(|&id| scope.queue.get(id)).filter_map(check).collect()
}

/// As for a `with` block inside another. A wait that has a timeout ends by itself.
fn own_obstacle(scope: &Scope<'_>, waiter: &Waiter) -> Option<Refusal> {
    let kept = waiter.leader().intent.kept_leases.iter().filter_map(|&id| scope.leases.get(id));
    let kept = Vec::from_iter(kept.filter(|lease| lease.scope == scope.id && waiter.timeout().is_none()));
    let first = kept.first()?.id;
    let mut rest = Supply::new(scope.node, scope.resources.capacity.clone());
    kept.iter().flat_map(|lease| lease.holdings()).for_each(|held| rest.subtract(scope.node, held));
    let size = kept.iter().fold(waiter.demand.size(), |size, lease| size + lease.size(scope.node));
    let is_over_limit = scope.id.is_none() && scope.rules.max_gpus_per_user.is_some_and(|most| size > most);
    let fits = waiter.demand.fits(scope.node, &scope.resources, &rest);
    (is_over_limit || !fits).then_some(Refusal::HeldByCaller(first))
}

/// As for `gpubroker run su USER -c 'gpubroker run ...'`, where each user has a private broker.
fn obstacle_at_another_broker(scope: &Scope<'_>, waiter: &Waiter, lineage: &[Process]) -> Option<Refusal> {
    let held =
        Some(&scope.health.sharing.theirs().held).filter(|held| scope.id.is_none() && !held.is_empty())?;
    let mut rest = Supply::new(scope.node, scope.resources.capacity.clone());
    // `su` and `sudo` reset the limit, even their own.
    let limits = lineage.iter().filter_map(|&process| scope.observer.mark(process));
    for mark in limits.chain(waiter.leader().foreign_mark) {
        let is_its_brokers =
            |gpu: &_| held.get(gpu).is_some_and(|hold| hold.broker == mark.broker() && hold.uid != Uid::NONE);
        rest.remove(
            scope.node,
            mark.gpus(scope.node.inventory.gpus.len()).into_iter().filter(is_its_brokers).collect(),
        );
    }
    // `su -` wipes the environment too, and then only the lease's own broker knows.
    let tags = Vec::from_iter(lineage.iter().map(|&process| ProcessTag::of(process)));
    let kept = scope.health.sharing.theirs().kept_by.iter().filter(|(_, tag)| tags.contains(tag));
    rest.remove(scope.node, kept.map(|(gpu, _)| *gpu).collect());
    let is_trapped = *rest.shares() != scope.resources.capacity
        && !waiter.demand.fits(scope.node, &scope.resources, &rest);
    is_trapped.then_some(Refusal::InsideAnotherBrokersLease)
}

fn obstacle(scope: &Scope<'_>, waiter: &Waiter, caller: Process, ancestors: &[Process]) -> Option<Refusal> {
    let keeper = |lease: &Lease, seat: &Seat| {
        // A caller may release a seat that it holds, but not one that it was left behind in.
        let is_left_behind =
            |process: Process| process == caller && matches!(seat.life, Life::Descendants(_));
        let ancestor = seat
            .processes()
            .iter()
            .find(|&&process| ancestors.contains(&process) || is_left_behind(process))?;
        let may_be_released = match (&seat.life, &seat.origin.asker) {
            (Life::Held(..), _) if seat.origin.from_hook => lease.uid == waiter.leader().key.uid,
            // Until the search ends, it lists the holder that has let go.
            (Life::Searching(_), _) => true,
            // A subshell that still runs may do so, and so may an engine at any time.
            (Life::Held(..), Some(asker)) => {
                asker.shell.is_none()
                    || !ancestors.contains(&asker.process) && scope.observer.name(asker.process).is_some()
            }
            _ => false,
        };
        (!may_be_released).then_some(*ancestor)
    };
    let (mut rest, mut found) = (Supply::new(scope.node, scope.resources.capacity.clone()), None);
    for lease in scope.leases.within(scope.id) {
        for seat in lease.holding_seats() {
            let inside = scope.leases.within(Some(seat.mark)).flat_map(|inner| scope.leases.inwards(inner));
            let mut inside = inside.flat_map(|inner| inner.holding_seats().map(move |seat| (inner, seat)));
            if let Some(ancestor) =
                keeper(lease, seat).or_else(|| inside.find_map(|(lease, seat)| keeper(lease, seat)))
            {
                seat.placement.holdings.iter().for_each(|&held| rest.subtract(scope.node, held));
                found = Some((lease, ancestor));
            }
        }
    }
    let (lease, ancestor) = found.filter(|_| !waiter.demand.fits(scope.node, &scope.resources, &rest))?;
    let name = text::plain(&scope.observer.name(ancestor)?);
    Some(Refusal::HeldByAncestor { lease: lease.id, ancestor: format!("{name} (pid {})", ancestor.pid) })
}
