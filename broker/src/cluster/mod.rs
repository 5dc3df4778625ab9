//! One queue for a whole allocation. Pure: reports and time go in, effects come out.
//!
//! It holds no GPU. It asks each host's ledger for a lease, and that may refuse, so nothing here can give
//! a GPU two owners, however stale its reports are and however many such queues there are.

mod choice;
mod effect;
mod explain;
mod hosts;
mod job;
mod need;
mod pool;
mod queue;
mod review;
mod selection;
mod shapes;
mod state;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

pub use effect::{Effect, Part, Run};
use explain::NeverFits;
use hosts::Booking;
pub use hosts::{HostId, HostLease, Report};
pub use job::Job;
use queue::{Attempt, Waiter};
use review::{REVIEW_EVERY, Review};
pub use selection::Selected;
use state::{Parts, State};

use crate::{
    ids::{IdPrefix, LeaseId, Moment, Ticket},
    ledger::{Refusal, Selection, WaiterSummary},
    placement::Node,
    policy::Profile,
};

#[derive(Default)]
pub struct Cluster {
    state: State,
    /// Jobs are admitted once every host has been tried, and from this time on. `None` after that.
    opens_at: Option<Moment>,
    arrivals: BTreeMap<LeaseId, Job>,
    running: BTreeMap<LeaseId, Started>,
    /// The job whose parts last joined the hosts' own queues. One at a time may.
    overtaken: Option<LeaseId>,
    attempts: u64,
    has_changed: bool,
    look_again: Option<Moment>,
    pauses: BTreeSet<(Moment, HostId)>,
    next_review: Option<Moment>,
    skips_reviews: bool,
    effects: Vec<Effect>,
}

struct Started {
    ticket: Ticket,
    at: Moment,
    run: Run,
    /// Those on which its lease has not ended.
    hosts: BTreeSet<HostId>,
}

impl Cluster {
    /// Until `opens_at`, an earlier coordinator's waiters can come back to their places.
    pub fn new(opens_at: Moment, past: impl IntoIterator<Item = Run>) -> Self {
        let mut cluster = Self { opens_at: Some(opens_at), ..Self::default() };
        past.into_iter().for_each(|run| cluster.learn(&run));
        cluster
    }

    /// For jobs that have no timeout and need not hear where they stand, on hosts that have no other work.
    pub fn without_reviews() -> Self {
        Self { skips_reviews: true, ..Self::new(Moment::default(), []) }
    }

    pub fn add_host(&mut self, name: String) -> HostId {
        let host = self.state.hosts.add(name);
        self.state.shapes.measure(host, None);
        host
    }

    /// `None`: the host does not answer.
    pub fn report(&mut self, now: Moment, id: HostId, news: Option<(Arc<Node>, Report)>) {
        let (host, (node, report)) = (self.state.hosts.get_mut(id), news.unzip());
        if let Some(node) = node.filter(|node| host.node.as_ref().is_none_or(|old| !Arc::ptr_eq(old, node))) {
            self.state.shapes.measure(id, Some(&node));
            (host.node, self.has_changed) = (Some(node), true);
        }
        let (gone, is_news) = host.update(now, report);
        self.has_changed |= is_news;
        gone.into_iter().for_each(|lease| self.part_ended(now, lease, id));
    }

    /// The id must be new.
    pub fn submit(&mut self, job: Job) {
        self.arrivals.insert(job.id, job);
    }

    /// The job's client has gone. What its ranks have taken up runs on.
    pub fn leave(&mut self, now: Moment, id: LeaseId) {
        self.arrivals.remove(&id);
        self.dequeue(id);
        for host in self.running.get(&id).map(|started| started.hosts.clone()).unwrap_or_default() {
            if !self.state.hosts.get(host).has_lease(id) {
                self.unbook(id, host);
                self.part_ended(now, id, host);
            }
        }
    }

