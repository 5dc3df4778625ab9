//! The stored format: JSON records, apart from the ledger's own types so that those can change.
//!
//! GPUs and NICs are stored by address and name, since indices shift when hardware comes or goes.

mod seat;

use std::{collections::BTreeMap, time::Duration};

use seat::SeatRecord;
use serde::{Deserialize, Serialize};

use super::database::Rows;
use crate::{
    ids::{LeaseId, Moment, Process, RequestKey, Ticket, Uid},
    inventory::{GpuIndex, GpuKey, Inventory},
    ledger::{Change, Drains, Fault, Lease, Ledger, Place, Recovered},
    policy::Priority,
};

pub(super) const HEADER_KEY: &str = "header";

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub format: u32,
    pub boot_id: String,
    pub pid_namespace: u64,
    pub generation: u64,
    pub digest: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Seat(Box<SeatRecord>),
    Place {
        id: Option<u64>,
        ticket: u64,
        since: Duration,
        uid: u32,
        keys: Vec<String>,
        caller: Option<(u32, u64)>,
        #[serde(default)]
        has_turn: bool,
        /// Across users, and among its own.
        priority: Option<(i32, i32)>,
        #[serde(default)]
        name: String,
        #[serde(default)]
        label: String,
        cancelled_by: Option<u32>,
    },
    Drains(Vec<DrainRecord>),
}

#[derive(Serialize, Deserialize)]
struct DrainRecord {
    gpu: GpuKey,
    reason: String,
    is_fault: bool,
    /// A fault of which that is not known counts as one that lost the GPU.
    is_lost: Option<bool>,
}

/// The one field that every format's header must keep.
pub(super) fn format_of(header: &[u8]) -> Option<u32> {
    serde_json::from_slice::<serde_json::Value>(header).ok()?.get("format")?.as_u64()?.try_into().ok()
}

pub(super) fn generation_of(header: &[u8]) -> Option<u64> {
    serde_json::from_slice::<Header>(header).ok().map(|header| header.generation)
}

pub(super) fn to_json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("records have only string keys")
}

pub(super) fn key(change: Change) -> String {
    match change {
        Change::Seat(mark) => format!("seat/{:x}", mark.0),
        Change::Place(ticket) => format!("place/{}", ticket.0),
        Change::Drains => "drains".to_owned(),
    }
}

/// `None` if the ledger no longer has the record.
pub(super) fn encode(ledger: &Ledger, change: Change) -> Option<Vec<u8>> {
    let inventory = &ledger.node().inventory;
    let record = match change {
        Change::Seat(mark) => ledger
            .leases()
            .seat(mark)
            .map(|(lease, seat)| Record::Seat(Box::new(SeatRecord::new(inventory, lease, seat))))?,
        Change::Place(ticket) => {
            let place = ledger.place(ticket)?;
            Record::Place {
                id: place.id.map(|id| id.0),
                ticket: ticket.0,
                has_turn: place.has_turn,
                since: place.since.0,
                uid: place.keys.first()?.uid.0,
                keys: place.keys.iter().map(|key| key.text.to_string()).collect(),
                priority: place.priority.map(|priority| (priority.across_users, priority.own)),
                caller: place.caller.map(to_pair),
                name: place.name,
                label: place.label,
                cancelled_by: place.cancelled_by.map(|uid| uid.0),
            }
        }
        Change::Drains => {
            let record = |gpu: &GpuIndex, reason: &String, is_lost: Option<bool>| DrainRecord {
                gpu: inventory.gpu(*gpu).key,
                reason: reason.clone(),
                is_fault: is_lost.is_some(),
                is_lost,
            };
            let Drains { by_hand, faults } = ledger.drains();
            let faults = faults.iter().map(|(gpu, fault)| record(gpu, &fault.reason, Some(fault.is_lost)));
            Record::Drains(
                by_hand.iter().map(|(gpu, reason)| record(gpu, reason, None)).chain(faults).collect(),
            )
        }
    };
    Some(to_json(&record))
}

/// What the rows hold, and whether all could be read. Only an admin's drains outlast a reboot.
pub(super) fn decode(rows: &Rows, same_boot: bool, inventory: &Inventory) -> (Recovered, bool) {
    let mut recovered = Recovered::default();
    let mut leases: BTreeMap<LeaseId, Lease> = BTreeMap::new();
    let mut all_read = true;
    for (_, bytes) in rows.iter().filter(|(key, _)| *key != HEADER_KEY) {
        match serde_json::from_slice(bytes) {
            Ok(Record::Drains(drains)) => {
                for DrainRecord { gpu, reason, is_fault, is_lost } in drains {
                    let gpus = successors_of(inventory, gpu).into_iter().map(|gpu| (gpu, reason.clone()));
                    let fault = |(gpu, reason)| (gpu, Fault { reason, is_lost: is_lost.unwrap_or(true) });
                    match is_fault {
                        true => recovered.drains.faults.extend(gpus.map(fault).filter(|_| same_boot)),
                        false => recovered.drains.by_hand.extend(gpus),
                    }
                }
            }
            Ok(_) if !same_boot => {}
            Ok(Record::Seat(record)) => {
                let seat = record.seat(inventory);
                leases.entry(LeaseId(record.lease)).or_insert_with(|| record.lease()).seats.push(seat);
            }
            Ok(Record::Place {
                has_turn,
                id,
                ticket,
                since,
                uid,
                keys,
                caller,
                priority,
                name,
                label,
                cancelled_by,
            }) => recovered.places.push(Place {
                id: id.map(LeaseId),
                has_turn,
                ticket: Ticket(ticket),
                since: Moment(since),
                keys: keys.into_iter().map(|text| RequestKey { uid: Uid(uid), text: text.into() }).collect(),
                priority: priority.map(|(across_users, own)| Priority { across_users, own }),
                caller: caller.map(from_pair),
                name,
                label,
                cancelled_by: cancelled_by.map(Uid),
            }),
            Err(_) => all_read = false,
        }
    }
    leases.values_mut().for_each(|lease| lease.seats.sort_by_key(|seat| seat.rank));
    recovered.leases = leases.into_values().collect();
    (recovered, all_read)
}

/// What a restart would recover, on a node that has changed.
pub fn carry_over(ledger: &Ledger, inventory: &Inventory) -> Recovered {
    let rows =
        ledger.all_records().into_iter().filter_map(|change| Some((key(change), encode(ledger, change)?)));
    Recovered { history: ledger.history().clone(), ..decode(&rows.collect(), true, inventory).0 }
}

/// The GPU itself, or whatever its card has been partitioned into since.
fn successors_of(inventory: &Inventory, key: GpuKey) -> Vec<GpuIndex> {
    let on_card = || {
        inventory
            .indexed_gpus()
            .filter(|(_, gpu)| gpu.key.bus_id == key.bus_id)
            .map(|(index, _)| index)
            .collect()
    };
    inventory.find_gpu(key).map_or_else(on_card, |gpu| vec![gpu])
}

fn to_pair(process: Process) -> (u32, u64) {
    (process.pid, process.start_time)
}

fn from_pair((pid, start_time): (u32, u64)) -> Process {
    Process { pid, start_time }
}
