//! `Acquire`: from the request to the ledger, and from the ledger's replies to the stream.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::atomic::Ordering,
    task::{Context, Poll, ready},
};

use gpubroker_proto::v1::{self, Launcher, acquire_request, acquire_update::Update};
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tonic::Status;

use super::{
    Service,
    error::{Rejection, within_limit},
    hooks,
    intake::{self, Enclosing, Intent, MAX_NAME_BYTES},
    launch,
};
use crate::{
    daemon::{Core, Owner, Peer},
    environment::{self, Visibility},
    inventory::GpuAccess,
    ledger::{CallId, Granted, Holder, Membership, Moment, Origin, Reply, Request, RequestKey},
    placement::{Amount, Binding},
    processes, text, view,
};

/// The call's stream. Dropping it tells the ledger that the client has gone.
pub(super) struct Updates {
    owner: Owner,
    call: CallId,
    replies: mpsc::Receiver<Reply>,
    intent: Intent,
    note: Option<hooks::Note>,
    is_simulated: bool,
    holds_the_lease: bool,
    is_over: bool,
}

pub(super) async fn start(
    service: &Service,
    peer: Peer,
    mut message: v1::AcquireRequest,
) -> Result<Updates, Rejection> {
    let caller = message.caller.take().unwrap_or_default();
    let mut enclosing = Enclosing::find(service, peer, &caller).await?;
    let note = hooks::Note::read(service, &caller);
    if !message.reattach {
        enclosing = hooks::replace_seat(service, peer, enclosing, note).await?;
    }
    // A rank that cannot ask for itself names itself as the holder.
    let rank = match holder(peer, message.holder) {
        Ok(Holder::Process(holder)) => Some(holder),
        _ => peer.process,
    };
    let identified = message.launch.as_ref().map(|launch| {
        launch::identify(launch, peer.uid, rank, enclosing.as_ref().filter(|seat| seat.has_gpus))
    });
    let identified = identified.transpose()?.flatten();
    let launcher = identified
        .as_ref()
        .map_or((Launcher::Unspecified, false), |found| (found.launcher, found.offers_pmi));
    let membership = identified.map(|found| found.membership);

    let call = CallId(service.next_call.fetch_add(1, Ordering::Relaxed));
    let draft = Draft { service, peer, call, message, membership: membership.clone(), enclosing };
    let (request, intent) = draft.finish(caller, launcher).inspect_err(|rejection| {
        if let Some(membership) = membership {
            let message = rejection.to_string();
            service.owner.tell(move |core, now| core.ledger.rank_was_refused(now, &membership, message));
        }
    })?;

    let new_note = request.origin.from_hook.then(|| hooks::Note::of(&request));
    let fellows_may_not_ask = note.is_some_and(|note| note.is_replaced_by(&request));
    let key = request.key.clone();
    let (sender, replies) = Core::channel_for_replies();
    let holds_the_lease = matches!(request.holder, Holder::Stream(_));
    service.owner.tell(move |core, now| {
        core.open_call(call, sender);
        core.ledger.request(now, request);
    });
    if fellows_may_not_ask {
        tokio::spawn(hooks::go_without_missing_ranks(service.owner.clone(), key));
    }
    let is_simulated = service.source.simulate.is_some();
    Ok(Updates {
        owner: service.owner.clone(),
        call,
        replies,
        intent,
        note: new_note,
        is_simulated,
        holds_the_lease,
        is_over: false,
    })
}

struct Draft<'a> {
    service: &'a Service,
    peer: Peer,
    call: CallId,
    message: v1::AcquireRequest,
    membership: Option<Membership>,
    enclosing: Option<Enclosing>,
}

impl Draft<'_> {
    fn finish(self, caller: v1::Caller, launcher: (Launcher, bool)) -> Result<(Request, Intent), Rejection> {
        let Self { service, peer, call, message, membership, enclosing } = self;
        if let Some(launch) = message.launch.as_ref().filter(|launch| !launch.failure.is_empty()) {
            return Err(Rejection::RankFailed(text::plain(
                &launch.failure.chars().take(MAX_NAME_BYTES).collect::<String>(),
            )));
        }
        within_limit("the length in bytes of the request key", message.request_key.len(), MAX_NAME_BYTES)?;
        let options = message.options.unwrap_or_default();
        let (mut ask, mut intent) =
            intake::understand(service, &options, caller, launcher, enclosing.as_ref())?;
        // Such a task is no error to a hook, and still counts towards its launch.
        if message.from_hook && ask.reachable.is_disjoint(&service.node.pool) {
            (ask.amount, intent.amount) = (Amount::Whole(0), Amount::Whole(0));
        }
        if options.fence && service.source.simulate.is_none() {
            let mut gpus = service.node.inventory.indexed_gpus();
            if let Some((gpu, _)) = gpus.find(|(_, gpu)| gpu.access == GpuAccess::Assumed) {
                return Err(Rejection::CannotFence(gpu));
            }
        }
        let key = Some(message.request_key)
            .filter(|key| !key.is_empty())
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let request = Request {
            call,
            key: RequestKey { uid: peer.uid, text: key.into() },
            reattach: message.reattach,
            caller: peer.process,
            holder: holder(peer, message.holder)?,
            scope: Enclosing::scope(enclosing.as_ref()),
            membership,
            ask,
            sees_fellows: intent.visibility != Visibility::Own,
            timeout: options.timeout.map(|timeout| intake::duration("the timeout", timeout)).transpose()?,
            name: match options.name.is_empty() {
                true => message.command.chars().take(MAX_NAME_BYTES / 4).collect(),
                false => options.name,
            },
            origin: Origin {
                from_hook: message.from_hook,
                is_fenced: options.fence,
                claims: launch::fingerprints(message.launch.as_ref()),
            },
        };
        Ok((request, intent))
    }
}

