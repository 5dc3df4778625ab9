//! What each command does.

use std::collections::BTreeSet;

use super::{
    admission,
    context::Context,
    effect::{Effect, Reply},
    input::{Actor, Command, Target},
    jobs::Jobs,
    joining,
    lease::{Cause, Lease},
    leaving,
    parts::Parts,
    questions::Question,
    refusal::Refusal,
    returning,
    selection::{Job, Selection, Stage},
    status, termination,
};
use crate::{
    environment::Invalid,
    ids::{CallId, LeaseId},
    placement::select_gpus,
};

/// Returns the question, if the answer has to wait.
pub(super) fn serve(
    cx: &mut Context,
    parts: &mut Parts,
    call: CallId,
    command: Command,
) -> Result<Option<Question>, Refusal> {
    let reply = match command {
        Command::Acquire(request) => return joining::acquire(cx, parts, call, *request).map(|()| None),
        Command::Renew { actor, lease, time_to_live } => {
            Reply::Renewed(parts.book.renew(cx, &actor, lease, time_to_live)?)
        }
        Command::List => Reply::Listed(status::listing(cx, parts)),
        Command::Find(prefix) => Reply::Found(Jobs::of(parts).find(prefix)?),
        Command::SetPriority { actor, id, priority, across_users } => {
            let job = Jobs::of(parts).find_queued(&actor, id)?;
            Reply::Prioritized(job.id, parts.queue.set_priority(cx, job.id, priority, across_users))
        }
        Command::Cancel { actor, selection } => cancel(cx, parts, &actor, &selection)?,
        Command::Stop { if_idle } => stop(cx, parts, if_idle)?,
        Command::Status => return Ok(Some(Question::Status)),
        Command::Release { actor, target, force } => {
            return Ok(Some(Question::Released(release(cx, parts, &actor, target, force)?)));
        }
        Command::Plan { caller, spec, ranks } => {
            let (name, priority) = (spec.options.name.clone(), spec.options.priority);
            let time_limit = spec.options.time_limit.and_then(|limit| limit.try_into().ok());
            let (scope, ask, intent) = admission::admit_plan(&cx.node, parts.book.leases(), &caller, *spec)?;
            let (uid, intent) = (caller.uid, intent.into());
            let proposal = status::Proposal { uid, scope, ask, ranks, intent, name, time_limit, priority };
            return Ok(Some(Question::Plan(Box::new(proposal))));
        }
        Command::Drain { gpus, reason } => {
            let gpus = select_gpus(&cx.node.inventory, &gpus).map_err(Invalid::from)?;
            gpus.iter().for_each(|&gpu| parts.health.drain(cx, gpu, reason.clone()));
            return Ok(Some(Question::Drained(gpus)));
        }
    };
    cx.reply(call, reply);
    Ok(None)
}

fn cancel(
    cx: &mut Context,
    parts: &mut Parts,
    actor: &Actor,
    selection: &Selection,
) -> Result<Reply, Refusal> {
    let (mut jobs, unknown) = Jobs::of(parts).select(actor, selection)?;
    // The ranks' lease ends with its reservation, whose id is the job's.
    let lease = |id| parts.book.leases().get(id);
    let reservations = jobs.iter().filter(|job| lease(job.id).is_some_and(|it| it.reservation().is_some()));
    let reservations = BTreeSet::from_iter(reservations.map(|job| job.id));
    jobs.retain(|job| lease(job.id).and_then(|it| it.parent).is_none_or(|id| !reservations.contains(&id)));
    let leases = jobs.iter().filter_map(|job| parts.book.leases().get(job.id));
    let spared = leases.filter(|lease| termination::spares_holder(lease)).map(|lease| lease.id).collect();
    for &Job { id, uid, stage } in &jobs {
        let refusal = Refusal::cancelled(actor.uid, uid);
        match stage {
            Stage::Gathering => {
                let outcome = parts.gathering.refuse(cx.now, id, refusal);
                outcome.into_iter().for_each(|outcome| joining::leave_gathering(cx, parts, outcome));
            }
            Stage::Queued => leaving::refuse(cx, parts, id, &refusal),
            Stage::Absent => parts.queue.cancel_absent(cx, id, actor.uid),
            Stage::Running => {
                termination::begin(cx, &mut parts.book, id, Cause::Cancelled(actor.uid));
            }
        }
    }
    Ok(Reply::Cancelled { jobs, unknown, spared })
}

/// Returns the lease, unless the request had none yet.
fn release(
    cx: &mut Context,
    parts: &mut Parts,
    actor: &Actor,
    target: Target,
    force: bool,
) -> Result<Option<LeaseId>, Refusal> {
    let (leases, mark) = (parts.book.leases(), target.key().and_then(|key| parts.book.seat_of(key)));
    let id = match (&target, leases.lease_of(mark)) {
        (&Target::Lease(id), _) | (_, Some(id)) => id,
        (Target::Request(key), None) => {
            joining::withdraw(cx, parts, key, Refusal::Withdrawn);
            return Ok(None);
        }
    };
    let lease = leases.get(id).ok_or_else(|| match parts.queue.get(id) {
        Some(_) => Refusal::StillWaiting(id),
        None => Refusal::UnknownLease(id.to_string()),
    })?;
    if !actor.controls(lease.uid) {
        return Err(Refusal::NotYours(id));
    }
    let marks = |lease: &Lease| Vec::from_iter(lease.holding_seats().map(|seat| seat.mark));
    if !force {
        if mark.is_none() {
            termination::check_release(cx, lease, actor)?;
        }
        let marks = mark.map_or_else(|| marks(lease), |mark| vec![mark]);
        if let Some(&process) = actor.lineage.first() {
            let gpus = returning::given_up(&parts.book, &marks, process);
            parts.health.note_release(cx.now, process, gpus);
        }
        marks.into_iter().for_each(|mark| parts.book.release(cx, actor, mark));
        return Ok(Some(id));
    }
    termination::check_force(cx, leases, lease, actor)?;
    // Innermost first, so that no seat is left waiting for those inside it.
    for mark in Vec::from_iter(leases.inwards(lease).flat_map(marks)).into_iter().rev() {
        let waiters = Vec::from_iter(parts.queue.within(Some(mark)));
        waiters.into_iter().for_each(|id| leaving::refuse(cx, parts, id, &Refusal::ParentEnded));
        parts.book.end(cx, mark);
    }
    Ok(Some(id))
}

fn stop(cx: &mut Context, parts: &mut Parts, if_idle: bool) -> Result<Reply, Refusal> {
    if if_idle && !parts.is_idle() {
        return Err(Refusal::NotIdle);
    }
    let gathering = parts.gathering.remove_all();
    leaving::fail(cx, parts, &gathering, None, &Refusal::Stopped);
    let waiters = Vec::from_iter(parts.queue.all().map(|waiter| waiter.id));
    waiters.into_iter().for_each(|id| leaving::refuse(cx, parts, id, &Refusal::Stopped));
    cx.effects.push(Effect::Exit);
    Ok(Reply::Stopping { leases: parts.book.leases().all().len() })
}
