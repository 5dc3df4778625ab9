//! Users take turns: who holds how much, and who is owed more.

use std::collections::BTreeMap;

use super::{
    pool::Pool,
    snapshot::{Snapshot, Waiting},
};
use crate::{ids::Uid, placement::Share};

pub(super) struct Users {
    /// Everyone who runs or waits.
    held: BTreeMap<Uid, Share>,
    total_held: Share,
    gpus: Share,
    last: Option<Uid>,
}

impl Users {
    pub(super) fn new<P: Pool>(snapshot: &Snapshot<'_, P>) -> Self {
        let (gpus, last) = (P::total(&snapshot.in_service), snapshot.history.last_user());
        let mut users = Self { held: BTreeMap::new(), total_held: Share::NONE, gpus, last };
        let waiting = snapshot.waiting.iter().filter(|waiter| !waiter.is_held);
        waiting.for_each(|waiter| users.add(waiter.profile.uid, Share::NONE));
        for running in &snapshot.running {
            users.add(running.profile.uid, snapshot.pool.share(running.holding));
        }
        users
    }

    pub(super) fn add(&mut self, uid: Uid, share: Share) {
        *self.held.entry(uid).or_default() += share;
        self.total_held += share;
    }

    pub(super) fn held_by(&self, uid: Uid) -> Share {
        self.held.get(&uid).copied().unwrap_or_default()
    }

    pub(super) fn is_only_one(&self) -> bool {
        self.held.len() == 1
    }

    /// Whether the user holds an equal share, or more.
    pub(super) fn has_a_share(&self, uid: Uid) -> bool {
        self.held_by(uid).0 * self.held.len() as u64 >= self.gpus.0
    }

    /// One who has had the node to themselves is not, or their sweep would refill each GPU as it came free.
    pub(super) fn is_under_share<D>(&self, waiter: &Waiting<'_, D>) -> bool {
        let (uid, held) = (waiter.profile.uid, self.held_by(waiter.profile.uid));
        let is_alone = held == self.total_held && (held > Share::NONE || self.last == Some(uid));
        !self.has_a_share(uid) && !is_alone
    }
}