fn holder(peer: Peer, holder: Option<acquire_request::Holder>) -> Result<Holder, Rejection> {
    let caller = || peer.process.ok_or(Rejection::InvisibleCaller);
    Ok(match holder {
        None | Some(acquire_request::Holder::Stream(false)) => Holder::Process(caller()?),
        Some(acquire_request::Holder::Stream(true)) => Holder::Stream(None),
        Some(acquire_request::Holder::TimeToLive(duration)) => {
            Holder::Clock { time_to_live: intake::time_to_live(duration)?, expires: Moment::default() }
        }
        Some(acquire_request::Holder::Pid(pid)) => {
            let found = processes::translate(caller()?.pid, pid)
                .and_then(processes::running)
                .ok_or(Rejection::NoProcess(pid))?;
            if !processes::belongs_to(found.pid, peer.uid) {
                return Err(Rejection::NotYourProcess(pid));
            }
            Holder::Process(found)
        }
    })
}

impl Updates {
    fn grant(&self, granted: &Granted) -> v1::Grant {
        let Intent { inherited, vision, visibility, nic_mode, amount, binding } = &self.intent;
        let (node, seat) = (&granted.node, &granted.placement);
        let mut task = environment::for_grant(granted, inherited, vision, *visibility, *nic_mode);
        hooks::Note::write(self.note, &inherited.current, &mut task.edits);
        let mut grant = v1::Grant {
            lease_id: granted.lease.to_string(),
            seat: Some(view::lease::placement(&node.inventory, granted.rank, seat)),
            device_ordinal: task.device_ordinal,
            bind_cpus: seat
                .cpus
                .iter()
                .filter(|_| *binding == Binding::Cores && !self.is_simulated)
                .collect(),
            mark: granted.mark.0,
            reason: view::reason::for_seat(node, seat, *amount, *binding),
            foreign_device_files: foreign_device_files(granted).filter(|_| !self.is_simulated).collect(),
            simulated: self.is_simulated,
            parent_lease_id: granted.parent.map(|id| id.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        if granted.speaks_for_launch {
            grant.notices.extend(granted.notices.iter().cloned().chain(task.notices));
        }
        for (name, value) in task.edits {
            match value {
                Some(value) => drop(grant.set_environment.insert(name, value)),
                None => grant.unset_environment.push(name),
            }
        }
        grant
    }
}

fn foreign_device_files(granted: &Granted) -> impl Iterator<Item = String> {
    let inventory = &granted.node.inventory;
    let file = |gpu| match &inventory.gpu(gpu).access {
        GpuAccess::DeviceFile(file) => Some(file),
        _ => None,
    };
    let own: BTreeSet<&String> = granted.fence.iter().flatten().filter_map(|&gpu| file(gpu)).collect();
    let all: BTreeSet<&String> = inventory
        .indexed_gpus()
        .filter(|_| granted.fence.is_some())
        .filter_map(|(gpu, _)| file(gpu))
        .collect();
    all.into_iter().filter(move |file| !own.contains(file)).cloned()
}

impl Stream for Updates {
    type Item = Result<v1::AcquireUpdate, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_over {
            return Poll::Ready(None);
        }
        let update = match ready!(self.replies.poll_recv(context)) {
            Some(Reply::Waiting { position, reason, announce }) => {
                Ok(Update::Waiting(v1::Waiting { position, reason, announce }))
            }
            Some(Reply::Granted(granted)) => {
                self.is_over = !self.holds_the_lease;
                Ok(Update::Grant(self.grant(&granted)))
            }
            Some(Reply::Refused(refusal)) => Err(Rejection::from(refusal)),
            Some(Reply::Released) => return Poll::Ready(None),
            None => Err(Rejection::Exiting),
        };
        self.is_over |= update.is_err();
        Poll::Ready(Some(
            update.map(|update| v1::AcquireUpdate { update: Some(update) }).map_err(Status::from),
        ))
    }
}

impl Drop for Updates {
    fn drop(&mut self) {
        let call = self.call;
        self.owner.tell(move |core, now| core.close_call(now, call));
    }
}
