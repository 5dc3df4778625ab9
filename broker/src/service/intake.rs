//! From a message and its caller to a request for the ledger.

use std::time::Duration;

use gpubroker_client::stable_hash;
use gpubroker_proto::{
    LONGEST_TIME_LIMIT,
    v1::{self, acquire_request},
};
use prost::Message;

use super::{
    launch::{self, Rank},
    options::understand,
    part,
    peer::{Peer, lineage_of},
    settings::Settings,
};
use crate::{
    environment::{self, Invalid, Spec, within_limit},
    ids::{Mark, Moment, Process, RequestKey},
    ledger::{Asker, Caller, Holder, Origin, Request, Terms},
    processes, text,
};

pub(super) const MAX_NAME_BYTES: usize = 256;
const COMMAND_COLUMNS: usize = 120;
const MAX_ENVIRONMENT_BYTES: usize = 32 << 10;
const MAX_LIST_BYTES: usize = 16 << 10;
const MAX_DEVICE_FILES: usize = 1024;

pub(super) async fn request(
    settings: &Settings,
    peer: &Peer,
    mut message: v1::AcquireRequest,
) -> Result<Request, Invalid> {
    if peer.is_remote {
        // They describe another node.
        (message.caller, message.launch) = (None, None);
    }
    let holder = holder(peer, message.holder);
    // A rank that cannot ask for itself names itself as the holder.
    let process = if let Ok(Holder::Process(holder)) = holder { Some(holder) } else { peer.process };
    let caller = caller(settings, peer, process, message.caller.as_ref());
    let is_marked = caller.named_mark.or(caller.inherited_mark).is_some();
    let rank = Rank { uid: peer.uid, process, is_marked, from_hook: message.from_hook };
    let candidates = match message.launch.clone().filter(launch::is_claimed) {
        Some(launch) => {
            let found = processes::on_a_thread(move || launch::candidates(&launch, rank)).await;
            found.unwrap_or(Err(Invalid::InvisibleCaller))?
        }
        None => part::as_launch(peer, &message).into_iter().collect(),
    };
    let text = match message.request_key.as_str() {
        "" => uuid::Uuid::new_v4().to_string().into(),
        key => key.into(),
    };
    let (key, reattach) = (RequestKey { uid: peer.uid, text }, message.reattach);
    Ok(Request { key, reattach, caller, candidates, terms: terms(settings, peer, holder, message) })
}

/// `process` is the one that the seat is for.
pub(super) fn caller(
    settings: &Settings,
    peer: &Peer,
    process: Option<Process>,
    own_words: Option<&v1::Caller>,
) -> Caller {
    let number = |name| own_words.and_then(|caller| caller.environment.get(name)?.parse::<u64>().ok());
    let named = number(environment::MARK);
    let named_mark = named.and_then(|number| settings.tag.recognise(number));
    let inherited_mark = peer.process.and_then(|process| processes::limit_mark(settings.tag, process.pid));
    let inherited_mark = inherited_mark
        .filter(|mark| named == Some(mark.0) || number(environment::TOLD_SERVER) != Some(mark.0));
    let lineage = lineage_of(named_mark.or(inherited_mark).and(process));
    let foreign_mark = named.filter(|_| named_mark.is_none()).map(Mark);
    Caller { uid: peer.uid, process: peer.process, named_mark, foreign_mark, inherited_mark, lineage }
}

pub(super) fn spec(
    settings: &Settings,
    options: Option<v1::Options>,
    caller: Option<v1::Caller>,
) -> Result<Spec, Invalid> {
    let (options, mut caller) = (understand(options.unwrap_or_default())?, caller.unwrap_or_default());
    caller.environment.retain(|name, _| gpubroker_client::is_inherited(name));
    let environment_bytes = caller.environment.iter().map(|(name, value)| name.len() + value.len()).sum();
    within_limit("the size in bytes of the GPU and NIC variables", environment_bytes, MAX_ENVIRONMENT_BYTES)?;
    within_limit("the length of the list of GPUs", options.from.len(), MAX_LIST_BYTES)?;
    within_limit("the length of the list of earlier GPUs", caller.earlier_gpus.len(), MAX_LIST_BYTES)?;
    within_limit("the length of the list of started GPUs", caller.started_gpus.len(), MAX_LIST_BYTES)?;
    within_limit("the number of kept leases", caller.kept_lease_ids.len(), MAX_LIST_BYTES)?;
    within_limit("the length in bytes of the name", options.name.len(), MAX_NAME_BYTES)?;
    // Its devices are another node's unless it looked where the broker does.
    let source = &settings.source;
    caller
        .devices
        .take_if(|files| source.simulate.is_some() || files.under_sysfs_root != source.sysfs_root.is_some());
    caller.network.take_if(|_| caller.devices.is_none());
    let files = caller.devices.as_ref().map_or(0, |files| files.openable.len());
    within_limit("the number of device files", files, MAX_DEVICE_FILES)?;
    Ok(Spec { options, caller, ..Spec::default() })
}

pub(super) fn time_to_live(value: prost_types::Duration) -> Result<Duration, Invalid> {
    let field = "the time to live";
    Some(duration(field, value)?)
        .filter(|duration| !duration.is_zero())
        .ok_or(Invalid::BadField { field, rule: "must be above zero" })
}

