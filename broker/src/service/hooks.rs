//! Seats that a launcher's hook took on a task's behalf, and the task's own requests that replace them.

use std::time::Duration;

use gpubroker_client::stable_hash;
use gpubroker_proto::v1;

use super::{Service, error::Rejection, intake::Enclosing};
use crate::{
    daemon::{Owner, Peer},
    environment::{Edits, Variables},
    ledger::{Life, Mark, Request, RequestKey},
    processes,
};

const NOTE: &str = "GPUBROKER_LEASE_HOOK";
const LOOK_EVERY: Duration = Duration::from_millis(250);
const SETTLE_WITHIN: Duration = Duration::from_secs(1);

/// What a hook's grant leaves in the environment. It outlasts the seat, so that a script's second
/// request is treated like its first.
#[derive(Clone, Copy)]
pub(super) struct Note {
    /// A hash of the launcher's id for the launch.
    launch: u64,
    /// The seat that the hook's was served from.
    parent: Option<Mark>,
}

impl Note {
    pub(super) fn of(request: &Request) -> Self {
        let id = request.membership.as_ref().map_or("", |membership| &membership.launch.id);
        Self { launch: stable_hash(id.as_bytes()), parent: request.scope }
    }

    pub(super) fn read(service: &Service, caller: &v1::Caller) -> Option<Self> {
        let (launch, parent) = caller.environment.get(NOTE)?.split_once(':')?;
        Some(Self { launch: launch.parse().ok()?, parent: service.tag.recognise(parent.parse().ok()?) })
    }

    /// `None` clears an inherited one.
    pub(super) fn write(note: Option<Self>, inherited: &Variables, edits: &mut Edits) {
        if note.is_some() || inherited.contains_key(NOTE) {
            let text = note.map(|note| format!("{}:{}", note.launch, note.parent.map_or(0, |mark| mark.0)));
            edits.insert(NOTE.to_owned(), text);
        }
    }

    /// Whether this is the own request of a rank of the hook's launch.
    pub(super) fn is_replaced_by(self, request: &Request) -> bool {
        !request.origin.from_hook && request.membership.is_some() && Self::of(request).launch == self.launch
    }
}

/// Ends the hook's seat that the caller runs in, and returns the seat that encloses it from now on.
///
/// Other processes do not keep that seat: a `tee` would trap the request on the hook's one GPU. But
/// the GPU is not handed on while the driver shows one of them on it.
pub(super) async fn replace_seat(
    service: &Service,
    peer: Peer,
    enclosing: Option<Enclosing>,
    note: Option<Note>,
) -> Result<Option<Enclosing>, Rejection> {
    let replaced = match enclosing {
        Some(seat) if seat.origin.from_hook => runs_in(service, peer, &seat).then_some(seat.mark),
        None if note.is_some() => None,
        _ => return Ok(enclosing),
    };
    let parent = service.owner.ask(move |core, now| {
        let parent = replaced.and_then(|mark| core.ledger.replace_seat(now, mark));
        let parent = parent.or(note.and_then(|note| note.parent));
        Enclosing::look_up(&core.ledger, peer.uid, parent.as_slice())
    });
    let parent = parent.await?;
    if let Some(mark) = replaced {
        // Otherwise the request would pass over that GPU, or with `--timeout 0` fail for want of it.
        let settled = service.owner.until(move |core, _| match core.ledger.seat(mark) {
            Some((_, seat)) if matches!(seat.life, Life::Settling { .. }) => None,
            _ => Some(()),
        });
        tokio::time::timeout(SETTLE_WITHIN, settled).await.ok();
    }
    Ok(parent)
}

/// A job that a task submits inherits its variables, and must not end its seat.
fn runs_in(service: &Service, peer: Peer, seat: &Enclosing) -> bool {
    peer.process.is_some_and(|caller| {
        processes::limit_mark(service.tag, caller.pid) == Some(seat.mark)
            || processes::lineage(caller.pid).any(|ancestor| Some(ancestor.process) == seat.holder)
    })
}

/// Ranks that are content with the hook's seat never ask, and nothing tells them from late ones.
pub(super) async fn go_without_missing_ranks(owner: Owner, key: RequestKey) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let key = key.clone();
        let is_gathering = owner.ask(move |core, now| core.ledger.go_without_missing_ranks(now, &key));
        if !is_gathering.await.unwrap_or(false) {
            return;
        }
    }
}
