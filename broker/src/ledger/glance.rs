//! The ledger as it stands, for totals and metrics. Unlike `status` it asks no driver and explains no
//! wait, so it is cheap and never waits.

use super::{
    context::Context,
    parts::Parts,
    report::{GpuCondition, Listing},
};
use crate::ids::{Moment, Uid};

#[derive(Debug)]
pub struct Glance {
    pub at: Moment,
    pub listing: Listing,
    pub gpus: Vec<GpuCondition>,
    /// Who waits in the node's own queue, and since when.
    pub waiting: Vec<(Uid, Moment)>,
}

impl Glance {
    pub(super) fn of(at: Moment, cx: &Context, parts: &Parts) -> Self {
        let gpus =
            cx.node.inventory.indexed_gpus().map(|(gpu, _)| parts.health.condition(cx, &parts.book, gpu));
        let waiters = parts.queue.all().filter(|waiter| waiter.scope().is_none());
        Self {
            at,
            listing: super::status::listing(cx, parts),
            gpus: gpus.collect(),
            waiting: waiters.map(|waiter| (waiter.leader().key.uid, waiter.since)).collect(),
        }
    }
}
