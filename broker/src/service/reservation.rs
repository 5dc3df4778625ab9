//! From the messages for the allocation's queue to what it is asked.

use gpubroker_proto::v1::{self, options::Amount};
use tonic::{Request, Status};

use super::{controls, intake, open, peer::Peer, settings::Settings};
use crate::{
    environment::{Invalid, Spec, within_limit},
    ledger::Selection,
};

/// A `ReserveRequest` that is fit to serve.
pub struct JobRequest {
    pub peer: Peer,
    /// With the options that each host is asked with.
    pub message: v1::ReserveRequest,
    pub spec: Spec,
    pub name: String,
    pub label: String,
}

pub fn job(settings: &Settings, request: Request<v1::ReserveRequest>) -> Result<JobRequest, Status> {
    let (peer, mut message) = open(request)?;
    let mut spec = intake::spec(settings, message.options.take(), message.caller.clone())?;
    let (options, bad) = (&mut spec.options, |field, rule| Err(Invalid::BadField { field, rule }.into()));
    if message.ranks == 0 {
        return bad("the number of ranks", "must be above zero");
    }
    // Ranks that may go to any host never share unasked.
    if *options.amount.get_or_insert(Amount::Gpus(1)) == Amount::Gpus(0) {
        return bad("a job without GPUs", "has nothing to reserve; start it with the launcher itself");
    }
    if matches!(options.amount, Some(Amount::AllGpus(_))) {
        return bad("`all`", "may be another number on each host; give a count of GPUs for each rank");
    }
    if !options.lease.is_empty() {
        return bad("a lease", "is on one node, so a reservation cannot be served from it");
    }
    // Ranks choose their cores within the reservation's, so that two jobs on a node do not take the same.
    options.set_bind(match options.bind() {
        v1::Bind::Keep | v1::Bind::None if options.cores == 0 => v1::Bind::None,
        _ => v1::Bind::Cores,
    });
    options.fence = false;
    options.time_limit = intake::time_limit(settings.max_time, &peer, options.time_limit)?;
    options.timeout.map(|timeout| intake::duration("the timeout", timeout)).transpose()?;
    message.start_within.map(intake::time_to_live).transpose()?;
    within_limit(
        "the length in bytes of the request key",
        message.request_key.len(),
        intake::MAX_NAME_BYTES,
    )?;
    let (name, label) = intake::names(options, &message.command);
    message.options = Some(options.clone());
    Ok(JobRequest { peer, message, spec, name, label })
}

pub fn selection(request: v1::CancelRequest) -> Result<Selection, Status> {
    Ok(controls::selection(request)?)
}
