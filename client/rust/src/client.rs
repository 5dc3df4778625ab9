//! The connection, and the calls that need more than the generated stub.

use std::time::Duration;

use gpubroker_proto::v1::{
    self, acquire_update::Update, broker_client::BrokerClient, release_request::Target,
    reservations_client::ReservationsClient,
};
use hyper_util::rt::TokioIo;
use tonic::{
    Response, Status, Streaming,
    transport::{Channel, Endpoint},
};

use crate::{
    ConnectError, Error, Lease, Location, Origin, Request,
    connect::{Backoff, connect_async},
    options,
    patience::Patience,
};

/// The generated client, for [`Client::call`].
pub type Stub = BrokerClient<Channel>;

/// A connection that is made on first use, and again when it breaks. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    location: Option<Location>,
    stub: Stub,
    channel: Channel,
    is_patient: bool,
}

impl Client {
    /// For the broker that the environment points to.
    pub fn new() -> Result<Self, Error> {
        Self::at(Location::find())
    }

    /// For the broker at this location.
    pub fn at(location: Location) -> Result<Self, Error> {
        location.prepare()?;
        let target = location.clone();
        let connector = tower::service_fn(move |_| {
            let target = target.clone();
            async move { Ok::<_, ConnectError>(TokioIo::new(connect_async(target).await?)) }
        });
        Ok(Self::over(endpoint().connect_with_connector_lazy(connector), Some(location)))
    }

    pub(crate) fn over(channel: Channel, location: Option<Location>) -> Self {
        Self {
            location,
            stub: BrokerClient::new(channel.clone()).max_decoding_message_size(256 << 20),
            channel,
            is_patient: true,
        }
    }

    /// A client that fails when its connection does, and does not wait for a restart.
    pub fn impatient(self) -> Self {
        Self { is_patient: false, ..self }
    }

    /// Where its broker is. `None` for another node's.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// Waits for a lease. Dropping the future withdraws the request.
    pub async fn acquire(&self, request: Request) -> Result<Lease, Error> {
        self.acquire_reporting(request, |_| {}).await
    }

    /// Like [`Self::acquire`], and passes on each update on the request's place in the queue.
    pub async fn acquire_reporting(
        &self,
        request: Request,
        on_wait: impl FnMut(&v1::Waiting),
    ) -> Result<Lease, Error> {
        let request = request.into_message(self.location());
        let mut unclaimed = Unclaimed(Some((self.clone(), request.request_key.clone())));
        let outcome = self.await_grant(&request, on_wait).await;
        unclaimed.0.take_if(|_| !matches!(outcome, Err(Error::Silent(_))));
        let (grant, updates) = outcome?;
        Ok(Lease::new(self.clone(), request, grant, updates))
    }

    /// Who holds each GPU, who waits and why.
    pub async fn status(&self) -> Result<v1::Status, Error> {
        self.call(|mut stub| async move { stub.get_status(v1::GetStatusRequest {}).await }).await
    }

    /// What a launch would get, and why, without taking it.
    pub async fn plan(&self, request: v1::PlanRequest) -> Result<v1::PlanResponse, Error> {
        let request = &v1::PlanRequest { options: request.options.map(options::checked), ..request };
        self.call(|mut stub| async move { stub.plan(request.clone()).await }).await
    }

    /// Withdraws waiters, and ends running jobs as a time limit does.
    pub async fn cancel(&self, request: v1::CancelRequest) -> Result<v1::CancelResponse, Error> {
        let request = &request;
        self.call(|mut stub| async move { stub.cancel(request.clone()).await }).await
    }

    /// Moves a waiter among its user's, or for root and the broker's owner among all. Higher goes first.
    pub async fn set_priority(&self, id: &str, priority: i32) -> Result<(), Error> {
        let request = &v1::SetPriorityRequest { id: id.to_owned(), priority };
        self.call(|mut stub| async move { stub.set_priority(request.clone()).await }).await.map(drop)
    }

