//! Carrying out the ledger's orders to signal a job.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use super::handle::Handle;
use crate::{
    ids::BrokerTag,
    ledger::{Input, Signal, Signalling},
    processes::{self, Found},
};

/// A search may be stuck behind a process that is stuck in the kernel.
const FINISH_WITHIN: Duration = Duration::from_secs(3);

/// How many threads have signals to send.
static SENDING: Mutex<usize> = Mutex::new(0);
static SENT: Condvar = Condvar::new();

/// For a broker that exits. The store already says that these jobs got SIGTERM, so the next sends only SIGKILL.
pub fn finish_signalling() {
    let sending = SENDING.lock().unwrap_or_else(PoisonError::into_inner);
    drop(SENT.wait_timeout_while(sending, FINISH_WITHIN, |threads| *threads > 0));
}

/// Looks at every process. That can block, so it runs on a thread.
pub(super) fn send(engine: Handle, tag: BrokerTag, orders: Vec<Signalling>) {
    *SENDING.lock().unwrap_or_else(PoisonError::into_inner) += 1;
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
        *SENDING.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        SENT.notify_all();
    });
}
