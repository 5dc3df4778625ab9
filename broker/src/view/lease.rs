//! Leases and seats.

use std::time::{Duration, SystemTime};

use gpubroker_proto::v1::{self, SeatState};

use super::{duration, timestamp};
use crate::{
    clock,
    ids::{LeaseId, Moment, Process},
    inventory::Inventory,
    ledger::{Cause, Holder, Lease, Life, Listing, Seat, Step, Termination},
    placement::{Holding, Placement},
    processes,
};

/// How many of a seat's processes are named.
const NAMED_PROCESSES: usize = 16;
/// Every job pauses for less.
pub const NOTABLY_IDLE: Duration = Duration::from_secs(10);

pub fn id(id: Option<LeaseId>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

pub fn all(listing: &Listing) -> Vec<v1::Lease> {
    listing.leases.iter().map(|each| lease(&listing.node.inventory, each)).collect()
}

pub fn lease(inventory: &Inventory, lease: &Lease) -> v1::Lease {
    let last = lease.activity.freed.values().max().filter(|_| lease.holding_seats().next().is_none());
    let ended_at =
        |seat: &Seat| timestamp(*lease.activity.freed.get(&seat.mark).filter(|&at| Some(at) != last)?);
    v1::Lease {
        id: lease.id.to_string(),
        name: lease.name.clone(),
        label: lease.label.clone(),
        uid: lease.uid.0,
        launcher: lease.launcher.clone(),
        parent_lease_id: id(lease.parent),
        seats: lease
            .seats
            .iter()
            .map(|each| v1::Seat { ended_at: ended_at(each), ..seat(inventory, each) })
            .collect(),
        activity: activity(lease),
        requested_at: timestamp(lease.requested_at),
        granted_at: timestamp(lease.granted_at),
        ended_at: None,
        time_limit: duration(lease.time_limit),
        termination: lease.termination.map(termination),
        exit: None,
        reserved_ranks: lease.reservation().map(|reservation| reservation.ranks),
    }
}

fn termination(Termination { cause, since }: Termination) -> v1::Termination {
    v1::Termination {
        cause: match cause {
            Cause::Idle => v1::TerminationCause::Idle,
            Cause::TimeLimit => v1::TerminationCause::TimeLimit,
            Cause::Cancelled(_) => v1::TerminationCause::Cancelled,
        }
        .into(),
        since: timestamp(since),
        cancelled_by: cause.canceller().map(|uid| uid.0),
    }
}

fn activity(lease: &Lease) -> Option<v1::Activity> {
    let (activity, now) = (Some(&lease.activity).filter(|it| !it.steps.is_empty())?, clock::now());
    let notable = |idle: Option<Duration>| duration(idle.filter(|&idle| idle >= NOTABLY_IDLE));
    let idle =
        |Holding { device, .. }| Some((device.gpu.0.into(), notable(activity.idle_for(now, device.gpu))?));
    let seconds =
        |of: fn(&Step) -> Duration| activity.steps.iter().map(move |step| of(step).as_millis() as f64 / 1e3);
    Some(v1::Activity {
        step: duration(Some(activity.step())),
        measured_gpu_seconds: seconds(|step| step.measured).collect(),
        used_gpu_seconds: seconds(|step| step.used).collect(),
        idle_for: notable(lease.idle_for(now)),
        ends_at: activity.ends_at.and_then(timestamp),
        idle_gpus: lease.holdings().filter_map(idle).collect(),
    })
}

pub fn ended(inventory: &Inventory, ended: &Lease, now: Moment) -> v1::Lease {
    v1::Lease { ended_at: timestamp(now), ..lease(inventory, ended) }
}

pub fn seat(inventory: &Inventory, seat: &Seat) -> v1::Seat {
    let state = match seat.life {
        Life::Held(Holder::Process(_), _) => SeatState::HeldByProcess,
        Life::Held(Holder::Stream(_), _) => SeatState::HeldByStream,
        Life::Held(Holder::Clock { .. }, _) => SeatState::HeldByTimeToLive,
        Life::Descendants(_) => SeatState::HeldByDescendants,
        Life::Searching(_) | Life::Settling { .. } | Life::Ended => SeatState::Ending,
        Life::Freed => SeatState::Ended,
    };
    v1::Seat {
        state: state.into(),
        processes: named(seat.processes()),
        joined_gpus: seat.origin.joined.iter().map(|gpu| gpu.0.into()).collect(),
        asker: seat
            .origin
            .asker
            .as_ref()
            .filter(|_| seat.is_live())
            .and_then(|it| named(&[it.process]).pop()),
        ..placement(inventory, seat.rank, &seat.placement)
    }
}

pub fn placement(inventory: &Inventory, rank: u32, placement: &Placement) -> v1::Seat {
    let gpu = |holding: &Holding| {
        let gpu = inventory.gpu(holding.device.gpu);
        v1::SeatGpu {
            index: holding.device.gpu.0.into(),
            bus_id: gpu.key.bus_id.to_string(),
            uuid: gpu.uuid.clone().unwrap_or_default(),
            tile: holding.device.tile.map(u32::from),
            share: holding.share.as_f64(),
            tiles: holding.device.tile.map_or(0, |_| gpu.tiles.into()),
        }
    };
    let nics = placement.nics.iter().map(|&nic| inventory.nic(nic));
    v1::Seat {
        rank,
        gpus: placement.holdings.iter().map(gpu).collect(),
        nics: nics
            .map(|nic| v1::SeatNic { name: nic.name.clone(), bus_id: nic.bus_id.to_string() })
            .collect(),
        cpus: placement.cpus.to_string(),
        ..Default::default()
    }
}

pub fn named(running: &[Process]) -> Vec<v1::Process> {
    let name = |process: &Process| Some(v1::Process { pid: process.pid, name: processes::name(*process)? });
    running.iter().filter_map(name).take(NAMED_PROCESSES).collect()
}

/// How many GPUs a lease was given.
pub fn size(lease: &v1::Lease) -> f64 {
    lease.seats.iter().flat_map(|seat| &seat.gpus).map(|gpu| gpu.share).sum()
}

/// `None` unless it has ended.
pub fn run_time(lease: &v1::Lease) -> Option<Duration> {
    SystemTime::try_from(lease.ended_at?).ok()?.duration_since(lease.granted_at?.try_into().ok()?).ok()
}
