//! NVIDIA's Xid events, and which of them mean that a GPU is faulty.

use std::{collections::BTreeMap, thread, time::Duration};

use super::{
    Device, Error, Nvml, NvmlGpu,
    library::{EventSet, InstanceIds},
};
use crate::inventory::GpuKey;

const FELL_OFF_THE_BUS: u64 = 79;

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub gpus: Vec<GpuKey>,
    /// `None` for a loss that no event told of.
    pub xid: Option<u64>,
    /// Whether the driver has lost the GPU, and so may no longer count it.
    pub is_lost: bool,
}

pub struct Xids {
    events: Result<EventSet, Error>,
    gpus: BTreeMap<GpuKey, (Device, InstanceIds)>,
    refusals: BTreeMap<GpuKey, Error>,
}

impl Xids {
    pub fn listen<'a>(nvml: &Nvml, gpus: impl Iterator<Item = (GpuKey, &'a NvmlGpu)>) -> Self {
        let mut xids = Self { events: EventSet::new(nvml), gpus: BTreeMap::new(), refusals: BTreeMap::new() };
        let mut cards = BTreeMap::new();
        for (key, gpu) in gpus {
            let register = || xids.events.as_ref().map_err(Error::clone)?.report_xids_of(&gpu.card);
            match cards.entry(key.bus_id).or_insert_with(register) {
                Ok(()) => _ = xids.gpus.insert(key, (gpu.card.clone(), gpu.instance)),
                Err(error) => _ = xids.refusals.insert(key, error.clone()),
            }
        }
        xids
    }

    /// Why this GPU's Xids go unseen, if they do.
    pub fn refusal(&self, gpu: GpuKey) -> Option<&Error> {
        self.refusals.get(&gpu)
    }

    /// Waits for the next Xid, and returns it if it is a fault.
    pub fn next_fault(&self, limit: Duration) -> Option<Fault> {
        let Ok(Ok(xid)) = self.events.as_ref().map(|events| events.wait(limit)) else {
            // While a GPU is lost, every wait fails at once.
            thread::sleep(limit);
            let lost =
                self.gpus.iter().filter(|(_, (card, _))| card.uuid().is_err_and(|error| error.is_lost()));
            return Some(Fault { gpus: lost.map(|(&key, _)| key).collect(), xid: None, is_lost: true });
        };
        let xid = xid.filter(|xid| !leaves_the_gpu_healthy(xid.number))?;
        let covers =
            |named: Option<u32>, own: Option<u32>| named.zip(own).is_none_or(|(named, own)| named == own);
        let concerned = self.gpus.iter().filter(|(_, (card, instance))| {
            *card == xid.card
                && covers(xid.instance.gpu, instance.gpu)
                && covers(xid.instance.compute, instance.compute)
        });
        let gpus = concerned.map(|(&key, _)| key).collect();
        Some(Fault { gpus, xid: Some(xid.number), is_lost: xid.number == FELL_OFF_THE_BUS })
    }
}

/// By the immediate action in NVIDIA's Xid catalog.
fn leaves_the_gpu_healthy(xid: u64) -> bool {
    let restart_the_application = matches!(
        xid,
        8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 60 | 68..=72 | 75..=77 | 80 | 82..=86 | 88 | 89 | 94
            | 96..=105 | 126..=135 | 139
    );
    let ignore =
        [37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161].contains(&xid);
    // 45 follows another Xid or a kill. Programs cause 109, which NVIDIA's Kubernetes plugin passes over
    // too; a GPU that does need a reset then says so in its next reading.
    restart_the_application || ignore || matches!(xid, 45 | 109)
}