/// The limit that a new request runs under.
pub(super) fn time_limit(
    max_time: Option<Duration>,
    peer: &Peer,
    asked: Option<prost_types::Duration>,
) -> Result<Option<prost_types::Duration>, Invalid> {
    let field = "the time limit";
    let Some(limit) = asked.map(|asked| duration(field, asked)).transpose()?.or(max_time) else {
        return Ok(None);
    };
    if limit.is_zero() || limit > LONGEST_TIME_LIMIT {
        Err(Invalid::BadField { field, rule: "must be above zero, and at most 100 years" })
    } else if let Some(most) = max_time.filter(|&most| limit > most) {
        Err(Invalid::AboveMaxTime { asked: limit, most })
    } else if !processes::may_signal(peer.uid) {
        Err(Invalid::CannotSignal)
    } else {
        Ok(limit.try_into().ok())
    }
}

pub(super) fn duration(field: &'static str, value: prost_types::Duration) -> Result<Duration, Invalid> {
    value.try_into().map_err(|_| Invalid::BadField { field, rule: "cannot be negative" })
}

fn terms(
    settings: &Settings,
    peer: &Peer,
    holder: Result<Holder, Invalid>,
    message: v1::AcquireRequest,
) -> Result<Terms, Invalid> {
    let asker = asker(peer, &holder, &message);
    let reservation = message.reservation.map(|sent| part::reservation(peer, sent)).transpose()?;
    let v1::AcquireRequest {
        options,
        caller,
        request_key,
        launch,
        command,
        from_hook,
        reattach,
        holder_is_job,
        ..
    } = message;
    peer.within_connection_limit()?;
    if let Some(launch) = launch.as_ref().filter(|launch| !launch.failure.is_empty()) {
        return Err(Invalid::RankFailed(text::plain(
            &launch.failure.chars().take(MAX_NAME_BYTES).collect::<String>(),
        )));
    }
    within_limit("the length in bytes of the request key", request_key.len(), MAX_NAME_BYTES)?;
    let mut spec = Spec { from_hook, is_remote: peer.is_remote, ..spec(settings, options, caller)? };
    let options = &mut spec.options;
    // A client may count down its timeout from one try to the next.
    let repeated = v1::Options { timeout: None, ..options.clone() };
    let (name, label) = names(options, &command);
    if !reattach {
        options.time_limit = time_limit(settings.max_time, peer, options.time_limit)?;
    }
    let holder = holder?;
    Ok(Terms {
        holder,
        timeout: options.timeout.map(|timeout| duration("the timeout", timeout)).transpose()?,
        name,
        label,
        origin: Origin {
            from_hook,
            is_fenced: options.fence,
            command: match holder {
                Holder::Process(process) if holder_is_job => Some(process),
                _ => None,
            },
            inside: None,
            joined: Vec::new(),
            claims: launch::fingerprints(launch.as_ref()),
            options: (!reattach).then(|| stable_hash(&repeated.encode_to_vec())),
            asker,
            proof: Some(new_proof()),
            reservation,
        },
        spec,
    })
}

/// A request's name and its label.
pub(super) fn names(options: &v1::Options, command: &str) -> (String, String) {
    match options.name.as_str() {
        "" => {
            let program = text::program(command).chars().take(MAX_NAME_BYTES / 4).collect();
            (text::shorten(command, COMMAND_COLUMNS), program)
        }
        name => (name.to_owned(), name.to_owned()),
    }
}

/// An engine that names the holder has no part in the seat itself.
fn asker(peer: &Peer, holder: &Result<Holder, Invalid>, message: &v1::AcquireRequest) -> Option<Asker> {
    let caller = peer.process?;
    if message.reader_pid != 0 {
        let pid = processes::translate(caller.pid, message.reader_pid)?;
        let reader = processes::lineage(caller.pid).find(|ancestor| ancestor.process.pid == pid)?;
        return Some(Asker {
            process: reader.process,
            shell: message.reader_is_shell.then_some(reader.name),
        });
    }
    let process = if let &Ok(Holder::Process(holder)) = holder { holder } else { caller };
    message.holder.map(|_| Asker { process, shell: None })
}

/// Each half of a UUID has a few fixed bits.
fn new_proof() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn holder(peer: &Peer, holder: Option<acquire_request::Holder>) -> Result<Holder, Invalid> {
    let caller = || peer.process.ok_or(Invalid::InvisibleCaller);
    Ok(match holder {
        None | Some(acquire_request::Holder::Stream(false)) => Holder::Process(caller()?),
        Some(acquire_request::Holder::Stream(true)) => Holder::Stream(None),
        Some(acquire_request::Holder::TimeToLive(duration)) => {
            Holder::Clock { time_to_live: time_to_live(duration)?, expires: Moment::default() }
        }
        Some(acquire_request::Holder::Pid(pid)) => {
            let found = processes::translate(caller()?.pid, pid)
                .and_then(processes::running)
                .ok_or(Invalid::NoProcess(pid))?;
            if !processes::belongs_to(found.pid, peer.uid) {
                return Err(Invalid::NotYourProcess(pid));
            }
            Holder::Process(found)
        }
    })
}