    /// The hosts have answered an [`Effect::Ask`]. An error names the one that refused.
    pub fn answered(&mut self, now: Moment, id: LeaseId, attempt: u64, answer: Result<(), HostId>) {
        let is_current = |waiter: &Waiter| waiter.attempt.as_ref().is_some_and(|it| it.number == attempt);
        if !self.state.queue.get(id).is_some_and(is_current) {
            return;
        }
        let Some(Attempt { parts, waits, .. }) = self.state.queue.set_attempt(id, None) else { return };
        if let Err(host) = answer {
            parts.iter().for_each(|&(host, _)| self.unbook(id, host));
            self.pauses.insert((self.state.hosts.get_mut(host).pause(now), host));
        } else if let Some(Waiter { job, demand, profile, .. }) = self.state.queue.remove(id) {
            self.state.shapes.give_back(&demand);
            self.has_changed |= waits;
            let (limit, hosts) = (job.time_limit(), parts.iter().map(|(host, _)| *host).collect());
            let run = Run { uid: job.uid, limit, label: job.label, size: demand.size, time: Duration::ZERO };
            self.running.insert(id, Started { ticket: job.ticket, at: now, run, hosts });
            self.state.profiles.insert(id, profile);
            self.effects.push(Effect::Placed(id, parts));
        }
    }

