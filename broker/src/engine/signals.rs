//! Carrying out the ledger's orders to signal a job.

use super::handle::Handle;
use crate::{
    ids::BrokerTag,
    ledger::{Input, Signal, Signalling},
    processes::{self, Found},
};

/// Looks at every process. That can block, so it runs on a thread.
pub(super) fn send(engine: Handle, tag: BrokerTag, orders: Vec<Signalling>) {
    tokio::task::spawn_blocking(move || {
        let searches = Vec::from_iter(orders.iter().map(|order| order.search.clone()));
        let found = processes::find_marked(tag, &searches, &[], None).unwrap_or_else(|error| {
            // The commands still get their signal, and SIGKILL is repeated.
            tracing::warn!(%error, "cannot look for a job's processes");
            searches.iter().map(|_| Found::default()).collect()
        });
        for (order, found) in orders.iter().zip(found) {
            let found = [found.outside_windows, found.in_windows].concat();
            let signalled = processes::signal_seat(order, found, |text| engine.pass_on(order.lease, text));
            if order.signal != Signal::Warn {
                engine.tell(Input::Signalled(order.search.mark, signalled));
            }
        }
    });
}
