//! NVIDIA's Xid events.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use nvml_wrapper::{Device, EventSet, bitmasks::event::EventTypes, enums::event::XidError, error::NvmlError};

use crate::inventory::BusId;

/// Xids that a faulty program causes on a healthy GPU, as NVIDIA's Kubernetes device plugin lists them.
const APPLICATION_XIDS: [u64; 6] = [13, 31, 43, 45, 68, 109];
/// NVML's number for an Xid that it cannot name.
const UNKNOWN_XID: u64 = 999;
const WAIT_MILLISECONDS: u32 = 60_000;
/// While a GPU is lost, every wait fails at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

type Cards = BTreeMap<BusId, Arc<Device<'static>>>;

/// An endless, blocking stream of hardware Xids. One on a MIG parent concerns all its instances.
pub struct Faults {
    events: EventSet<'static>,
    cards: Cards,
}

impl Faults {
    pub(super) fn register(mut cards: Cards) -> Option<Self> {
        let xids = EventTypes::CRITICAL_XID_ERROR;
        cards.retain(|_, card| card.supported_event_types().is_ok_and(|types| types.contains(xids)));
        // A failed registration frees the set, so start again without that GPU.
        loop {
            let empty = cards.values().next()?.nvml().create_event_set().ok()?;
            let registered = cards.iter().try_fold(empty, |events, (&bus_id, card)| {
                card.register_events(xids, events).map_err(|failure| (bus_id, failure.error))
            });
            match registered {
                Ok(events) => return Some(Self { events, cards }),
                Err((bus_id, error)) => {
                    tracing::warn!("Xids of the GPU at {bus_id} will go unseen: {error}");
                    cards.remove(&bus_id);
                }
            }
        }
    }

    /// By handle first, because a GPU that fell off the bus answers no question.
    fn bus_id(&self, device: &Device) -> Option<BusId> {
        // SAFETY: the handles are only compared.
        let is_it = |card: &Device| unsafe { card.handle() == device.handle() };
        let known = self.cards.iter().find_map(|(&bus_id, card)| is_it(card).then_some(bus_id));
        known.or_else(|| device.pci_info().ok()?.bus_id.parse().ok())
    }
}

impl Iterator for Faults {
    type Item = (BusId, u64);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.events.wait(WAIT_MILLISECONDS) {
                Ok(event) => {
                    let xid = match event.event_data {
                        Some(XidError::Value(xid)) if !APPLICATION_XIDS.contains(&xid) => xid,
                        Some(XidError::Unknown) => UNKNOWN_XID,
                        _ => continue,
                    };
                    if let Some(bus_id) = self.bus_id(&event.device) {
                        return Some((bus_id, xid));
                    }
                }
                Err(NvmlError::Timeout) => {}
                Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    }
}
