//! Whose turn it is on each GPU, among the waiters of all of a node's brokers.
//!
//! A waiter wants the GPUs that it may use once it would fit if the recent leases were gone. Each GPU is
//! for the oldest want. All brokers agree on that, so none starves and no two deadlock.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use crate::{
    ids::Moment,
    inventory::GpuIndex,
    ledger::{
        book::Leases,
        context::Context,
        posts::{Locks, Stamp},
    },
    placement::{Demand, Drawbacks, GpuSet, Supply},
};

const ALWAYS_RECENT: Duration = Duration::from_secs(60);
/// Younger lines get their turn as the older ones end.
const LINES_WITH_TURNS: usize = 64;

#[derive(Default)]
pub(super) struct Turns {
    /// The arrival of this broker's oldest waiter that wants each GPU.
    wanted: BTreeMap<GpuIndex, Stamp>,
    awaited: BTreeMap<GpuIndex, Stamp>,
    /// For waiters that need more from other brokers. The policy keeps nothing for those, so this does.
    blocked: GpuSet,
    leased: GpuSet,
    /// For launches that span nodes, which have had their turn.
    reserved: GpuSet,
}

impl Turns {
    /// `in_service` is what would be free if every lease of every broker ended. `waiters` are the lines' fronts,
    /// with their arrivals.
    pub(super) fn new(
        cx: &Context,
        (leases, reserved): (&Leases, GpuSet),
        (in_service, drawbacks): (&Supply, &Drawbacks),
        theirs: &Locks,
        mut waiters: Vec<(Moment, &Demand)>,
    ) -> Self {
        let leased = leases.within(None).flat_map(|lease| lease.holdings()).map(|held| held.device.gpu);
        let (node, mut turns) = (&*cx.node, Self { leased: leased.collect(), reserved, ..Self::default() });
        let Some(resources) = leases.resources(None) else { return turns };
        if waiters.len() > LINES_WITH_TURNS {
            waiters.select_nth_unstable_by_key(LINES_WITH_TURNS, |(arrival, _)| *arrival);
            waiters.truncate(LINES_WITH_TURNS);
        }
        waiters.sort_by_key(|(arrival, _)| *arrival);
        let mut recent_leases = Vec::from_iter(leases.within(None).take_while(|_| !waiters.is_empty()));
        recent_leases.sort_unstable_by_key(|lease| Reverse(lease.granted_at));
        let mut beside_lasting = in_service.clone();
        for (arrival, demand) in waiters {
            let (since, recent) = (Stamp::of(arrival), recent_after(cx.now, arrival));
            // What is lasting to one waiter is so to all later ones.
            while let Some(lease) = recent_leases.pop_if(|lease| Stamp::of(lease.granted_at) <= recent) {
                lease.holdings().for_each(|held| beside_lasting.subtract(node, held));
            }
            let mut free = beside_lasting.clone();
            let mut fits_without = |gpus| {
                free.remove(node, gpus);
                drawbacks.choose(node, resources, &free, demand).is_some()
            };
            let note = |posts: &mut BTreeMap<_, _>, gpus: GpuSet| {
                (gpus & demand.gpus()).iter().for_each(|gpu| _ = posts.entry(gpu).or_insert(since));
            };

            let lasting = gpus_where(&theirs.held, |_, hold| hold.since <= recent);
            if !fits_without(lasting) {
                // Or their broker would hand them on before this one saw them free.
                note(&mut turns.awaited, lasting);
                continue;
            }
            let others =
                gpus_where(&theirs.held, |_, _| true) | gpus_where(&theirs.wanted, |_, want| *want < since);
            if !(others | turns.blocked).is_empty() && !fits_without(others | turns.blocked) {
                let unwanted = demand.gpus().iter().filter(|gpu| !turns.wanted.contains_key(gpu));
                turns.blocked = turns.blocked | unwanted.collect();
            }
            note(&mut turns.wanted, demand.gpus());
        }
        turns
    }

    pub(super) fn posts(&self) -> Locks {
        Locks { wanted: self.wanted.clone(), awaited: self.awaited.clone(), ..Locks::default() }
    }

    /// The GPUs that none of this broker's waiters is to start on.
    pub(super) fn kept(&self, theirs: &Locks) -> GpuSet {
        let is_first = |gpu, since: &Stamp| self.wanted.get(&gpu).is_none_or(|own| since < own);
        let awaited =
            gpus_where(&theirs.awaited, |gpu, since| is_first(gpu, since) && !self.leased.contains(gpu));
        let kept = self.blocked | awaited | gpus_where(&theirs.wanted, is_first);
        kept.without(self.reserved)
    }
}

/// Leases from the later half of a wait are recent. So a waiter comes to outlast any stream of jobs, and
/// behind one that never ends, it keeps GPUs idle no longer than it had waited before.
fn recent_after(now: Moment, arrival: Moment) -> Stamp {
    let waited = now.since(arrival);
    Stamp::of(arrival + (waited / 2).min(waited.saturating_sub(ALWAYS_RECENT)))
}

fn gpus_where<T>(posts: &BTreeMap<GpuIndex, T>, test: impl Fn(GpuIndex, &T) -> bool) -> GpuSet {
    posts.iter().filter(|&(&gpu, post)| test(gpu, post)).map(|(&gpu, _)| gpu).collect()
}
