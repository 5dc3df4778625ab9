//! Finding the jobs that a `cancel` names.

use std::collections::BTreeMap;

use super::{
    hosts::{HostId, HostLease},
    job::Job,
};
use crate::{
    ids::{IdPrefix, LeaseId},
    ledger::{Refusal, Selection},
    text,
};

/// How many matches of an ambiguous prefix are named.
const NAMED: usize = 10;

#[derive(Default)]
pub struct Selected {
    /// With the hosts on which each has a lease.
    pub jobs: BTreeMap<LeaseId, Vec<HostId>>,
    pub unknown: Vec<IdPrefix>,
}

/// An id may be any lease's on any host. A name, and "mine", stand only for the queue's own jobs.
pub(super) fn select<'a>(
    waiting: impl Iterator<Item = &'a Job>,
    leases: impl Iterator<Item = (HostId, &'a HostLease)>,
    selection: &Selection,
) -> Result<Selected, Refusal> {
    let is_meant = |names: [&str; 2], is_the_queues: bool| match selection {
        Selection::Ids(_) => true,
        Selection::Name(wanted) => is_the_queues && Selection::is_among(wanted, names),
        Selection::Mine => is_the_queues,
    };
    let mut jobs = BTreeMap::from_iter(
        waiting.filter(|job| is_meant([&job.name, &job.label], true)).map(|job| (job.id, Vec::new())),
    );
    for (host, lease) in
        leases.filter(|(_, lease)| is_meant([&lease.name, &lease.label], lease.is_reservation))
    {
        jobs.entry(lease.id).or_default().push(host);
    }
    let Selection::Ids(prefixes) = selection else { return Ok(Selected { jobs, unknown: Vec::new() }) };
    let mut selected = Selected::default();
    for &prefix in prefixes {
        match Vec::from_iter(jobs.range(prefix.ids()))[..] {
            [] => selected.unknown.push(prefix),
            [(&id, hosts)] => _ = selected.jobs.insert(id, hosts.clone()),
            ref several => {
                let matches = text::abridge(several.iter().map(|(id, _)| id), NAMED);
                return Err(Refusal::AmbiguousId { prefix, matches });
            }
        }
    }
    Ok(selected)
}
