//! Putting the ledger's questions to the drivers. Each GPU has a thread, so that one hung call
//! stalls neither the broker nor the other GPUs. Dropping it lets go of the drivers.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Weak, mpsc},
    thread,
    time::Duration,
};

use super::handle::{Handle, Message};
use crate::{
    driver::{self, Driver, GpuProcess},
    ids::BrokerTag,
    ledger::{Drivers, Fault, Input, Occupant, Reading, Sensor, Usage},
    placement::Node,
    processes,
};

/// The drivers stay loaded for this long after the monitor has gone.
const WAIT_FOR_FAULTS: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    probe: Probe,
    threads: BTreeMap<Sensor, mpsc::Sender<()>>,
}

#[derive(Clone)]
struct Probe {
    node: Arc<Node>,
    driver: Arc<Driver>,
    tag: BrokerTag,
    engine: Handle,
}

/// What the ledger may ask of the drivers.
pub(super) fn describe(node: &Node, driver: &Driver) -> Drivers {
    let pool = || node.pool.iter().map(|&index| (index, node.inventory.gpu(index)));
    // The loss of one outside the pool renumbers the others too.
    let gpus = node
        .inventory
        .indexed_gpus()
        .filter(|(_, gpu)| driver.watches(gpu))
        .map(|(index, _)| Sensor::Gpu(index));
    let nics = (!node.is_simulated && !node.inventory.nics.is_empty()).then_some(Sensor::Nics);
    Drivers {
        sensors: gpus.chain(nics).collect(),
        unavailable_checks: pool().map(|(index, gpu)| (index, driver.unavailable_checks(gpu))).collect(),
        nvidia_version: driver.nvidia_version.clone(),
        has_locks: !node.is_simulated && !node.inventory.gpus.is_empty(),
    }
}

impl Monitor {
    pub(super) fn start(node: Arc<Node>, driver: Driver, tag: BrokerTag, engine: Handle) -> Self {
        let driver = Arc::new(driver);
        if driver.nvidia_version.is_some() {
            let (driver, engine) = (Arc::downgrade(&driver), engine.clone());
            spawn("faults", move || report_faults(&driver, &engine));
        }
        Self { probe: Probe { node, driver, tag, engine }, threads: BTreeMap::new() }
    }

    pub(super) fn ask(&mut self, sensor: Sensor) {
        let thread = match self.threads.entry(sensor) {
            Entry::Occupied(thread) => thread.into_mut(),
            Entry::Vacant(slot) => {
                let (sender, questions) = mpsc::channel();
                let probe = self.probe.clone();
                spawn("monitor", move || {
                    for () in questions {
                        let reading = probe.read(sensor);
                        probe.engine.post(Message::Read { node: Arc::clone(&probe.node), sensor, reading });
                    }
                });
                slot.insert(sender)
            }
        };
        // With no thread there is no answer, which the ledger takes for a hung driver.
        thread.send(()).ok();
    }
}

impl Probe {
    fn read(&self, sensor: Sensor) -> Reading {
        let inventory = &self.node.inventory;
        let Sensor::Gpu(gpu) = sensor else {
            return Reading::Ports(
                inventory.nics.iter().filter_map(|nic| self.driver.active_ports(nic)).collect(),
            );
        };
        match self.driver.read(inventory.gpu(gpu)) {
            driver::Reading::Answered(sample) => Reading::Usage(Usage {
                occupants: sample
                    .processes
                    .into_iter()
                    .flatten()
                    .map(|process| self.identify(&process))
                    .collect(),
                memory_bytes: sample.memory_used_bytes,
                unlisted_bytes: sample.unlisted_bytes,
                utilization_percent: sample.utilization_percent,
            }),
            driver::Reading::Lost => Reading::Lost,
            driver::Reading::Failed(error) => Reading::Failed(error),
            driver::Reading::Changed => {
                self.engine.post(Message::NodeChanged);
                Reading::Failed("it has changed, and is being looked at again".to_owned())
            }
        }
    }

    fn identify(&self, &GpuProcess { pid, memory_bytes, computes, draws }: &GpuProcess) -> Occupant {
        let name = "an unknown process".to_owned();
        let unknown = Occupant { pid, name, memory_bytes, computes, draws, ..Occupant::default() };
        let Some((found, uid)) = processes::snapshot(pid).zip(processes::owner(pid)) else { return unknown };
        let marks = processes::marks_of(self.tag, pid).unwrap_or_default();
        Occupant {
            name: found.name,
            identity: Some((found.process, uid)),
            proof: marks.first().and_then(|_| processes::proof_of(pid).ok()?),
            is_in_a_closed_container: processes::is_in_a_closed_container(pid),
            marks,
            ..unknown
        }
    }
}

fn report_faults(driver: &Weak<Driver>, engine: &Handle) {
    while let Some(driver) = driver.upgrade() {
        let Some(driver::Fault { gpus, xid, is_lost }) = driver.next_fault(WAIT_FOR_FAULTS) else { continue };
        for gpu in gpus {
            let fault = xid.map_or_else(Fault::lost, |xid| Fault { reason: format!("Xid {xid}"), is_lost });
            engine.tell(Input::Fault(gpu, fault));
        }
    }
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.inspect_err(|error| tracing::error!(%error, name, "cannot start a thread")).is_ok()
}