    /// Events from now on. The stream fails if the broker restarts.
    pub async fn watch(&self) -> Result<Streaming<v1::Event>, Error> {
        self.call(|mut stub| async move { stub.watch(v1::WatchRequest {}).await }).await
    }

    /// Passes on each line that the broker has for a lease's job and cannot write to its stderr, such as the
    /// idle limit's warning. It rides out restarts, and goes on until it is dropped or the broker refuses it.
    pub async fn follow_notices(&self, lease_id: &str, mut on_notice: impl FnMut(String)) {
        // The user's own broker can write there, and one that was stopped is not to be started for this.
        if self.location().is_none_or(|location| matches!(location.origin, Origin::Private(_))) {
            return;
        }
        let request = &v1::WatchNoticesRequest { lease_id: lease_id.to_owned() };
        loop {
            match self.call(|mut stub| async move { stub.watch_notices(request.clone()).await }).await {
                Ok(mut notices) => {
                    while let Ok(Some(notice)) = notices.message().await {
                        on_notice(notice.text);
                    }
                }
                Err(Error::Connect(_) | Error::Interrupted(_) | Error::Silent(_)) => {}
                Err(_) => return,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Makes any call of the API, again if the connection breaks under it.
    pub async fn call<T, F>(&self, call: impl Fn(Stub) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut backoff = Backoff::default();
        loop {
            match Patience::for_call(self.location())
                .wait_for(call(self.stub.clone()))
                .await?
                .map_err(Error::from)
            {
                Err(error) if self.may_pass(&error) && backoff.wait().await => {}
                outcome => return outcome.map(Response::into_inner),
            }
        }
    }

    /// The generated client for the allocation's queue, on the same connection.
    pub fn reservations(&self) -> ReservationsClient<Channel> {
        ReservationsClient::new(self.channel.clone())
    }

    /// The local connector has already waited for its broker. Another node's has not.
    pub(crate) fn may_pass(&self, error: &Error) -> bool {
        self.is_patient
            && matches!(error, Error::Interrupted(_) | Error::Connect(ConnectError::NoNode { .. }))
    }

    pub(crate) async fn release_request(&self, key: &str) -> Result<v1::ReleaseResponse, Error> {
        let request = &v1::ReleaseRequest { target: Some(Target::RequestKey(key.to_owned())), force: false };
        self.call(|mut stub| async move { stub.release(request.clone()).await }).await
    }

    /// The request key makes it safe to ask again after each restart of the broker.
    pub(crate) async fn await_grant(
        &self,
        request: &v1::AcquireRequest,
        mut on_wait: impl FnMut(&v1::Waiting),
    ) -> Result<(v1::Grant, Streaming<v1::AcquireUpdate>), Error> {
        let patience = Patience::for_request(self.location(), request);
        let mut backoff = Backoff::default();
        loop {
            let attempt = async {
                let mut updates = patience
                    .wait_reporting(self.stub.clone().acquire(request.clone()), &mut on_wait)
                    .await??
                    .into_inner();
                backoff = Backoff::default();
                loop {
                    match patience
                        .wait_reporting(updates.message(), &mut on_wait)
                        .await??
                        .map(|update| update.update)
                    {
                        Some(Some(Update::Grant(grant))) => return Ok((grant, updates)),
                        Some(Some(Update::Waiting(waiting))) => on_wait(&waiting),
                        Some(None) => {}
                        None => return Err(Error::Interrupted("the answer was cut short".to_owned())),
                    }
                }
            };
            match attempt.await {
                Err(error) if self.may_pass(&error) && backoff.wait().await => {}
                outcome => return outcome,
            }
        }
    }
}

pub(crate) fn endpoint() -> Endpoint {
    Endpoint::from_static("http://localhost")
        .initial_connection_window_size(gpubroker_proto::CONNECTION_WINDOW)
}

/// Releases by key if dropped, since a grant may cross the cancellation on its way.
struct Unclaimed(Option<(Client, String)>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some((client, key)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { client.release_request(&key).await });
        }
    }
}
