//! What drives the ledger: it takes inputs, steps, stores, and carries out the effects.

mod counters;
mod events;
mod handle;
mod hardware;
mod keeper;
mod locker;
mod monitor;
mod signals;
mod step;
mod surveyor;
mod task;
mod tracker;

#[cfg(test)]
mod tests;

pub use counters::Counters;
pub use handle::{Handle, Replies};
pub use keeper::keep_locks;
pub use signals::finish_signalling;
pub use step::{Nowhere, step};
pub use task::{Config, Ending, start};
