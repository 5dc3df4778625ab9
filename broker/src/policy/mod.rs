//! Who goes next. Pure: a snapshot goes in, and decisions with their reasons come out.
//!
//! No constant here is a time, so the rule is the same whether jobs take milliseconds or days.

mod decision;
mod forecast;
mod history;
mod order;
mod pass;
mod patience;
mod pool;
mod reservation;
mod snapshot;
mod users;

pub use decision::{Decision, Outcome, Reason};
pub use forecast::Forecast;
pub use history::{History, Profile, REMEMBERED};
pub use pool::{OneNode, Pool};
pub use snapshot::{Mode, Priority, Rules, Running, Snapshot, Waiting};

use crate::placement::Share;

/// A decision for every waiter.
pub fn decide<P: Pool>(snapshot: &Snapshot<'_, P>) -> Outcome<P::Holding> {
    pass::run(snapshot, Share::NONE)
}

/// The same, but only as far as any can start.
pub fn decide_starts<P: Pool>(snapshot: &Snapshot<'_, P>) -> Outcome<P::Holding> {
    let waiters = || snapshot.waiting.iter().filter(|waiter| !waiter.is_held);
    match waiters().any(|waiter| snapshot.fits(waiter.demand, &snapshot.free)) {
        true => pass::run(snapshot, waiters().map(|waiter| P::size(waiter.demand)).min().unwrap_or_default()),
        false => Outcome::new(),
    }
}
