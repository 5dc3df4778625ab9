//! A job log, run through an allocation's queue. Its nodes are equal, and give at once what they are asked for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use gpubroker_proto::v1;

use super::{Job, Start, amount};
use crate::{
    cluster::{self, Cluster, Effect, HostId, HostLease, Report},
    environment::Spec,
    ids::{LeaseId, Moment, Ticket},
    inventory::GpuIndex,
    placement::{Share, uniform_node},
    policy::Profile,
};

/// A job that is wider than one GPU has a rank for each. A start's GPUs are numbered through all the nodes.
///
/// `advance` is given each of the queue's steps to take, with how many jobs wait.
pub fn run(
    jobs: &[Job],
    (nodes, gpus): (usize, usize),
    mut advance: impl FnMut(usize, &mut dyn FnMut() -> Vec<Effect>) -> Vec<Effect>,
) -> Vec<Start> {
    let (node, mut cluster) = (Arc::new(uniform_node(gpus)), Cluster::without_reviews());
    let mut reports = vec![Report::default(); nodes];
    let mut changed = BTreeSet::from_iter((0..nodes).map(|index| cluster.add_host(index.to_string())));
    let (mut arrivals, mut arrived) = (jobs.iter().enumerate().peekable(), 0);
    let (mut starts, mut ends) = (BTreeMap::new(), BTreeSet::<(Moment, usize, HostId)>::new());
    let mut now = Moment::default();
    loop {
        while let Some(&(_, index, host)) = ends.first().filter(|(at, ..)| *at <= now) {
            ends.pop_first();
            reports[host.0].leases.retain(|lease| lease.id != LeaseId(index as u64));
            changed.insert(host);
        }
        while let Some((index, job)) = arrivals.next_if(|(_, job)| Moment(job.submitted) <= now) {
            cluster.submit(queued(index, job));
            arrived += 1;
        }
        let effects = advance(arrived - starts.len(), &mut || {
            while let Some(host) = changed.pop_first() {
                cluster.report(now, host, Some((Arc::clone(&node), reports[host.0].clone())));
            }
            cluster.advance(now)
        });
        for effect in effects {
            let Effect::Ask { id, attempt, parts, .. } = effect else { continue };
            let (index, job, mut all) = (id.0 as usize, &jobs[id.0 as usize], Vec::new());
            for part in parts {
                let lease = lease_for(now, (id, job), part.ranks, gpus, &reports[part.host.0]);
                all.extend(lease.shares.iter().map(|(gpu, _)| GpuIndex((part.host.0 * gpus) as u16 + gpu.0)));
                reports[part.host.0].leases.push(lease);
                ends.insert((now + job.run, index, part.host));
                changed.insert(part.host);
            }
            starts.insert(index, Start { at: now.0, gpus: all });
            cluster.answered(now, id, attempt, Ok(()));
        }
        let next_arrival = arrivals.peek().map(|(_, job)| Moment(job.submitted));
        let times = [
            (!changed.is_empty()).then_some(now),
            next_arrival,
            ends.first().map(|(at, ..)| *at),
            cluster.next_deadline(),
        ];
        let Some(next) = times.into_iter().flatten().min() else { return starts.into_values().collect() };
        now = now.max(next);
    }
}

fn queued(index: usize, job: &Job) -> cluster::Job {
    let time_limit = job.limit.and_then(|limit| limit.try_into().ok());
    let options = v1::Options { amount: Some(amount(job.size().min(1.0))), time_limit, ..Default::default() };
    cluster::Job {
        id: LeaseId(index as u64),
        ticket: Ticket(index as u64),
        since: Moment(job.submitted),
        uid: job.uid,
        name: String::new(),
        label: job.label.clone(),
        ranks: job.size().ceil() as u32,
        ranks_per_node: 0,
        spec: Spec { options, ..Spec::default() },
        is_dry_run: false,
    }
}

/// On the fullest GPUs that have room.
fn lease_for(now: Moment, (id, job): (LeaseId, &Job), ranks: u32, gpus: usize, host: &Report) -> HostLease {
    let each = Share((job.size().min(1.0) * Share::WHOLE.0 as f64).round() as u64);
    let mut free = Vec::from_iter((0..gpus as u16).map(|gpu| (Share::WHOLE, GpuIndex(gpu))));
    for (gpu, share) in host.leases.iter().flat_map(|lease| &lease.shares) {
        let (left, _) = &mut free[usize::from(gpu.0)];
        *left = left.minus(*share);
    }
    free.sort_unstable();
    let shares =
        free.into_iter().filter(|(left, _)| *left >= each).take(ranks as usize).map(|(_, gpu)| (gpu, each));
    let profile = Profile::new(job.uid, job.limit, &job.label, each);
    HostLease {
        id,
        name: String::new(),
        label: String::new(),
        profile,
        started: now,
        is_reservation: true,
        shares: shares.collect(),
    }
}

/// How long the queue took over the steps that placed jobs while it was at its longest.
#[derive(Default)]
pub struct Costs(Vec<(usize, Duration)>);

impl Costs {
    pub fn note(&mut self, waiting: usize, took: Duration, effects: &[Effect]) {
        self.0.extend(
            effects.iter().any(|effect| matches!(effect, Effect::Ask { .. })).then_some((waiting, took)),
        );
    }

    /// The median, and the fewest jobs that waited. The step in which the most did is left out if there are
    /// others, as it may have taken in a whole log.
    pub fn typical(mut self) -> Option<(Duration, usize)> {
        self.0.sort_unstable();
        self.0.truncate(self.0.len().saturating_sub(1).max(1));
        let most = self.0.last()?.0;
        self.0.retain(|(waiting, _)| *waiting >= most - most / 20);
        let fewest = self.0.first()?.0;
        self.0.sort_unstable_by_key(|(_, took)| *took);
        Some((self.0[self.0.len() / 2].1, fewest))
    }
}
