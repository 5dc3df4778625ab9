//! The whole node at a glance, and changes to it.

use gpubroker_proto::v1::{self, EventKind, GpuState, event::Subject};

use super::{duration, lease, timestamp, topology};
use crate::{
    ids::Moment,
    inventory::GpuIndex,
    ledger::{Event, GpuCondition, Intruder, Ledger, Outage, Standing, Status, WaiterSummary},
    placement::{Node, Share, nearest_nics},
};

pub fn status(status: &Status) -> v1::Status {
    let entry = |(index, condition): (GpuIndex, &GpuCondition)| {
        let mut entry = gpu(&status.listing.node, index, condition);
        entry.unavailable_checks = status.drivers.unavailable_checks.get(&index).cloned().unwrap_or_default();
        if let Some(reason) = status.kept.get(&index).filter(|_| entry.state() == GpuState::Free) {
            (entry.state, entry.reason) = (GpuState::Reserved.into(), reason.clone());
        }
        entry
    };
    v1::Status {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        broker_pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        gpus: (0..).map(GpuIndex).zip(&status.gpus).map(entry).collect(),
        leases: lease::all(&status.listing),
        waiters: status.waiters.iter().map(waiter).collect(),
        waiter_count: status.waiter_count as u32,
        orders_launches: status.has_sequencer,
        max_time: status.max_time.and_then(|most| most.try_into().ok()),
        max_gpus_per_user: status.max_gpus_per_user.map(|most| (most.0 / Share::WHOLE.0) as u32),
        nvidia_driver: status.drivers.nvidia_version.clone().unwrap_or_default(),
        ..Default::default()
    }
}

pub fn gpu(node: &Node, index: GpuIndex, condition: &GpuCondition) -> v1::GpuStatus {
    let inventory = &node.inventory;
    let (state, reason) = match (inventory.gpu(index).obstacle(), &condition.outage) {
        (Some(reason), _) => (GpuState::NotInPool, reason.to_owned()),
        _ if !node.pool.contains(&index) && condition.taken == Share::NONE => {
            (GpuState::NotInPool, String::new())
        }
        (_, Some(Outage::Drained(reason))) => (GpuState::Drained, reason.clone()),
        (_, Some(Outage::Unresponsive(reason))) => (GpuState::Unresponsive, reason.clone()),
        (_, Some(outsider)) => (GpuState::Withheld, outsider.to_string()),
        _ if condition.taken > Share::NONE => (GpuState::Leased, String::new()),
        _ => (GpuState::Free, String::new()),
    };
    let intruder = |intruder: &Intruder| v1::Intruder {
        process: Some(v1::Process { pid: intruder.pid, name: intruder.name.clone() }),
        lease_id: lease::id(intruder.lease),
    };
    let usage = condition.usage.as_ref();
    v1::GpuStatus {
        gpu: Some(topology::gpu(inventory, index)),
        state: state.into(),
        reason,
        leased_share: condition.taken.as_f64(),
        lease_ids: condition.leases.iter().map(ToString::to_string).collect(),
        nics: nearest_nics(node, index).into_iter().map(|nic| inventory.nic(nic).name.clone()).collect(),
        monitored: usage.is_some(),
        memory_used_bytes: usage.and_then(|usage| usage.memory_bytes),
        utilization_percent: usage.and_then(|usage| usage.utilization_percent),
        intruders: condition.intruders.iter().map(intruder).collect(),
        ..Default::default()
    }
}

pub fn event(ledger: &Ledger, now: Moment, event: &Event) -> v1::Event {
    let node = ledger.node();
    let (kind, subject) = match event {
        Event::Queued(summary) => (EventKind::Queued, Subject::Waiter(waiter(summary))),
        Event::Withdrawn(summary) => (EventKind::Withdrawn, Subject::Waiter(waiter(summary))),
        Event::Granted(granted) => {
            (EventKind::Granted, Subject::Lease(lease::lease(&node.inventory, granted)))
        }
        Event::Ended(ended) => (EventKind::Ended, Subject::Lease(lease::ended(&node.inventory, ended, now))),
        &Event::GpuChanged(index) => {
            (EventKind::GpuChanged, Subject::Gpu(gpu(node, index, &ledger.condition(index))))
        }
    };
    v1::Event { kind: kind.into(), time: timestamp(now), subject: Some(subject) }
}

pub fn waiting(Standing { id, position, reason, expected_start }: Standing, announce: bool) -> v1::Waiting {
    v1::Waiting {
        id: lease::id(id),
        position,
        reason,
        announce,
        expected_start: expected_start.and_then(timestamp),
    }
}

pub fn waiter(summary: &WaiterSummary) -> v1::Waiter {
    v1::Waiter {
        id: lease::id(summary.standing.id),
        priority: summary.priority,
        time_limit: duration(summary.time_limit),
        name: summary.name.clone(),
        label: summary.label.clone(),
        uid: summary.uid.0,
        position: summary.standing.position,
        ranks: summary.ranks,
        wants: summary.wants.clone(),
        reason: summary.standing.reason.clone(),
        expected_start: summary.standing.expected_start.and_then(timestamp),
        since: timestamp(summary.since),
        parent_lease_id: lease::id(summary.parent),
    }
}
