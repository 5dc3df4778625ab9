//! `serve --idle-limit`: warning, and then ending, idle jobs whose GPUs a waiter could start on.
//!
//! It sets no deadline of its own, since only the readings that keep coming can show that a job is idle.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    book::Book,
    context::Context,
    lease::{Cause, GRACE, Lease},
    parts::Parts,
    queue::Depth,
    scope::Scope,
    termination::{self, Holders},
};
use crate::{
    ids::{LeaseId, Moment, Process},
    policy, text,
};

/// The warning comes this long before the end, or half way to a shorter limit.
const LONGEST_NOTICE: Duration = Duration::from_secs(600);
const LOOK_AT_MOST_EVERY: Duration = Duration::from_secs(1);

pub(super) struct IdleLimit {
    limit: Duration,
    next_look: Moment,
}

impl IdleLimit {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, next_look: Moment::default() }
    }

    pub(super) fn enforce(&mut self, cx: &mut Context, parts: &mut Parts) {
        if cx.now < self.next_look {
            return;
        }
        self.next_look = cx.now + LOOK_AT_MOST_EVERY;
        let notice = (self.limit / 2).min(LONGEST_NOTICE);
        let wanted = parts.scope(cx, None).map(|node| in_the_way(&node, &parts.book, self.limit - notice));
        let (wanted, book) = (wanted.unwrap_or_default(), &mut parts.book);
        let leases = book.leases().within(None).map(|lease| (lease.id, lease.activity.ends_at));
        for (id, ends_at) in Vec::from_iter(leases) {
            match (ends_at, wanted.get(&id)) {
                (Some(_), None) => book.set_idle_end(id, None),
                (Some(at), Some(holders)) if at <= cx.now => {
                    holders.iter().for_each(|(&mark, &holder)| book.make_command(cx, mark, holder));
                    termination::begin(cx, book, id, Cause::Idle);
                }
                (None, Some(holders)) => {
                    book.set_idle_end(id, Some(cx.now + notice));
                    let warning = format!(
                        "gpubroker: lease {id} is not using its GPUs, and another job waits for them; unless \
                         it uses them, it will be ended in {} (serve --idle-limit)\n",
                        text::duration(notice)
                    );
                    termination::warn(cx, book, id, warning, holders);
                }
                _ => {}
            }
        }
    }
}

/// The fewest of the leases that have been idle this long, without which as many waiters would start as
/// without them all. Each comes with the holders that must end with it.
fn in_the_way(node: &Scope<'_>, book: &Book, idle_for: Duration) -> BTreeMap<LeaseId, Holders> {
    let leases = || node.leases.within(None).filter(|_| node.queue.all().len() > 0);
    let is_idle = |lease: &Lease| lease.idle_for(node.now) >= Some(idle_for);
    // A holder's end would be that of its other leases too.
    let has_no_work = |holder: Process| {
        book.kept_by(holder).filter_map(|mark| node.leases.seat(mark)).all(|(lease, _)| is_idle(lease))
    };
    let may_end = |lease: &&Lease| {
        lease.termination.is_none()
            && is_idle(lease)
            && node.observer.may_signal(lease.uid)
            && computing_holders(node, lease).into_values().all(has_no_work)
    };
    let mut idle = Vec::from_iter(leases().filter(may_end));
    if idle.is_empty() {
        return BTreeMap::new();
    }
    // A job that outlives SIGKILL may never free its GPUs.
    let is_ending = |lease: &&Lease| lease.termination.is_some_and(|it| node.now < it.kill_at() + GRACE);
    let ending = Vec::from_iter(leases().filter(is_ending));
    let starts_without = |idle: &[&Lease]| starts_without(node, &[&ending, idle].concat());
    let starts = starts_without(&idle);

    // The first to be spared are those that have had no warning, and of them the least idle.
    idle.sort_by_key(|lease| (lease.activity.ends_at.is_some(), lease.idle_for(node.now)));
    for spared in idle.clone() {
        let others = Vec::from_iter(idle.iter().copied().filter(|lease| lease.id != spared.id));
        if starts_without(&others).is_superset(&starts) {
            idle = others;
        }
    }
    idle.iter().map(|lease| (lease.id, computing_holders(node, lease))).collect()
}

/// Left alone, as an engine is, they would stay on the GPUs as outsiders.
fn computing_holders(node: &Scope<'_>, lease: &Lease) -> Holders {
    let seats = lease.holding_seats();
    seats.filter_map(|seat| Some((seat.mark, node.health.computing_holder(node.now, seat)?))).collect()
}

fn starts_without(node: &Scope<'_>, gone: &[&Lease]) -> BTreeSet<LeaseId> {
    let mut snapshot = node.snapshot(Depth::Standings(&[]));
    for lease in gone {
        let holdings = Vec::from_iter(lease.holdings());
        holdings.iter().for_each(|&holding| snapshot.free.add(node.node, holding));
        snapshot.running.retain(|it| it.started != lease.granted_at || !holdings.contains(&it.holding));
    }
    snapshot.free.remove(node.node, node.health.outages(None).into_keys().collect());
    snapshot.waiting = node.queue.show(None, Depth::Starts(snapshot.free.total()));
    let decisions = policy::decide_starts(&snapshot).decisions.into_iter();
    let starts = decisions.filter(|(_, decision)| decision.reason().is_none());
    starts.map(|(index, _)| snapshot.waiting[index].id).collect()
}
