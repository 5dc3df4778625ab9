//! A job's open call.

use std::time::{Duration, SystemTime};

use gpubroker_proto::v1::{self, reserve_update::Update};
use tokio::sync::mpsc;
use tonic::Status;

use super::attempt::Attempt;
use crate::{
    clock,
    cluster::Job,
    ids::{LeaseId, Moment, Ticket},
    service::reservation::JobRequest,
};

pub(super) type Updates = mpsc::Sender<Result<v1::ReserveUpdate, Status>>;

pub(super) struct Call {
    pub request: v1::ReserveRequest,
    pub updates: Updates,
    /// When the job joined the queue.
    pub since: Moment,
    /// With its number.
    pub attempt: Option<(u64, Attempt)>,
    /// The attempt that has got its GPUs, while the client is yet to show that it runs.
    pub checked: Option<u64>,
    /// What a repeated call is told at once: the job's place, and later its hosts.
    pub known: Update,
}

/// A job's ticket is the time of its arrival, so it means the same to the next coordinator.
#[derive(Default)]
pub(super) struct Tickets(u64);

impl Call {
    pub(super) fn open(
        id: LeaseId,
        request: JobRequest,
        updates: Updates,
        tickets: &mut Tickets,
    ) -> (Self, Job) {
        let JobRequest { peer, mut message, mut spec, name, label } = request;
        let priority = message.place.as_ref().and_then(|place| place.priority);
        spec.options.priority = priority.unwrap_or(spec.options.priority);
        message.options.get_or_insert_default().priority = spec.options.priority;
        let nanoseconds = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
        };
        let (now, earlier) = (
            nanoseconds(SystemTime::now()),
            message.place.as_ref().and_then(|place| place.since?.try_into().ok()),
        );
        let ticket = earlier.map_or(now.max(tickets.0.saturating_add(1)), nanoseconds);
        tickets.0 = tickets.0.max(ticket);
        let job = Job {
            id,
            ticket: Ticket(ticket),
            since: Moment(clock::now().0.saturating_sub(Duration::from_nanos(now.saturating_sub(ticket)))),
            uid: peer.uid,
            name,
            label,
            ranks: message.ranks,
            ranks_per_node: message.ranks_per_node,
            spec,
            is_dry_run: message.dry_run,
        };
        let since = Some((SystemTime::UNIX_EPOCH + Duration::from_nanos(ticket)).into());
        let known = Update::Place(v1::Place { id: id.to_string(), since, priority });
        (Self { request: message, updates, since: job.since, attempt: None, checked: None, known }, job)
    }

    /// There is always room for a check or the hosts, and an error, however far behind a client is with its updates.
    pub(super) fn tell(&self, update: Update) {
        if matches!(update, Update::Check(_) | Update::Reservation(_)) || self.updates.capacity() > 2 {
            self.updates.try_send(Ok(v1::ReserveUpdate { update: Some(update) })).ok();
        }
    }

    /// The client hears of it, so that the next coordinator will too.
    pub(super) fn set_priority(&mut self, priority: i32) {
        self.request.options.get_or_insert_default().priority = priority;
        if let Update::Place(place) = &mut self.known {
            place.priority = Some(priority);
            self.tell(self.known.clone());
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.known, Update::Place(_))
    }
}
