//! Renewing, releasing and listing leases.

use std::time::Duration;

use gpubroker_proto::v1::{self, release_request::Target};

use super::{Service, error::Rejection, intake, is_admin};
use crate::{
    daemon::Peer,
    ledger::{Actor, Lease, LeaseId, Life, Process, Refusal, RequestKey},
    processes,
    store::History,
    view,
};

/// How coarse a process's start time is.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A caller that is older than the lease has no ancestor inside it, which spares engines the walk.
fn actor(peer: Peer, lease: Option<&Lease>) -> Actor {
    let may_be_inside = |caller: &Process| {
        lease.is_some_and(|lease| processes::started(*caller) + CLOCK_TICK >= lease.granted_at)
    };
    let ancestors = peer
        .process
        .filter(may_be_inside)
        .into_iter()
        .flat_map(|caller| processes::lineage(caller.pid).skip(1));
    let lineage = peer.process.into_iter().chain(ancestors.map(|ancestor| ancestor.process));
    Actor { uid: peer.uid, is_admin: is_admin(peer.uid), lineage: lineage.collect() }
}

pub(super) fn lease_id(text: &str) -> Result<LeaseId, Refusal> {
    text.parse().map_err(|_| Refusal::UnknownLease(text.chars().take(64).collect()))
}

pub(super) async fn renew(
    service: &Service,
    peer: Peer,
    message: v1::RenewRequest,
) -> Result<v1::RenewResponse, Rejection> {
    let id = lease_id(&message.lease_id)?;
    let new = message.time_to_live.map(intake::time_to_live).transpose()?;
    let time_to_live =
        service.owner.ask(move |core, now| core.ledger.renew(now, peer.uid, id, new)).await??;
    Ok(v1::RenewResponse { time_to_live: time_to_live.try_into().ok() })
}

pub(super) async fn release(
    service: &Service,
    peer: Peer,
    message: v1::ReleaseRequest,
) -> Result<v1::ReleaseResponse, Rejection> {
    let force = message.force;
    let released = match message.target {
        Some(Target::LeaseId(text)) => {
            let id = lease_id(&text)?;
            service
                .owner
                .ask(move |core, now| {
                    core.ledger.release(now, &actor(peer, core.ledger.lease(id)), id, force)
                })
                .await??;
            Some(id)
        }
        Some(Target::RequestKey(text)) => {
            let key = RequestKey { uid: peer.uid, text: text.into() };
            service
                .owner
                .ask(move |core, now| core.ledger.release_request(now, &actor(peer, None), &key, force))
                .await?
        }
        None => {
            return Err(Rejection::BadField {
                field: "a release",
                rule: "needs a lease id or a request key",
            });
        }
    };
    let remaining = service.owner.until(move |core, _| {
        let seats =
            || released.and_then(|id| core.ledger.lease(id)).into_iter().flat_map(|lease| &lease.seats);
        let is_known = !seats().any(|seat| matches!(seat.life, Life::Searching(_)));
        is_known.then(|| seats().flat_map(|seat| view::lease::named(seat.processes())).collect())
    });
    Ok(v1::ReleaseResponse { remaining: remaining.await? })
}

pub(super) async fn list(service: &Service) -> Result<v1::ListLeasesResponse, Rejection> {
    let leases = service.owner.ask(|core, _| {
        core.ledger.leases().into_iter().map(|lease| view::lease::lease(&core.ledger, lease)).collect()
    });
    Ok(v1::ListLeasesResponse { leases: leases.await? })
}

pub(super) async fn history(
    service: &Service,
    message: v1::GetHistoryRequest,
) -> Result<v1::History, Rejection> {
    let limit = Some(message.limit as usize).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let dir = service.state_dir.clone();
    // One at a time, since each reader holds the whole history in memory.
    let _turn = service.history_turn.lock().await;
    let leases = tokio::task::spawn_blocking(move || History::read(&dir, limit))
        .await
        .map_err(|_| Rejection::Exiting)?;
    Ok(v1::History { leases })
}
