//! Finding the waiters and leases that a command names.

use std::collections::BTreeMap;

use super::{
    input::Actor,
    parts::Parts,
    refusal::Refusal,
    selection::{Job, Selection, Stage},
};
use crate::{
    ids::{IdPrefix, LeaseId},
    text,
};

/// How many matches of an ambiguous prefix are named.
const NAMED: usize = 10;

/// With their names and labels.
pub(super) struct Jobs<'a>(BTreeMap<LeaseId, (Job, [&'a str; 2])>);

impl<'a> Jobs<'a> {
    pub(super) fn of(parts: &'a Parts) -> Self {
        let entry = |id, uid, stage, names: [&'a String; 2]| {
            (id, (Job { id, uid, stage }, names.map(String::as_str)))
        };
        let gathering = parts.gathering.rounds().filter_map(|round| {
            round
                .members()
                .next()
                .map(|first| entry(round.id, first.key.uid, Stage::Gathering, [&first.name, &first.label]))
        });
        let queued = parts.queue.all().map(|waiter| {
            let leader = waiter.leader();
            entry(waiter.id, leader.key.uid, Stage::Queued, [&leader.name, &leader.label])
        });
        let absent = parts.queue.absent().filter_map(|place| {
            Some(entry(place.id?, place.keys.first()?.uid, Stage::Absent, [&place.name, &place.label]))
        });
        let running = parts
            .book
            .leases()
            .all()
            .map(|lease| entry(lease.id, lease.uid, Stage::Running, [&lease.name, &lease.label]));
        Self(absent.chain(gathering).chain(queued).chain(running).collect())
    }

    /// Everyone's ids count, so a prefix means the same to all users.
    pub(super) fn find(&self, prefix: IdPrefix) -> Result<Job, Refusal> {
        match Vec::from_iter(self.0.range(prefix.ids()).map(|(_, (job, _))| *job))[..] {
            [] => Err(Refusal::UnknownLease(prefix.to_string())),
            [job] => Ok(job),
            ref jobs => Err(Refusal::AmbiguousId {
                prefix,
                matches: text::abridge(jobs.iter().map(|job| job.id), NAMED),
            }),
        }
    }

    pub(super) fn find_queued(&self, actor: &Actor, prefix: IdPrefix) -> Result<Job, Refusal> {
        let job = self.find(prefix)?;
        match job.stage {
            _ if !actor.controls(job.uid) => Err(Refusal::NotYours(job.id)),
            Stage::Gathering => Err(Refusal::Gathering(job.id)),
            Stage::Queued | Stage::Absent => Ok(job),
            Stage::Running => Err(Refusal::Running(job.id)),
        }
    }

    /// Also returns the ids that match nothing, since one job's end must not save the others.
    pub(super) fn select(
        &self,
        actor: &Actor,
        selection: &Selection,
    ) -> Result<(Vec<Job>, Vec<IdPrefix>), Refusal> {
        let (mut jobs, mut unknown) = (Vec::new(), Vec::new());
        match selection {
            Selection::Mine => {
                jobs.extend(self.0.values().map(|&(job, _)| job).filter(|job| job.uid == actor.uid))
            }
            Selection::Name(wanted) => {
                let named = self.0.values().filter(|(_, names)| Selection::is_among(wanted, *names));
                jobs.extend(named.map(|&(job, _)| job).filter(|job| actor.controls(job.uid)));
                if jobs.is_empty() {
                    return Err(Refusal::UnknownName(wanted.clone()));
                }
            }
            Selection::Ids(prefixes) => {
                for &prefix in prefixes {
                    match self.find(prefix) {
                        Ok(job) if actor.controls(job.uid) => jobs.push(job),
                        Ok(job) => return Err(Refusal::NotYours(job.id)),
                        Err(Refusal::UnknownLease(_)) => unknown.push(prefix),
                        Err(refusal) => return Err(refusal),
                    }
                }
                if let ([], [first, ..]) = (&jobs[..], &unknown[..]) {
                    return Err(Refusal::UnknownLease(first.to_string()));
                }
                jobs.sort_by_key(|job| job.id);
                jobs.dedup();
            }
        }
        Ok((jobs, unknown))
    }
}
