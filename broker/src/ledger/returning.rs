//! Requests from a process that has left a context on a GPU, and from its fellow workers.
//!
//! To anyone else that GPU is out of service, so these waiters take nothing from the queue by using it.

use std::collections::BTreeSet;

use super::{
    book::Book,
    health::Intruded,
    lease::{Holder, Life},
    queue::{Lane, Waiter},
    request::Member,
    scope::{Scope, Start},
};
use crate::{
    ids::{LeaseId, Mark, Process},
    inventory::GpuIndex,
    placement::{Ask, Demand, Drawbacks, GpuSet, Holding, Share, Supply},
};

/// The GPUs that a process gives up by releasing these seats, if it has been using them itself.
pub(super) fn given_up(book: &Book, marks: &[Mark], process: Process) -> Vec<GpuIndex> {
    let seats = marks.iter().filter_map(|&mark| book.leases().seat(mark)).map(|(_, seat)| seat);
    let own = seats.filter(|seat| match seat.life {
        Life::Held(Holder::Process(holder), _) => holder == process,
        _ => seat.origin.asker.as_ref().is_some_and(|asker| asker.process == process),
    });
    own.flat_map(|seat| seat.gpus()).collect()
}

/// The process that may compute in a standalone request's seat.
pub(super) fn worker(waiter: &Waiter) -> Option<Process> {
    let member = Some(waiter.leader())
        .filter(|member| member.membership.is_none() && member.origin.reservation.is_none())?;
    member.caller.filter(|&caller| !matches!(member.holder, Holder::Process(holder) if holder != caller))
}

/// New demands for the waiters that can use no other GPUs than those of their contexts. A process that
/// has several requests at once is an engine, and makes the later ones for its tasks.
pub(super) fn narrowed(scope: &Scope<'_>, book: &Book) -> Vec<(LeaseId, Demand)> {
    let mut seen = BTreeSet::new();
    let narrow = |waiter: &Waiter| {
        let process = worker(waiter).filter(|&process| seen.insert(process))?;
        let own: GpuSet = scope.health.contexts.gpus_of(process).collect();
        let is_wider = waiter.demand.gpus().iter().any(|gpu| !own.contains(gpu));
        if own.is_empty() || !is_wider || book.kept_by(process).next().is_some() {
            return None;
        }
        let mut ask = Ask::clone(&waiter.leader().ask);
        ask.allowed.retain(|device| own.contains(device.gpu));
        ask.narrowed_by.push("the GPUs on which it has a context".to_owned());
        Some((waiter.id, scope.demand(&[&ask]).ok()?))
    };
    waiters(scope).filter_map(narrow).collect()
}

/// The ask of a caller that says where CUDA has started. A driver shows no context before the first work.
/// What could never fit there is taken to be for a task.
pub(super) fn on_started_gpus(scope: &Scope<'_>, member: &Member) -> Option<Ask> {
    let started = Some(&member.intent.started_gpus).filter(|gpus| !gpus.is_empty())?;
    let mut ask = member.ask.clone();
    ask.allowed.retain(|device| started.contains(&device.gpu));
    ask.narrowed_by.push("the GPUs on which it has started CUDA".to_owned());
    let fits = Demand::within_limit(scope.node, &scope.resources, &BTreeSet::new(), None, &[&ask]).is_ok();
    fits.then_some(ask)
}

/// The first waiter that fits once the GPUs that only it and its fellows are on count as free.
pub(super) fn start(scope: &Scope<'_>, slow: GpuSet) -> Option<Start> {
    let mut candidates = waiters(scope).filter(|waiter| waiter.lane == Lane::Open).peekable();
    candidates.peek()?;
    let mut intruded = scope.health.intruded(scope.now);
    let unleased = Supply::new(scope.node, scope.resources.free());
    intruded.retain(|each| unleased.gpus().contains(each.gpu) && !slow.contains(each.gpu));
    candidates.find_map(|waiter| {
        let (process, wanted) = (worker(waiter)?, waiter.demand.gpus());
        let open = intruded.iter().filter(|each| wanted.contains(each.gpu) && admits(scope, each, waiter));
        let open: GpuSet = open.map(|each| each.gpu).collect();
        if open.is_empty() || is_over_limit(scope, waiter) {
            return None;
        }
        let mut free = scope.free();
        free.remove(scope.node, slow);
        let mut only_open = Supply::new(scope.node, unleased.shares().minus(unleased.shares()));
        let is_new = !open.iter().any(|gpu| scope.health.contexts.has(gpu, process));
        let fit =
            |free: &Supply| Drawbacks::default().choose(scope.node, &scope.resources, free, &waiter.demand);
        // A new worker spreads to a GPU of its own while there is one.
        if is_new && fit(&free).is_some() {
            return None;
        }
        for holding in open.iter().flat_map(|gpu| unleased.holdings(scope.node, gpu)) {
            free.add(scope.node, holding);
            only_open.add(scope.node, holding);
        }
        let holdings = fit(&only_open).or_else(|| fit(&free))?;
        let is_open = |holding: &Holding| open.contains(holding.device.gpu);
        holdings.iter().flatten().any(is_open).then_some((waiter.id, holdings))
    })
}

fn waiters<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Waiter> + use<'a> {
    let matters = scope.id.is_none() && !scope.health.contexts.is_empty();
    scope.queue.all().take_while(move |_| matters).filter(|waiter| waiter.scope().is_none())
}

/// A fellow that is not known to have given the GPU back may be computing. That stops no worker that is
/// on the GPU already, since a restarted broker knows nothing of idle workers.
fn admits(scope: &Scope<'_>, Intruded { gpu, intruders }: &Intruded, waiter: &Waiter) -> bool {
    let (contexts, Some(process)) = (&scope.health.contexts, worker(waiter)) else { return false };
    intruders.iter().all(|&(other, uid)| {
        uid == waiter.leader().key.uid
            && (contexts.has(*gpu, other) || contexts.has(*gpu, process))
            && (other == process || scope.observer.are_fellows(other, process))
    })
}

fn is_over_limit(scope: &Scope<'_>, waiter: &Waiter) -> bool {
    let own = scope.leases.within(None).filter(|lease| lease.uid == waiter.leader().key.uid);
    let held =
        own.flat_map(|lease| lease.holdings()).map(|held| scope.node.share_of_gpu(held.device, held.share));
    scope.rules.max_gpus_per_user.is_some_and(|most| held.sum::<Share>() + waiter.demand.size() > most)
}
