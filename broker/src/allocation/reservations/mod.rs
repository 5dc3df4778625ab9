//! The `Reservations` service. The first broker of an allocation to be asked keeps its queue, and the
//! others pass their calls on to that one. Whichever cannot reach it takes over.

mod alone;
mod attempt;
mod calls;
mod coordinator;
mod files;
mod following;
mod part;
mod reporting;
mod task;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use coordinator::Coordinator;
use gpubroker_client::{Allocation, Client, Error};
use gpubroker_proto::v1::{self, reservations_client::ReservationsClient, reservations_server};
pub use reporting::Starter;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, codegen::BoxStream, transport::Channel};

use super::{Membership, directory::node_name};
use crate::{
    engine::Handle,
    ids::IdPrefix,
    ledger::Refusal,
    service::{self, Peer, Service},
};

/// Marks a call that has been passed on, so that two brokers do not pass it back and forth.
const PASSED_ON: &str = "gpubroker-passed-on";
/// A coordinator answers each call at once, if only with the job's place.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub struct Reservations {
    service: Arc<Service>,
    engine: Handle,
    member: Option<Member>,
}

struct Member {
    allocation: Allocation,
    membership: Membership,
    own: std::sync::OnceLock<Coordinator>,
    /// The last other coordinator, and the connection to it.
    other: Mutex<Option<(String, Client)>>,
}

/// What a call may do to the choice of the coordinator.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    Look,
    Replace,
    Appoint,
}

enum Routed<'a, T> {
    Here(&'a Coordinator),
    Answered(T),
    /// No job has come yet.
    Nowhere,
}

type Answer<T> = Result<Response<T>, Status>;

impl Reservations {
    /// `membership` is that of an allocation which the broker has joined.
    pub fn new(service: Arc<Service>, engine: Handle, membership: Option<Membership>) -> Self {
        let member = membership.and_then(|membership| {
            let allocation = Allocation::open(&membership.dir).ok()?;
            Some(Member { allocation, membership, own: Default::default(), other: Mutex::default() })
        });
        Self { service, engine, member }
    }

    /// The allocation's credentials are its owner's, so other users have only this node.
    fn member_for<M>(&self, request: &Request<M>) -> Option<&Member> {
        self.member.as_ref().filter(|_| request.extensions().get::<Peer>().is_some_and(Peer::is_admin))
    }
}

impl Member {
    async fn route<M: Clone, T, F: Future<Output = Answer<T>>>(
        &self,
        request: &Request<M>,
        right: Right,
        call: impl FnOnce(ReservationsClient<Channel>, Request<M>) -> F,
    ) -> Result<Routed<'_, T>, Status> {
        let dir = &self.membership.dir;
        let Some((name, is_first)) = files::coordinator(dir, right == Right::Appoint).await? else {
            return Ok(Routed::Nowhere);
        };
        let here = |is_first| {
            Routed::Here(
                self.own.get_or_init(|| Coordinator::start(self.allocation.clone(), dir.clone(), is_first)),
            )
        };
        let has_moved = || Status::unavailable("another broker keeps the queue now; ask again");
        if name == node_name() {
            return Ok(here(is_first));
        } else if request.metadata().contains_key(PASSED_ON) {
            return Err(has_moved());
        }
        let mut passed_on = Request::new(request.get_ref().clone());
        passed_on.metadata_mut().insert(PASSED_ON, tonic::metadata::MetadataValue::from_static("1"));
        let answer =
            tokio::time::timeout(ANSWER_WITHIN, call(self.client(&name).reservations(), passed_on)).await;
        match answer.map(|answer| answer.map_err(Error::from)) {
            Ok(Ok(response)) => Ok(Routed::Answered(response.into_inner())),
            Ok(Err(Error::Connect(_))) | Err(_) if right != Right::Look => {
                files::take_over(dir, name).await?.then(|| here(false)).ok_or_else(has_moved)
            }
            Ok(Err(error)) => Err(relay(error)),
            Err(_) => Err(has_moved()),
        }
    }

    fn client(&self, name: &str) -> Client {
        let mut other = self.other.lock().unwrap_or_else(PoisonError::into_inner);
        other.take_if(|(last, _)| last != name);
        other.get_or_insert_with(|| (name.to_owned(), self.allocation.client(name))).1.clone()
    }
}

