//! The jobs that have no hosts yet, as the policy is shown them.

use std::collections::{BTreeMap, BTreeSet};

use super::{hosts::HostId, job::Job, shapes::Demand};
use crate::{
    ids::{LeaseId, Moment, Ticket},
    placement::Share,
    policy::{Priority, Profile, Waiting},
};

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<LeaseId, Waiter>,
    /// Like jobs stand together, in their order.
    lines: BTreeMap<(Line, Ticket, LeaseId), Place>,
    timeouts: BTreeSet<(Moment, LeaseId)>,
}

pub(super) struct Waiter {
    pub job: Job,
    pub demand: Demand,
    pub profile: Profile,
    pub attempt: Option<Attempt>,
    /// The position that it was last told.
    pub told: Option<u32>,
    pub is_announced: bool,
}

/// Hosts that have been asked for a job's parts, and have yet to answer.
pub(super) struct Attempt {
    pub number: u64,
    pub parts: Vec<(HostId, u32)>,
    /// Whether the parts wait in the hosts' own queues. The job then stays in this one too.
    pub waits: bool,
}

type Line = (Profile, i32, Demand);

struct Place {
    since: Moment,
    earlier_use: f64,
    is_starting: bool,
}

impl Queue {
    pub(super) fn insert(&mut self, job: Job, demand: Demand) {
        let profile = job.profile(demand.size);
        let waiter = Waiter { job, demand, profile, attempt: None, told: None, is_announced: false };
        self.lines
            .insert(waiter.key(), Place { since: waiter.job.since, earlier_use: 0.0, is_starting: false });
        self.timeouts.extend(waiter.timeout());
        self.waiters.insert(waiter.job.id, waiter);
    }

    pub(super) fn remove(&mut self, id: LeaseId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        self.lines.remove(&waiter.key());
        waiter.timeout().map(|timeout| self.timeouts.remove(&timeout));
        Some(waiter)
    }

    pub(super) fn get(&self, id: LeaseId) -> Option<&Waiter> {
        self.waiters.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: LeaseId) -> Option<&mut Waiter> {
        self.waiters.get_mut(&id)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.waiters.values()
    }

    /// Returns the last one. A job does not time out while it is starting.
    pub(super) fn set_attempt(&mut self, id: LeaseId, attempt: Option<Attempt>) -> Option<Attempt> {
        let waiter = self.waiters.get_mut(&id)?;
        let is_starting = attempt.as_ref().is_some_and(|attempt| !attempt.waits);
        self.lines.get_mut(&waiter.key())?.is_starting = is_starting;
        if let Some(timeout) = waiter.timeout() {
            _ = if is_starting { self.timeouts.remove(&timeout) } else { self.timeouts.insert(timeout) };
        }
        std::mem::replace(&mut waiter.attempt, attempt)
    }

    /// `None` if it is not here.
    pub(super) fn set_priority(&mut self, id: LeaseId, priority: i32) -> Option<()> {
        let waiter = self.waiters.get_mut(&id)?;
        let place = self.lines.remove(&waiter.key())?;
        waiter.job.spec.options.priority = priority;
        self.lines.insert(waiter.key(), place);
        Some(())
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        self.timeouts.first().map(|(at, _)| *at)
    }

    /// A job with this ticket has ended, which held `size` from `started` until `now`.
    pub(super) fn note_use(&mut self, now: Moment, ticket: Ticket, started: Moment, size: Share) {
        for (_, place) in self.lines.iter_mut().filter(|((_, own, _), _)| ticket < *own) {
            place.earlier_use += size.as_f64() * now.since(started.max(place.since)).as_secs_f64();
        }
    }

    /// Of each line, as many as could start in `free` and the next. Without it, all.
    pub(super) fn show(&self, free: Option<Share>) -> Vec<Waiting<'_, Demand>> {
        let (mut shown, mut last, mut ahead) = (Vec::new(), None, Share::NONE);
        for ((line, ticket, id), place) in self.lines.iter().filter(|(_, place)| !place.is_starting) {
            let (profile, own, demand) = line;
            let follows = last.replace(line) == Some(line);
            ahead = if follows { ahead + demand.size } else { Share::NONE };
            if free.is_none_or(|free| ahead <= free) {
                shown.push(Waiting {
                    id: *id,
                    ticket: *ticket,
                    since: place.since,
                    profile: *profile,
                    priority: Priority { across_users: 0, own: *own },
                    demand,
                    earlier_use: place.earlier_use,
                    is_held: false,
                    follows,
                    unlisted: 0,
                });
            }
        }
        shown
    }
}

impl Waiter {
    pub(super) fn timeout(&self) -> Option<(Moment, LeaseId)> {
        Some((self.job.since + self.job.timeout()?, self.job.id))
    }

    fn key(&self) -> (Line, Ticket, LeaseId) {
        ((self.profile, self.job.spec.options.priority, self.demand), self.job.ticket, self.job.id)
    }
}
