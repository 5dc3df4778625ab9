//! A request that names a lease of its user's, and is served from that wherever its caller runs.
//!
//! With no amount it takes nothing, so it never waits, and its task is shown all that the seat has.

use super::{
    book::Leases,
    lease::{Lease, Seat},
    refusal::Refusal,
    request::Member,
};
use crate::{
    environment::Invalid,
    ids::{IdPrefix, Uid},
    placement::Placement,
};

const NO_GPUS: Invalid =
    Invalid::BadField { field: "that lease", rule: "has no GPU; name one that has, or leave --lease out" };

/// Of a launch's seats, it is the first with GPUs.
pub(super) fn seat<'a>(leases: &'a Leases, uid: Uid, typed: &str) -> Result<&'a Seat, Refusal> {
    let unknown = || Refusal::UnknownLease(typed.chars().take(64).collect());
    let lease = IdPrefix::parse(typed).and_then(|prefix| leases.get(prefix.whole()?));
    match lease.ok_or_else(unknown)? {
        lease if lease.uid != uid => Err(Refusal::NotYoursToRunIn(lease.id)),
        lease if lease.termination.is_some() => Err(Refusal::Ending(lease.id)),
        lease => seat_of(leases, lease).ok_or(NO_GPUS.into()),
    }
}

/// What the seat's task is told that it has.
pub(super) fn shown(leases: &Leases, member: &Member, seat: &Seat) -> Placement {
    match member.scope.filter(|_| member.intent.joins).and_then(|mark| leases.seat(mark)) {
        Some((_, joined)) if member.ask.cores.is_some() => {
            Placement { cpus: seat.placement.cpus.clone(), ..joined.placement.clone() }
        }
        Some((_, joined)) => joined.placement.clone(),
        None => seat.placement.clone(),
    }
}

fn seat_of<'a>(leases: &'a Leases, lease: &'a Lease) -> Option<&'a Seat> {
    let with_gpus = |seat: &&Seat| !seat.placement.holdings.is_empty();
    let around = lease.scope.into_iter().flat_map(|mark| leases.outwards(mark));
    lease.holding_seats().chain(around).find(with_gpus)
}
