//! Ending a job at its time limit or the idle limit, or when it is cancelled: SIGTERM, and later SIGKILL.
//!
//! Signals free nothing. The lease ends as any other does, once its processes have.

use std::{collections::BTreeMap, time::Duration};

use super::{
    book::{Book, Leases},
    context::Context,
    effect::{Effect, Signal, Signalling},
    input::Actor,
    lease::{Cause, GRACE, Lease, Life, Seat, Termination},
    refusal::Refusal,
};
use crate::ids::{LeaseId, Mark, Process};

/// SIGKILL is repeated for what was forked meanwhile, and ever more rarely for what is stuck in the kernel.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Holders that count as their seats' jobs, though they did not ask to.
pub(super) type Holders = BTreeMap<Mark, Process>;

/// Ends the lease's job and those started in it. One that is being ended keeps its cause and its time.
pub(super) fn begin(cx: &mut Context, book: &mut Book, id: LeaseId, cause: Cause) {
    let family = book.leases().family(id);
    let leases = || family.iter().filter_map(|&id| book.leases().get(id));
    if !leases().flat_map(|lease| &lease.seats).any(Seat::is_live) {
        return;
    }
    for member in Vec::from_iter(leases().filter(|lease| lease.termination.is_none()).map(|lease| lease.id)) {
        book.set_termination(cx, member, Termination { cause, since: cx.now });
        let notice = book.leases().get(member).filter(|_| member == id).map(|lease| notice(cx, lease, cause));
        send(cx, book, member, Signal::Term, notice, &Holders::new());
    }
}

pub(super) fn warn(cx: &mut Context, book: &Book, id: LeaseId, warning: String, holders: &Holders) {
    send(cx, book, id, Signal::Warn, Some(warning), holders);
}

pub(super) fn act_on_deadlines(cx: &mut Context, book: &mut Book) {
    while let Some(id) = book.pop_signal_due(cx.now) {
        let Some(termination) = book.leases().get(id).and_then(|lease| lease.termination) else {
            begin(cx, book, id, Cause::TimeLimit);
            continue;
        };
        let overdue = cx.now.since(termination.kill_at());
        book.signal_again_at(id, cx.now + overdue.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        send(cx, book, id, Signal::Kill, None, &Holders::new());
    }
}

/// Whether the end of its job leaves its holder alone: an engine, or whoever read `acquire --json`.
pub(super) fn spares_holder(lease: &Lease) -> bool {
    lease.seats.iter().any(|Seat { life, origin, .. }| {
        let is_a_shells = origin.asker.as_ref().is_some_and(|asker| asker.shell.is_some());
        matches!(life, Life::Held(..))
            && origin.command.is_none()
            && origin.reservation.is_none()
            && !is_a_shells
    })
}

/// A release from outside would free nothing while a command that has the lease's mark runs.
pub(super) fn check_release(cx: &Context, lease: &Lease, actor: &Actor) -> Result<(), Refusal> {
    let runs = |seat: &Seat| running_command(seat).filter(|&it| cx.observer.mark(it) == Some(seat.mark));
    match lease.seats.iter().find_map(runs) {
        Some(command) if !lease.seats.iter().any(|seat| is_asked_by(seat, actor)) => {
            Err(Refusal::CommandRuns { lease: lease.id, pid: command.pid })
        }
        _ => Ok(()),
    }
}

/// A lease is not forced away from its own command, unless that asks for it or has outlived SIGKILL.
pub(super) fn check_force(
    cx: &Context,
    leases: &Leases,
    lease: &Lease,
    actor: &Actor,
) -> Result<(), Refusal> {
    let runs = |seat: &Seat| running_command(seat).filter(|_| !is_asked_by(seat, actor));
    let mut unkilled =
        leases.inwards(lease).filter(|each| each.termination.is_none_or(|it| cx.now < it.kill_at()));
    match unkilled.find_map(|each| each.seats.iter().find_map(runs)) {
        Some(command) => Err(Refusal::CommandRuns { lease: lease.id, pid: command.pid }),
        None => Ok(()),
    }
}

fn running_command(seat: &Seat) -> Option<Process> {
    seat.origin.command.filter(|command| seat.processes().contains(command))
}

/// Whether the actor acts for the seat's command, or for the shell that took the seat for it.
fn is_asked_by(seat: &Seat, actor: &Actor) -> bool {
    let asker = seat.origin.asker.as_ref().map(|asker| asker.process);
    seat.origin.command.into_iter().chain(asker).any(|process| actor.lineage.contains(&process))
}

fn send(
    cx: &mut Context,
    book: &Book,
    id: LeaseId,
    signal: Signal,
    mut notice: Option<String>,
    holders: &Holders,
) {
    let Some(lease) = book.leases().get(id) else { return };
    for seat in lease.seats.iter().filter(|seat| seat.is_live()) {
        let command = seat.origin.command.or(holders.get(&seat.mark).copied());
        cx.effects.extend(book.search_for(seat.mark).map(|mut search| {
            // A script that is in the seat must not go on to its next command.
            search.known.extend(seat.origin.asker.iter().map(|asker| asker.process));
            Effect::Signal(Box::new(Signalling {
                signal,
                lease: id,
                search,
                command: command.filter(|command| !seat.spared.contains(command)),
                granted_at: lease.granted_at,
                notice: notice.take(),
            }))
        }));
    }
}

fn notice(cx: &Context, lease: &Lease, cause: Cause) -> String {
    let what = match cause {
        Cause::TimeLimit => {
            let limit = humantime::format_duration(lease.time_limit.unwrap_or_default());
            let option = if lease.time_limit == cx.max_time { "serve --max-time" } else { "--time" };
            format!("has reached its time limit of {limit} ({option})")
        }
        Cause::Idle => "has left its GPUs idle while another job waits (serve --idle-limit)".to_owned(),
        Cause::Cancelled(by) if by == lease.uid => "was cancelled".to_owned(),
        Cause::Cancelled(by) => format!("was cancelled by the admin (uid {})", by.0),
    };
    let next = match cx.observer.may_signal(lease.uid) {
        true => format!("sending SIGTERM, and SIGKILL in {} s", GRACE.as_secs()),
        false => "the broker may not signal it, so it runs on until you end it".to_owned(),
    };
    format!("gpubroker: lease {} {what}; {next}\n", lease.id)
}
