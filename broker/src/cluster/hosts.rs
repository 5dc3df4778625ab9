//! What is known of each host: its last report, and what it has been asked for since.

use std::{sync::Arc, time::Duration};

use super::need::Need;
use crate::{
    ids::{LeaseId, Moment},
    inventory::GpuIndex,
    placement::{GpuSet, Node, Share},
    policy::Profile,
};

/// A broker that restarts is back within this. Until then, jobs that need its host wait.
const GONE_AFTER: Duration = Duration::from_secs(30);
/// A host that has refused is left alone for this long, unless it reports first.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(pub usize);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub out_of_service: GpuSet,
    /// For the host's own waiters.
    pub kept: GpuSet,
    pub leases: Vec<HostLease>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLease {
    pub id: LeaseId,
    pub name: String,
    pub label: String,
    pub profile: Profile,
    pub started: Moment,
    pub is_reservation: bool,
    pub shares: Vec<(GpuIndex, Share)>,
}

#[derive(Default)]
pub(super) struct Hosts(Vec<Host>);

pub(super) struct Host {
    pub name: String,
    pub node: Option<Arc<Node>>,
    /// `None` until it has answered, and while it is lost.
    pub report: Option<Report>,
    lost_since: Option<Moment>,
    pub paused_until: Option<Moment>,
    /// Parts that it was asked for, and that no report has shown yet.
    pub booked: Vec<Booking>,
}

pub(super) struct Booking {
    pub id: LeaseId,
    pub profile: Profile,
    pub started: Moment,
    pub need: Need,
    pub ranks: u32,
}

impl Hosts {
    pub(super) fn add(&mut self, name: String) -> HostId {
        self.0.push(Host {
            name,
            node: None,
            report: None,
            lost_since: None,
            paused_until: None,
            booked: Vec::new(),
        });
        HostId(self.0.len() - 1)
    }

    pub(super) fn get(&self, id: HostId) -> &Host {
        &self.0[id.0]
    }

    pub(super) fn get_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.0[id.0]
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (HostId, &Host)> {
        self.0.iter().enumerate().map(|(index, host)| (HostId(index), host))
    }

    /// Whether each has answered, or failed to.
    pub(super) fn are_all_tried(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|host| host.report.is_some() || host.lost_since.is_some())
    }
}

impl Host {
    /// `None`: it is lost. Returns the leases that are gone, and whether anything has changed.
    pub(super) fn update(&mut self, now: Moment, mut report: Option<Report>) -> (Vec<LeaseId>, bool) {
        let mut gone = Vec::new();
        for old in self.leases() {
            match report.iter_mut().flat_map(|report| &mut report.leases).find(|new| new.id == old.id) {
                // An age is never quite the same twice.
                Some(new) => new.started = old.started,
                None => gone.push(old.id),
            }
        }
        let is_news = report != self.report || self.paused_until.take().is_some();
        (self.lost_since, self.paused_until) =
            (self.lost_since.or(Some(now)).filter(|_| report.is_none()), None);
        let is_unseen =
            |id| report.as_ref().is_some_and(|report| report.leases.iter().all(|lease| lease.id != id));
        self.booked.retain(|booking| is_unseen(booking.id));
        self.report = report;
        (gone, is_news)
    }

    /// Returns when that ends.
    pub(super) fn pause(&mut self, now: Moment) -> Moment {
        *self.paused_until.insert(now + PAUSE_AFTER_REFUSAL)
    }

    pub(super) fn leases(&self) -> &[HostLease] {
        self.report.as_ref().map_or(&[], |report| &report.leases)
    }

    pub(super) fn has_lease(&self, id: LeaseId) -> bool {
        self.leases().iter().any(|lease| lease.id == id)
    }

    pub(super) fn is_gone(&self, now: Moment) -> bool {
        self.lost_since.is_some_and(|since| now.since(since) >= GONE_AFTER)
    }

    pub(super) fn in_service(&self) -> impl Iterator<Item = GpuIndex> {
        let known = self.node.iter().zip(&self.report);
        known.flat_map(|(node, report)| {
            node.pool.iter().copied().filter(|&gpu| !report.out_of_service.contains(gpu))
        })
    }
}
