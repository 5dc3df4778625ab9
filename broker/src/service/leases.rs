//! Renewing, releasing and listing leases.

use std::time::Duration;

use gpubroker_proto::v1::{self, release_request::Target};

use super::{Service, error::Rejection, intake, is_admin};
use crate::{
    daemon::Peer,
    ledger::{Actor, Lease, LeaseId, Ledger, Life, Moment, Process, Refusal, RequestKey},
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
    let target = message
        .target
        .ok_or(Rejection::BadField { field: "a release", rule: "needs a lease id or a request key" })?;
    // As one job, its answer leaves in the same write as the end of the lease's stream.
    let remaining = service.owner.ask_then_until(move |core, now| {
        let released = let_go(&mut core.ledger, now, peer, target, message.force);
        move |core, _| match &released {
            Ok(id) => remaining_processes(id.and_then(|id| core.ledger.lease(id))).map(Ok),
            Err(refusal) => Some(Err(refusal.clone())),
        }
    });
    Ok(v1::ReleaseResponse { remaining: remaining.await?? })
}

/// Returns the lease, unless the request had none yet.
fn let_go(
    ledger: &mut Ledger,
    now: Moment,
    peer: Peer,
    target: Target,
    force: bool,
) -> Result<Option<LeaseId>, Refusal> {
    match target {
        Target::LeaseId(text) => {
            let id = lease_id(&text)?;
            ledger.release(now, &actor(peer, ledger.lease(id)), id, force).map(|()| Some(id))
        }
        Target::RequestKey(text) => {
            let key = RequestKey { uid: peer.uid, text: text.into() };
            Ok(ledger.release_request(now, &actor(peer, None), &key, force))
        }
    }
}

/// `None` while they are being looked for.
fn remaining_processes(lease: Option<&Lease>) -> Option<Vec<v1::Process>> {
    let seats = || lease.into_iter().flat_map(|lease| &lease.seats);
    let is_known = !seats().any(|seat| matches!(seat.life, Life::Searching(_)));
    is_known.then(|| seats().flat_map(|seat| view::lease::named(seat.processes())).collect())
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
