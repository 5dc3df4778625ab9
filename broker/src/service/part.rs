//! A request that is one host's part of a reservation.

use gpubroker_proto::v1;

use super::peer::Peer;
use crate::{
    environment::{Invalid, Start, within_limit},
    ids::LeaseId,
    ledger::{Candidate, LaunchKey, MAX_RANKS, Membership, Reservation, Span},
};

pub(super) fn reservation(peer: &Peer, part: v1::ReservationPart) -> Result<Reservation, Invalid> {
    within_limit("the number of ranks on one node", part.ranks as usize, MAX_RANKS as usize)?;
    let waited = part.waited.filter(|_| peer.is_remote).and_then(|waited| waited.try_into().ok());
    Ok(Reservation {
        ranks: part.ranks.max(1),
        id: part.id.filter(|_| peer.is_remote).map(LeaseId),
        waited: waited.unwrap_or_default(),
    })
}

/// Parts that wait on several hosts are ordered as a launch's are, since two jobs might each hold one.
pub(super) fn as_launch(peer: &Peer, message: &v1::AcquireRequest) -> Option<Candidate> {
    let part = message.reservation.filter(|part| peer.is_remote && part.world_size > part.ranks)?;
    let id = format!("reservation {}", message.request_key);
    let span =
        Span { launch: Some(id.clone()), local_size: part.ranks, world_size: part.world_size, started: None };
    let launch = LaunchKey { uid: peer.uid, ancestor: None, id };
    let membership = Membership { launch, launcher: None, rank: Some(0), size: 1, span: Some(span) };
    Some(Candidate { claim: None, launcher: None, rank: Ok((membership, Start::default())) })
}
