//! Seats that are granted, or would be.

use gpubroker_proto::v1;

use super::{lease, reason};
use crate::{
    environment::Granted,
    ledger::Plan,
    placement::{Binding, Placement},
};

pub fn grant(granted: &Granted) -> v1::Grant {
    let Granted { node, intent, placement: seat, .. } = granted;
    let (task, binding) = (granted.environment(), intent.cpus.binding);
    let mut grant = v1::Grant {
        lease_id: granted.lease.to_string(),
        seat: Some(lease::placement(&node.inventory, granted.rank, seat)),
        device_ordinal: task.device_ordinal,
        bind_cpus: seat.cpus.iter().filter(|_| binding == Binding::Cores && !node.is_simulated).collect(),
        mark: granted.mark.0,
        notices: granted
            .notices
            .iter()
            .cloned()
            .chain(task.notices.into_iter().filter(|_| granted.speaks_for_launch))
            .collect(),
        reason: match intent.joins {
            true => "those of the lease that it runs in".to_owned(),
            false => reason::for_seat(node, seat, intent.amount, binding),
        },
        foreign_device_files: granted.foreign_device_files(),
        simulated: node.is_simulated,
        parent_lease_id: lease::id(granted.parent),
        ..Default::default()
    };
    for (name, value) in task.edits {
        match value {
            Some(value) => _ = grant.set_environment.insert(name, value),
            None => grant.unset_environment.push(name),
        }
    }
    grant
}

pub fn plan(Plan { node, intent, seats, would_wait, notices }: Plan) -> v1::PlanResponse {
    let seat = |(rank, seat): (u32, &Placement)| v1::PlannedSeat {
        seat: Some(lease::placement(&node.inventory, rank, seat)),
        reason: reason::for_seat(&node, seat, intent.amount, intent.cpus.binding),
    };
    v1::PlanResponse {
        seats: (0..).zip(&seats).map(seat).collect(),
        would_wait: would_wait.unwrap_or_default(),
        notices,
    }
}
