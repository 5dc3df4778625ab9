//! Where a request is served from, and which launch it is part of.
//!
//! A request from inside a seat with GPUs is served from that seat. It takes the seat's place instead
//! if a launcher's hook took that for the process that asks, or if the shell that asks took it.

use std::sync::Arc;

use gpubroker_proto::v1::Launcher;

use super::{
    book::Leases,
    descent::{Window, branch_of},
    lease::{Holder, Life, Origin, Seat},
    named_lease,
    refusal::{MAX_NESTING, Refusal},
    request::{Caller, Candidate, Member, Membership, Request},
    reservation,
};
use crate::{
    environment::{self, Enclosure, Intent, Spec, Start},
    ids::{Process, ScopeId},
    placement::{Ask, Node},
};

/// A refusal, and the launch that fails with it.
pub(super) type Rejected = (Refusal, Option<Box<Membership>>);

/// The seats that a caller runs in.
#[derive(Clone, Copy)]
struct Around<'a> {
    innermost: Option<&'a Seat>,
    /// The nearest with GPUs, since a seat without any has nothing to serve from.
    parent: Option<&'a Seat>,
}

pub(super) fn admit(node: &Node, leases: &Leases, request: Request) -> Result<Member, Rejected> {
    let Request { key, reattach, caller, candidates, terms } = request;
    let named = terms.as_ref().map_or(Ok(None), |terms| match terms.spec.options.lease.as_str() {
        "" => reservation::named_by(leases, caller.uid, &terms.spec),
        id => named_lease::seat(leases, caller.uid, id).map(Some),
    });
    let mut around = match named {
        Ok(Some(seat)) => Around::seat(leases, Some(seat)),
        _ => Around::caller(leases, &caller),
    };
    let own_shell = terms.as_ref().ok().and_then(|terms| terms.origin.shell());
    let last = around.innermost.filter(|seat| own_shell.is_some() && seat.origin.shell() == own_shell);
    around = last.map_or(around, |seat| Around::outside(leases, seat));
    let mut replaces = last.map(|seat| seat.mark);
    let (mut candidate, mut is_alone) = (around.believe(&caller, &candidates), false);
    if let Some(hook) = around.parent.filter(|seat| seat.origin.from_hook && last.is_none()) {
        let outer = Around::outside(leases, hook);
        let own = outer.believe(&caller, &candidates);
        let is_a_process = terms.as_ref().is_ok_and(|terms| matches!(terms.holder, Holder::Process(_)));
        let from_hook = terms.as_ref().is_ok_and(|terms| terms.origin.from_hook);
        if is_a_process && !reattach && is_the_rank(hook, &caller, own) {
            (around, candidate, replaces) = (outer, own, Some(hook.mark));
        } else if !from_hook && own.is_some_and(|own| is_inherited(own, hook)) {
            // Each rank has a seat of its own to be served from, so there is nothing to gather.
            (candidate, is_alone) = (own, true);
        }
    }

    let rank = candidate.map(|candidate| candidate.rank.clone()).transpose();
    let (membership, start) = rank.map_err(|invalid| (invalid.into(), None))?.unzip();
    let has_fellows = membership.as_ref().is_some_and(|membership| membership.size > 1);
    let membership = membership.filter(|_| !is_alone);
    let reject = |refusal: Refusal| (refusal, membership.clone().map(Box::new));
    let terms = terms.map_err(|invalid| reject(invalid.into()))?;
    named.map_err(reject)?;
    let (time_limit, priority) = (terms.spec.options.time_limit, terms.spec.options.priority);
    let (ask, intent) =
        around.resolve(node, leases, &caller, terms.spec, &start.unwrap_or_default()).map_err(reject)?;
    let member = Member {
        key,
        caller: caller.process,
        foreign_mark: caller.foreign_mark,
        holder: terms.holder,
        scope: around.scope(),
        replaces,
        membership,
        ask,
        intent: Arc::new(intent),
        timeout: terms.timeout,
        time_limit: time_limit.and_then(|limit| limit.try_into().ok()),
        priority,
        name: terms.name,
        label: terms.label,
        origin: Origin { inside: around.innermost.map(|seat| seat.mark), ..terms.origin },
        notice: None,
    };
    match is_alone && has_fellows && member.sees_fellows() {
        true => Err((Refusal::HookHidesFellows, None)),
        false => Ok(member),
    }
}

/// As for a rank of an `mpirun` that the caller would run.
pub(super) fn admit_plan(
    node: &Node,
    leases: &Leases,
    caller: &Caller,
    spec: Spec,
) -> Result<(ScopeId, Ask, Intent), Refusal> {
    let (around, start) = (Around::caller(leases, caller), Start::planned(&spec.caller));
    around.resolve(node, leases, caller, spec, &start).map(|(ask, intent)| (around.scope(), ask, intent))
}

