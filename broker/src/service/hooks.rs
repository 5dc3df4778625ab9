//! Seats that a launcher's hook took on a task's behalf, and what the task's own requests do to them.
//!
//! A request is served from such a seat like any nested one, with two exceptions that replace it:
//! the task asks for itself, or its script runs a shim that the seat cannot satisfy.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use gpubroker_client::stable_hash;
use gpubroker_proto::v1::{self, Launcher};

use super::{Service, error::Rejection, intake::Enclosing};
use crate::{
    daemon::{Owner, Peer},
    environment::{Edits, Variables},
    ledger::{Life, Mark, Membership, Process, Request, RequestKey},
    processes,
};

const NOTE: &str = "GPUBROKER_LEASE_HOOK";
const LOOK_EVERY: Duration = Duration::from_millis(250);
const SETTLE_WITHIN: Duration = Duration::from_secs(1);

pub(super) const SCRIPT_HAS_NO_SEAT: &str = "this request replaced the hook's seat, so the rest of the rank's \
    script has no GPU of its own; put gpubroker-shim before each of its GPU commands, or drop the shim and give \
    the hook the options as GPUBROKER_* variables";
const WENT_WITHOUT: &str = "the launch's other ranks did not ask in time to replace the hook's seats, so these \
    were granted without them; set GPUBROKER_HOOK=off to wait for all";

/// What a hook's grant leaves in the environment. It outlasts the seat, so that a script's second
/// request is treated like its first.
#[derive(Clone, Copy)]
pub(super) struct Note {
    /// A hash of the launcher's id for the launch.
    launch: u64,
    /// The seat that the hook's was served from.
    parent: Option<Mark>,
}

/// The seats that a caller runs in.
pub(super) struct Surroundings {
    /// A hook's live seat with GPUs.
    pub hook: Option<Enclosing>,
    /// The seat around that, or without one the nearest.
    pub outer: Option<Enclosing>,
    pub note: Option<Note>,
}

impl Note {
    pub(super) fn of(request: &Request) -> Self {
        Self { launch: hash(request.membership.as_ref()), parent: request.scope }
    }

    fn read(service: &Service, caller: &v1::Caller) -> Option<Self> {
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
}

fn hash(membership: Option<&Membership>) -> u64 {
    stable_hash(membership.map_or("", |membership| &membership.launch.id).as_bytes())
}

impl Surroundings {
    pub(super) async fn find(service: &Service, peer: Peer, caller: &v1::Caller) -> Result<Self, Rejection> {
        let note = Note::read(service, caller);
        let hook = match Enclosing::find(service, peer, caller).await? {
            Some(seat) if seat.origin.from_hook => Some(seat),
            None if note.is_some() => None,
            outer => return Ok(Self { hook: None, outer, note }),
        };
        let hook = hook.filter(|seat| seat.has_gpus && runs_in(service, peer, seat));
        let mark = hook.as_ref().map(|seat| seat.mark);
        let outer = service.owner.ask(move |core, _| {
            let parent = mark.and_then(|mark| core.ledger.seat(mark)?.0.scope);
            let parent = parent.or(note.and_then(|note| note.parent));
            Enclosing::look_up(&core.ledger, peer.uid, parent.as_slice())
        });
        Ok(Self { hook, outer: outer.await?, note })
    }

    /// As opposed to a launch that one of its ranks started.
    pub(super) fn is_the_hooks_launch(&self, membership: Option<&Membership>) -> bool {
        self.note.is_some_and(|note| note.launch == hash(membership))
    }

    /// Whether the hook took its seat for this very process.
    pub(super) fn is_the_task(&self, process: Option<Process>, launcher: Launcher) -> bool {
        let Some((holder, process)) = self.hook.as_ref().and_then(|seat| seat.holder).zip(process) else {
            return false;
        };
        // Flux's shell holds the seats of its children.
        let generations = if launcher == Launcher::Flux { 2 } else { 1 };
        processes::lineage(process.pid).take(generations).any(|ancestor| ancestor.process == holder)
    }
}

/// A job that a task submits inherits its variables, and has nothing to do with its seat.
fn runs_in(service: &Service, peer: Peer, seat: &Enclosing) -> bool {
    peer.process.is_none_or(|caller| {
        processes::limit_mark(service.tag, caller.pid) == Some(seat.mark)
            || processes::lineage(caller.pid).any(|ancestor| Some(ancestor.process) == seat.holder)
    })
}

/// Whether the seat that the request names could ever serve it.
pub(super) async fn could_fit(owner: &Owner, request: &Request) -> Result<bool, Rejection> {
    let (scope, ask) = (request.scope, request.ask.clone());
    Ok(owner.ask(move |core, _| core.ledger.plan(scope, &[&ask]).is_ok()).await?)
}

/// Ends the hook's seat ahead of its successor, unless that looks set to fail. Returns whether it did.
///
/// Other processes do not keep that seat: a `tee` would trap the request on the hook's one GPU. But
/// the GPU is not handed on while the driver shows one of them on it.
pub(super) async fn replace_seat(owner: &Owner, mark: Mark, successor: &Request) -> Result<bool, Rejection> {
    let successor = successor.clone();
    let replace = owner.ask(move |core, now| {
        core.ledger.could_replace(mark, &successor).then(|| core.ledger.replace_seat(now, mark)).is_some()
    });
    if !replace.await? {
        return Ok(false);
    }
    // Otherwise the request would pass over that GPU, or with `--timeout 0` fail for want of it.
    let settled = owner.until(move |core, _| match core.ledger.seat(mark) {
        Some((_, seat)) if matches!(seat.life, Life::Settling { .. }) => None,
        _ => Some(()),
    });
    tokio::time::timeout(SETTLE_WITHIN, settled).await.ok();
    Ok(true)
}

/// A request that looked set to fail may not, if its fellow ranks ask for less.
pub(super) async fn replace_seat_if_admitted(owner: Owner, mark: Mark, key: RequestKey) {
    if owner.until(move |core, _| core.ledger.is_admitted(&key)).await.unwrap_or(false) {
        owner.tell(move |core, now| core.ledger.replace_seat(now, mark));
    }
}

/// Ranks that are content with the hook's seat never ask, and nothing tells them from late ones.
/// One of the ranks that go on without them gets a `notice`.
pub(super) async fn go_without_missing_ranks(
    owner: Owner,
    key: RequestKey,
    notice: Arc<OnceLock<&'static str>>,
) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let (key, notice) = (key.clone(), Arc::clone(&notice));
        let is_undecided = owner.ask(move |core, now| {
            let went = core.ledger.go_without_missing_ranks(now, &key);
            if went == Some(true) {
                notice.get_or_init(|| WENT_WITHOUT);
            }
            went.is_none()
        });
        if !is_undecided.await.unwrap_or(false) {
            return;
        }
    }
}
