//! Calls for the broker's owner and root.

use gpubroker_proto::v1;

use super::{
    Service,
    error::{Rejection, within_limit},
    intake::MAX_NAME_BYTES,
    is_admin,
};
use crate::{daemon::Peer, ledger::Drain, placement::select_gpus};

/// Drains for a reason, or with `None` resumes. Returns the GPUs' indices.
pub(super) async fn set_drain(
    service: &Service,
    peer: Peer,
    list: &str,
    reason: Option<String>,
) -> Result<Vec<u32>, Rejection> {
    if !is_admin(peer.uid) {
        return Err(Rejection::NotAdmin("drain and resume GPUs"));
    }
    within_limit(
        "the length in bytes of the reason",
        reason.as_ref().map_or(0, String::len),
        MAX_NAME_BYTES,
    )?;
    let gpus = select_gpus(&service.node.inventory, list)?;
    let indices = gpus.iter().map(|gpu| gpu.0.into()).collect();
    let drain = reason.map(|reason| Drain {
        reason: if reason.is_empty() { "by hand".to_owned() } else { reason },
        is_fault: false,
    });
    service.owner.tell(move |core, now| core.ledger.set_drain(now, &gpus, drain));
    match service.owner.until(|core, _| Some(core.store_failure.clone())).await? {
        Some(cause) => Err(Rejection::NotStored(cause)),
        None => Ok(indices),
    }
}

pub(super) async fn stop(
    service: &Service,
    peer: Peer,
    if_idle: bool,
) -> Result<v1::StopResponse, Rejection> {
    if !is_admin(peer.uid) {
        return Err(Rejection::NotAdmin("stop it"));
    }
    let leases = service.owner.ask(move |core, now| {
        if if_idle && !core.ledger.is_idle() {
            return Err(Rejection::NotIdle);
        }
        core.stop(now);
        Ok(core.ledger.leases().len() as u32)
    });
    Ok(v1::StopResponse { leases: leases.await?? })
}