impl<'a> Around<'a> {
    fn caller(leases: &'a Leases, caller: &Caller) -> Self {
        let mut seats =
            [caller.named_mark, caller.inherited_mark].into_iter().filter_map(|mark| leases.seat(mark?));
        let seat =
            seats.find(|(lease, seat)| lease.uid == caller.uid && seat.is_live()).map(|(_, seat)| seat);
        let around = match seat {
            Some(seat) if is_in_a_later_window(seat, caller) || is_a_later_command(seat, caller) => {
                Self::outside(leases, seat)
            }
            _ => Self::seat(leases, seat),
        };
        // A job that a hooked task submits inherits its variables, and has nothing to do with its seat.
        let runs_in = |seat: &Seat| {
            caller.process.is_none()
                || caller.inherited_mark == Some(seat.mark)
                || holder(seat).is_some_and(|holder| caller.lineage.contains(&holder))
        };
        match around.parent {
            Some(hook) if hook.origin.from_hook && !runs_in(hook) => Self::outside(leases, hook),
            _ => around,
        }
    }

    fn outside(leases: &'a Leases, seat: &Seat) -> Self {
        Self::seat(leases, leases.outwards(seat.mark).nth(1).filter(|seat| seat.is_live()))
    }

    fn seat(leases: &'a Leases, innermost: Option<&'a Seat>) -> Self {
        let has_gpus = |seat: &&Seat| !seat.placement.holdings.is_empty();
        Self { innermost, parent: innermost.and_then(|seat| leases.outwards(seat.mark).find(has_gpus)) }
    }

    fn scope(self) -> ScopeId {
        self.parent.map(|seat| seat.mark)
    }

    /// A launcher above the parent's holder started the parent, and not this request.
    fn believe<'c>(self, caller: &Caller, candidates: &'c [Candidate]) -> Option<&'c Candidate> {
        let generation = |process: Process| caller.lineage.iter().position(|&ancestor| ancestor == process);
        candidates.iter().find(|candidate| match (self.parent, candidate.launcher) {
            (None, _) => true,
            (Some(parent), Some(launcher)) => {
                holder(parent).and_then(generation).is_none_or(|holder| generation(launcher) <= Some(holder))
            }
            (Some(parent), None) => !is_inherited(candidate, parent),
        })
    }

    fn resolve(
        self,
        node: &Node,
        leases: &Leases,
        caller: &Caller,
        spec: Spec,
        start: &Start,
    ) -> Result<(Ask, Intent), Refusal> {
        if self.parent.is_some_and(|seat| leases.outwards(seat.mark).nth(MAX_NESTING - 1).is_some()) {
            return Err(Refusal::TooDeep);
        }
        let enclosure = Enclosure {
            fence: self.innermost.and_then(|seat| leases.fence_around(seat.mark)),
            has_parents_variables: self.parent.is_some() && self.scope() == caller.named_mark,
        };
        Ok(environment::resolve(node, spec, start, &enclosure)?)
    }
}

fn holder(seat: &Seat) -> Option<Process> {
    match seat.life {
        Life::Held(Holder::Process(holder), _) => Some(holder),
        _ => None,
    }
}

/// Whether the seat's shell started the caller after it had left the seat.
fn is_a_later_command(seat: &Seat, caller: &Caller) -> bool {
    let has_left = |shell: &Process| seat.spared.contains(shell) || !seat.processes().contains(shell);
    let command = seat.origin.shell().filter(has_left).and_then(|shell| branch_of(shell, &caller.lineage));
    command.zip(seat.stay).is_some_and(|(command, stay)| stay.ended_before(command))
}

fn is_in_a_later_window(seat: &Seat, caller: &Caller) -> bool {
    let is_server = |process| seat.windows.iter().any(|window| window.server == process);
    Window::around(&caller.lineage, is_server).is_some_and(|window| window.is_later_than(&seat.windows))
}

fn is_inherited(candidate: &Candidate, seat: &Seat) -> bool {
    candidate.claim.is_some_and(|claim| seat.origin.claims.contains(&claim))
}

/// Whether the hook took its seat for the very process that this request is for.
fn is_the_rank(hook: &Seat, caller: &Caller, candidate: Option<&Candidate>) -> bool {
    let start = candidate.and_then(|candidate| candidate.rank.as_ref().ok());
    // Flux's shell holds the seats of its children.
    let generations = if start.is_some_and(|(_, start)| start.launcher == Launcher::Flux) { 2 } else { 1 };
    // After a restart, it asks again for a seat that it has given up.
    let is_holder =
        |process: &Process| Some(*process) == holder(hook) || hook.spared.first() == Some(process);
    caller.lineage.iter().take(generations).any(is_holder)
}
