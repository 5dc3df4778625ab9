//! A request's way into the queue: it is admitted, gathered with its launch, and given a place.

use std::{sync::Arc, time::Duration};

use super::{
    admission,
    context::Context,
    explain,
    gathering::Outcome,
    grant,
    jobs::Jobs,
    leaving,
    parts::Parts,
    queue::{Lane, Waiter},
    refusal::{MAX_REQUESTS_PER_USER, Refusal},
    request::{Member, Membership, Request},
    returning,
    selection::Stage,
};
use crate::{
    ids::{CallId, IdPrefix, LeaseId, RequestKey},
    placement::Demand,
    policy::{Priority, Profile},
};

pub(super) fn acquire(
    cx: &mut Context,
    parts: &mut Parts,
    call: CallId,
    mut request: Request,
) -> Result<(), Refusal> {
    if let Ok(terms) = &mut request.terms {
        complete_lease_id(parts, &mut terms.spec.options.lease)?;
    }
    let Parts { pending, book, health, .. } = parts;
    let reattach = request.reattach;
    let (refusal, launch) = match admission::admit(&cx.node, book.leases(), request) {
        Err(rejected) => rejected,
        Ok(member) if pending.retry(cx, call, &member) => return Ok(()),
        Ok(mut member) => {
            if let Some(mark) = book.seat_of(&member.key) {
                return grant::repeat(cx, book, health, (call, &member), mark);
            }
            let refusal = if reattach {
                Refusal::NothingToReattach
            } else if pending.count_of(member.key.uid) >= MAX_REQUESTS_PER_USER {
                Refusal::TooMany("waiters")
            } else if book.leases().seats_of(member.key.uid) >= MAX_REQUESTS_PER_USER {
                Refusal::TooMany("seats")
            } else {
                pending.open(cx, call, &member);
                match member.membership.clone() {
                    Some(launch) => gather(cx, parts, &launch, Ok(member)),
                    None => {
                        let scope = parts.scope(cx, member.scope);
                        if let Some(ask) = scope.and_then(|it| returning::on_started_gpus(&it, &member)) {
                            member.ask = ask;
                        }
                        let id = parts.new_id();
                        enqueue(cx, parts, id, vec![member]);
                    }
                }
                return Ok(());
            };
            (refusal, member.membership.map(Box::new))
        }
    };
    let Some(launch) = launch else { return Err(refusal) };
    let for_fellows = Refusal::FellowRefused(refusal.to_string()).repeated();
    let is_known = parts.gathering.failure_for(&launch) == Some(&for_fellows);
    gather(cx, parts, &launch, Err(for_fellows));
    Err(if is_known { refusal.repeated() } else { refusal })
}

/// For a request that names the lease to be served from, perhaps by a prefix.
fn complete_lease_id(parts: &Parts, typed: &mut String) -> Result<(), Refusal> {
    let Some(prefix) = IdPrefix::parse(typed) else { return Ok(()) };
    let job = Jobs::of(parts).find(prefix)?;
    *typed = job.id.to_string();
    if matches!(job.stage, Stage::Running) { Ok(()) } else { Err(Refusal::StillWaiting(job.id)) }
}

fn gather(cx: &mut Context, parts: &mut Parts, launch: &Membership, rank: Result<Member, Refusal>) {
    let id = parts.new_id();
    if let Some(outcome) = parts.gathering.add(cx.now, id, launch, rank) {
        leave_gathering(cx, parts, outcome);
    }
}

pub(super) fn leave_gathering(cx: &mut Context, parts: &mut Parts, outcome: Outcome) {
    match outcome {
        Outcome::Gathered(id, members) => enqueue(cx, parts, id, members),
        Outcome::Failed { members, refusal, launch } => {
            leaving::fail(cx, parts, &members, launch.as_deref(), &refusal)
        }
    }
}

fn enqueue(cx: &mut Context, parts: &mut Parts, id: LeaseId, members: Vec<Member>) {
    let place = parts.queue.old_place(cx, &members);
    let demand = match place.as_ref().and_then(|place| place.cancelled_by) {
        Some(by) => Err(Refusal::cancelled(by, members[0].key.uid)),
        None => demand_of(cx, parts, &members),
    };
    let demand = match demand {
        Ok(demand) => Arc::new(demand),
        Err(refusal) => return leaving::fail(cx, parts, &members, members[0].membership.as_ref(), &refusal),
    };
    let id = place.as_ref().and_then(|place| place.id).or(members[0].given_id()).unwrap_or(id);
    let Parts { queue, book, health, spanning, replacing, .. } = parts;
    book.add_waiter(cx, members[0].scope);
    let (is_back, has_turn) = (place.is_some(), place.as_ref().is_some_and(|place| place.has_turn));
    let priority = place.as_ref().and_then(|place| place.priority).unwrap_or_else(|| priority_of(&members));
    let (ticket, since) =
        place.map_or_else(|| (queue.new_ticket(), cx.now), |place| (place.ticket, place.since));
    let mut waiter =
        Waiter { id, ticket, since, members, demand, priority, lane: Lane::Open, is_back, told: None };
    waiter.lane = spanning.admit(cx, &waiter, has_turn);
    if let Some(process) = returning::worker(&waiter) {
        health.note_release(cx.now, process, waiter.leader().intent.earlier_gpus.iter().copied());
    }
    queue.insert(cx.now, waiter);
    replacing.begin(cx, book, queue, id);
}

/// A launch that fails here costs no rank its hook's seat.
fn demand_of(cx: &Context, parts: &Parts, members: &[Member]) -> Result<Demand, Refusal> {
    let id = members[0].scope;
    if members.iter().any(|member| member.scope != id) {
        return Err(Refusal::RanksDisagree("which lease they run in".to_owned()));
    }
    if let Some(id) = members[0]
        .given_id()
        .filter(|&id| parts.book.leases().get(id).is_some() || parts.queue.get(id).is_some())
    {
        return Err(Refusal::IdInUse(id));
    }
    let scope = parts.scope(cx, id).ok_or(Refusal::ParentEnded)?;
    let demand = scope.demand(&Vec::from_iter(members.iter().flat_map(Member::asks)))?;
    let any = |test: fn(&Member) -> bool| members.iter().any(test);
    if any(|member| member.replaces.is_some()) && any(|member| member.timeout == Some(Duration::ZERO)) {
        let profile =
            Profile::new(members[0].key.uid, members[0].time_limit, &members[0].label, demand.size());
        let trial = explain::try_out(&scope, &demand, (profile, priority_of(members)), members);
        trial.map_err(|reason| Refusal::TimedOut { waited: Duration::ZERO, reason })?;
    }
    Ok(demand)
}

/// Fails a waiting request, and the rest of its launch with it.
pub(super) fn withdraw(cx: &mut Context, parts: &mut Parts, key: &RequestKey, refusal: Refusal) {
    parts.pending.refuse(cx, key, refusal.clone());
    if let Some(outcome) = parts.gathering.remove(cx.now, key) {
        leave_gathering(cx, parts, outcome);
    } else if let Some(waiter) = parts.queue.find(key) {
        let rank = waiter.members.iter().find(|member| member.key == *key).map_or(0, Member::rank);
        leaving::refuse(
            cx,
            parts,
            waiter.id,
            &if waiter.members.len() > 1 { Refusal::FellowLeft { rank } } else { refusal },
        );
    }
}

fn priority_of(members: &[Member]) -> Priority {
    Priority { across_users: 0, own: members.iter().map(|member| member.priority).max().unwrap_or(0) }
}