/// The coordinator's own refusal, or else what makes a client ask again.
fn relay(error: Error) -> Status {
    match error {
        Error::Refused(status) => status,
        error => Status::unavailable(error.to_string()),
    }
}

#[tonic::async_trait]
impl reservations_server::Reservations for Reservations {
    type ReserveStream = BoxStream<v1::ReserveUpdate>;
    type FollowStream = BoxStream<v1::NodeReport>;

    async fn reserve(&self, request: Request<v1::ReserveRequest>) -> Answer<Self::ReserveStream> {
        let pass_on = |mut stub: ReservationsClient<_>, request| async move { stub.reserve(request).await };
        let routed = match self.member_for(&request) {
            Some(member) => member.route(&request, Right::Appoint, pass_on).await?,
            None => Routed::Nowhere,
        };
        let job = || service::reservation::job(self.service.settings(), request);
        Ok(Response::new(match routed {
            Routed::Here(coordinator) => coordinator.submit(job()?),
            Routed::Answered(updates) => {
                Box::pin(updates.map(|update| update.map_err(|status| relay(status.into()))))
            }
            Routed::Nowhere => alone::reserve(Arc::clone(&self.service), job()?).await?,
        }))
    }

    async fn get_queue(&self, request: Request<v1::GetQueueRequest>) -> Answer<v1::Queue> {
        let Some(member) = self.member_for(&request) else { return Ok(v1::Queue::default().into()) };
        let pass_on = |mut stub: ReservationsClient<_>, request| async move { stub.get_queue(request).await };
        Ok(Response::new(match member.route(&request, Right::Look, pass_on).await? {
            Routed::Here(coordinator) => coordinator.list().await?,
            Routed::Answered(queue) => queue,
            Routed::Nowhere => v1::Queue::default(),
        }))
    }

    async fn cancel_jobs(&self, request: Request<v1::CancelRequest>) -> Answer<v1::CancelResponse> {
        let pass_on =
            |mut stub: ReservationsClient<_>, request| async move { stub.cancel_jobs(request).await };
        let routed = match self.member_for(&request) {
            Some(member) => member.route(&request, Right::Replace, pass_on).await?,
            None => Routed::Nowhere,
        };
        let message = request.into_inner();
        Ok(Response::new(match routed {
            Routed::Here(coordinator) => {
                coordinator.cancel(service::reservation::selection(message)?).await?
            }
            Routed::Answered(response) => response,
            Routed::Nowhere => v1::CancelResponse { unknown_ids: message.ids, ..Default::default() },
        }))
    }

    async fn set_job_priority(
        &self,
        request: Request<v1::SetPriorityRequest>,
    ) -> Answer<v1::SetPriorityResponse> {
        let pass_on =
            |mut stub: ReservationsClient<_>, request| async move { stub.set_job_priority(request).await };
        let routed = match self.member_for(&request) {
            Some(member) => member.route(&request, Right::Replace, pass_on).await?,
            None => Routed::Nowhere,
        };
        let v1::SetPriorityRequest { id, priority } = request.into_inner();
        Ok(Response::new(match (routed, IdPrefix::parse(&id)) {
            (Routed::Here(coordinator), Some(prefix)) => {
                let id = coordinator.set_priority(prefix, priority).await?.to_string();
                v1::SetPriorityResponse { id, overriding_priority: 0 }
            }
            (Routed::Answered(response), _) => response,
            _ => return Err(Refusal::UnknownLease(id.chars().take(64).collect()).into()),
        }))
    }

    async fn follow(&self, request: Request<v1::FollowRequest>) -> Answer<Self::FollowStream> {
        let member = self.member_for(&request).ok_or_else(|| {
            Status::permission_denied(
                "only an allocation's brokers may follow each other, with its credentials",
            )
        })?;
        Ok(Response::new(reporting::start(self.engine.clone(), member.membership.starter.clone())))
    }
}