    /// To be called after each batch of news, and at the next deadline.
    pub fn advance(&mut self, now: Moment) -> Vec<Effect> {
        let opens = self.opens_at.take_if(|at| *at <= now && self.state.hosts.are_all_tried()).is_some();
        if self.opens_at.is_some() {
            self.opens_at = self.opens_at.map(|at| if at <= now { Moment::default() } else { at });
            return Vec::new();
        }
        mem::take(&mut self.arrivals).into_values().for_each(|job| self.admit(now, job, opens));
        while let Some((at, host)) = self.pauses.first().copied().filter(|(at, _)| *at <= now) {
            self.pauses.pop_first();
            self.has_changed |=
                self.state.hosts.get_mut(host).paused_until.take_if(|until| *until == at).is_some();
        }
        loop {
            let is_due =
                mem::take(&mut self.has_changed) | self.look_again.take_if(|at| *at <= now).is_some();
            if is_due && self.state.queue.all().len() > 0 {
                let (starts, look_again) = self.state.starts(now);
                starts.into_iter().for_each(|(id, parts)| self.ask(now, id, parts, Duration::ZERO));
                self.look_again = look_again;
            }
            if [self.next_review, self.state.queue.next_timeout()].into_iter().flatten().all(|at| at > now) {
                return mem::take(&mut self.effects);
            }
            self.review(now);
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let (pause, opening) = (self.pauses.first().map(|(at, _)| *at), self.opens_at);
        let opening = opening.filter(|&at| at > Moment::default());
        [
            opening,
            pause,
            self.has_changed.then(Moment::default).filter(|_| self.is_open()),
            self.look_again,
            self.next_review,
            self.state.queue.next_timeout(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The first few in the order of their turns, and how many there are.
    pub fn waiters(&self, now: Moment, listed: usize) -> (Vec<WaiterSummary>, usize) {
        let (waiters, count) = review::list(&self.state, now, listed);
        (waiters, count + self.arrivals.len())
    }

    /// The jobs that have no hosts yet.
    pub fn waiting(&self) -> impl Iterator<Item = &Job> {
        self.arrivals.values().chain(self.state.queue.all().map(|waiter| &waiter.job))
    }

    pub fn select(&self, selection: &Selection) -> Result<Selected, Refusal> {
        let leases =
            self.state.hosts.iter().flat_map(|(id, host)| host.leases().iter().map(move |lease| (id, lease)));
        selection::select(self.waiting(), leases, selection)
    }

    /// Among its user's waiting jobs. Returns its whole id.
    pub fn set_priority(&mut self, prefix: IdPrefix, priority: i32) -> Result<LeaseId, Refusal> {
        let found = self.select(&Selection::Ids(vec![prefix]))?.jobs.pop_first();
        let (id, _) = found.ok_or_else(|| Refusal::UnknownLease(prefix.to_string()))?;
        if let Some(job) = self.arrivals.get_mut(&id) {
            job.spec.options.priority = priority;
        } else {
            self.state.queue.set_priority(id, priority).ok_or(Refusal::Running(id))?;
            self.has_changed = true;
        }
        Ok(id)
    }

    pub fn is_open(&self) -> bool {
        self.opens_at.is_none()
    }

    fn admit(&mut self, now: Moment, job: Job, may_have_parts: bool) {
        let (id, State { hosts, shapes, .. }) = (job.id, &mut self.state);
        let stale = hosts.iter().take_while(|_| may_have_parts).filter(|(_, host)| host.has_lease(id));
        self.effects.extend(stale.map(|(host, _)| Effect::Release(host, id)));
        let demand = shapes.demand(hosts, &job);
        let effect = match explain::check_fit(&self.state, now, &demand) {
            Err(refusal) => Effect::NeverFits(id, refusal),
            Ok(()) if job.is_dry_run => match self.state.plan(now, &demand) {
                Some(parts) => Effect::Placed(id, parts),
                None => Effect::NeverFits(id, NeverFits::NotInService(explain::outages(&self.state.hosts))),
            },
            Ok(()) => {
                self.state.queue.insert(job, demand);
                self.next_review =
                    self.next_review.or(Some(now + REVIEW_EVERY)).filter(|_| !self.skips_reviews);
                self.has_changed = true;
                return;
            }
        };
        self.state.shapes.give_back(&demand);
        self.effects.push(effect);
    }

    fn ask(&mut self, now: Moment, id: LeaseId, parts: Parts, wait: Duration) {
        let State { queue, shapes, hosts, .. } = &mut self.state;
        let Some(&Waiter { demand, profile, .. }) = queue.get(id) else { return };
        let mut asked = Vec::new();
        for &(host, ranks) in &parts {
            let Some(need) = shapes.of(&demand).needs[host.0] else { continue };
            asked.push(Part { host, ranks, gpus: need.gpus });
            // A part that waits is the host's to keep GPUs for.
            hosts.get_mut(host).booked.extend(wait.is_zero().then_some(Booking {
                id,
                profile,
                started: now,
                need,
                ranks,
            }));
        }
        self.attempts += 1;
        queue.set_attempt(id, Some(Attempt { number: self.attempts, parts, waits: !wait.is_zero() }));
        self.effects.push(Effect::Ask { id, attempt: self.attempts, parts: asked, wait });
    }

    fn review(&mut self, now: Moment) {
        let is_helping =
            self.overtaken.and_then(|id| self.state.queue.get(id)).is_some_and(|it| it.attempt.is_some());
        let Review { told, failed, overtaken } = review::review(&self.state, now, !is_helping);
        for (id, standing, announce) in told {
            if let Some(waiter) = self.state.queue.get_mut(id) {
                (waiter.told, waiter.is_announced) =
                    (Some(standing.position), waiter.is_announced || announce);
            }
            self.effects.push(Effect::Waiting { id, standing, announce });
        }
        for (id, effect) in failed {
            self.dequeue(id);
            self.effects.push(effect);
        }
        if let Some((id, parts)) = overtaken
            && let Some(waited) = self.state.queue.get(id).map(|waiter| now.since(waiter.job.since))
        {
            // Each try is as long as all before it, so one outlasts the hosts' own longest wait.
            self.ask(now, id, parts, waited.max(REVIEW_EVERY));
            self.overtaken = Some(id);
        }
        self.next_review = (self.state.queue.all().len() > 0).then(|| now + REVIEW_EVERY);
    }

    fn dequeue(&mut self, id: LeaseId) {
        let Some(waiter) = self.state.queue.remove(id) else { return };
        self.state.shapes.give_back(&waiter.demand);
        waiter.attempt.iter().flat_map(|attempt| &attempt.parts).for_each(|&(host, _)| self.unbook(id, host));
        self.has_changed = true;
    }

    fn unbook(&mut self, id: LeaseId, host: HostId) {
        self.state.hosts.get_mut(host).booked.retain(|booking| booking.id != id);
        self.has_changed = true;
    }

    fn part_ended(&mut self, now: Moment, id: LeaseId, host: HostId) {
        let has_ended = |started: &mut Started| started.hosts.remove(&host) && started.hosts.is_empty();
        if self.running.get_mut(&id).is_some_and(has_ended)
            && let Some(Started { ticket, at, run, .. }) = self.running.remove(&id)
        {
            let run = Run { time: now.since(at), ..run };
            self.state.profiles.remove(&id);
            self.state.queue.note_use(now, ticket, at, run.size);
            self.learn(&run);
            self.effects.push(Effect::Remember(run));
        }
    }

    fn learn(&mut self, run: &Run) {
        self.state.history.record(Profile::new(run.uid, run.limit, &run.label, run.size), run.time);
    }
}
