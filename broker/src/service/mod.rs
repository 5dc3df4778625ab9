//! The gRPC service. It turns a message and its caller into one command for the ledger, and the reply
//! into a message. It decides nothing.

mod acquire;
mod controls;
mod direct;
mod error;
mod intake;
mod launch;
mod metrics;
mod options;
mod part;
mod peer;
pub mod reservation;
mod settings;
mod usage;
mod watch;

use std::{collections::BTreeSet, io};

pub use direct::MAX_MESSAGE_BYTES;
use error::Rejection;
use gpubroker_proto::v1::{self, broker_server::Broker, list_device_users_request::Device, release_request};
pub use peer::Peer;
pub use settings::Settings;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, codegen::BoxStream};

use crate::{
    engine::Handle,
    environment::{Invalid, within_limit},
    ids::{LeaseId, Moment, RequestKey},
    ledger::{Actor, Command, Listing, MAX_RANKS, Refusal, Reply, Target},
    placement::select_gpus,
    processes,
    store::{self, History},
    view::{self, privacy::Private},
};

pub struct Service {
    engine: Handle,
    settings: Settings,
    watchers: watch::Watchers,
    history_turn: tokio::sync::Mutex<()>,
    metrics_turn: tokio::sync::Mutex<()>,
}

type Answer<T> = Result<Response<T>, Status>;

/// Sends a command, and takes its one reply apart.
macro_rules! ask {
    ($service:expr, $command:expr, $reply:pat => $outcome:expr) => {
        match $service.engine.call($command).next().await {
            Some($reply) => Ok($outcome),
            other => Err(Rejection::from(other)),
        }
    };
}

impl Service {
    pub fn new(engine: Handle, settings: Settings) -> Self {
        Self {
            engine,
            settings,
            watchers: Default::default(),
            history_turn: Default::default(),
            metrics_turn: Default::default(),
        }
    }

    /// Serves a shim's one request. An error only means that it has gone.
    pub async fn serve_directly(
        &self,
        peer: &Peer,
        connection: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        direct::serve(&self.engine, &self.settings, peer, connection).await
    }

    /// One at a time, and off the thread that grants.
    pub async fn metrics(&self) -> Result<String, Status> {
        let _turn = self.metrics_turn.lock().await;
        let (glance, counters) = self.engine.glance().await.ok_or(Rejection::Exiting)?;
        let text = tokio::task::spawn_blocking(move || metrics::render(&glance, counters)).await;
        Ok(text.map_err(|_| Rejection::Exiting)?.map_err(Rejection::Metrics)?)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn simulated(&self) -> String {
        self.settings.source.simulate.clone().unwrap_or_default()
    }

    async fn listing(&self) -> Result<Listing, Rejection> {
        ask!(self, Command::List, Reply::Listed(listing) => listing)
    }

    /// A whole id needs no trip to the ledger.
    async fn id(&self, text: &str) -> Result<LeaseId, Rejection> {
        let prefix = controls::prefix(text)?;
        match prefix.whole() {
            Some(id) => Ok(id),
            None => ask!(self, Command::Find(prefix), Reply::Found(job) => job.id),
        }
    }

    /// Without a reason it resumes. Returns the GPUs' indices.
    async fn set_drain(
        &self,
        peer: &Peer,
        gpus: String,
        reason: Option<String>,
    ) -> Result<Vec<u32>, Rejection> {
        if !peer.is_admin() {
            return Err(Rejection::NotAdmin("drain and resume GPUs"));
        }
        within_limit(
            "the length in bytes of the reason",
            reason.as_ref().map_or(0, String::len),
            intake::MAX_NAME_BYTES,
        )?;
        ask!(self, Command::Drain { gpus, reason }, Reply::Drained(gpus) => gpus.iter().map(|gpu| gpu.0.into()).collect())
    }
}

/// The caller, as the kernel named it, and its message.
fn open<T>(request: Request<T>) -> Result<(Peer, T), Rejection> {
    let peer = peer_of(&request)?;
    peer.within_connection_limit()?;
    Ok((peer, request.into_inner()))
}

fn peer_of<T>(request: &Request<T>) -> Result<Peer, Rejection> {
    request.extensions().get::<Peer>().cloned().ok_or(Rejection::Anonymous)
}

fn actor(peer: &Peer) -> Actor {
    let started =
        peer.process.map_or(Moment::default(), |process| processes::started(process) + processes::CLOCK_TICK);
    Actor { uid: peer.uid, is_admin: peer.is_admin(), lineage: peer.lineage(), started }
}

#[tonic::async_trait]
impl Broker for Service {
    type AcquireStream = BoxStream<v1::AcquireUpdate>;
    type WatchStream = BoxStream<v1::Event>;
    type WatchNoticesStream = BoxStream<v1::Notice>;

    async fn acquire(&self, request: Request<v1::AcquireRequest>) -> Answer<Self::AcquireStream> {
        // A rank that is past the connection limit must reach the ledger, for its launch to fail with it.
        let (peer, message) = (peer_of(&request)?, request.into_inner());
        let updates = acquire::start(&self.engine, &self.settings, &peer, message).await?;
        // A grant that is ready at once then leaves in the same write as the response's headers.
        self.engine.catch_up().await;
        Ok(Response::new(Box::pin(updates)))
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Answer<v1::RenewResponse> {
        let (peer, message) = open(request)?;
        let time_to_live = message.time_to_live.map(intake::time_to_live).transpose()?;
        let command =
            Command::Renew { actor: actor(&peer), lease: self.id(&message.lease_id).await?, time_to_live };
        let left = ask!(self, command, Reply::Renewed(left) => left)?;
        Ok(v1::RenewResponse { time_to_live: left.try_into().ok() }.into())
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Answer<v1::ReleaseResponse> {
        let (peer, v1::ReleaseRequest { target, force }) = open(request)?;
        let target = match target
            .ok_or(Invalid::BadField { field: "a release", rule: "needs a lease id or a request key" })?
        {
            release_request::Target::LeaseId(text) => Target::Lease(self.id(&text).await?),
            release_request::Target::RequestKey(text) => {
                Target::Request(RequestKey { uid: peer.uid, text: text.into() })
            }
        };
        let actor = actor(&peer);
        let remaining =
            ask!(self, Command::Release { actor, target, force }, Reply::Released(remaining) => remaining)?;
        Ok(v1::ReleaseResponse { remaining: view::lease::named(&remaining) }.into())
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> Answer<v1::CancelResponse> {
        let (peer, message) = open(request)?;
        let command = Command::Cancel { actor: actor(&peer), selection: controls::selection(message)? };
        let (jobs, unknown, spared) =
            ask!(self, command, Reply::Cancelled { jobs, unknown, spared } => (jobs, unknown, spared))?;
        Ok(controls::cancelled(&jobs, &unknown, &spared)?.into())
    }

    async fn set_priority(
        &self,
        request: Request<v1::SetPriorityRequest>,
    ) -> Answer<v1::SetPriorityResponse> {
        let (peer, v1::SetPriorityRequest { id, priority }) = open(request)?;
        // With one user, the command and --priority set the same number.
        let across_users = peer.is_admin() && !self.settings.is_private;
        let command =
            Command::SetPriority { actor: actor(&peer), id: controls::prefix(&id)?, priority, across_users };
        let (id, now) = ask!(self, command, Reply::Prioritized(id, now) => (id, now))?;
        let overriding_priority = if across_users { 0 } else { now.across_users };
        Ok(v1::SetPriorityResponse { id: id.to_string(), overriding_priority }.into())
    }

    async fn list_leases(&self, request: Request<v1::ListLeasesRequest>) -> Answer<v1::ListLeasesResponse> {
        let viewer = open(request)?.0.uid;
        Ok(v1::ListLeasesResponse { leases: view::lease::all(&self.listing().await?).seen_by(viewer) }.into())
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Answer<Self::WatchStream> {
        Ok(Response::new(self.watchers.start(&self.engine, open(request)?.0.uid).await?))
    }

    async fn watch_notices(
        &self,
        request: Request<v1::WatchNoticesRequest>,
    ) -> Answer<Self::WatchNoticesStream> {
        let (peer, message) = open(request)?;
        let lease = self.id(&message.lease_id).await?;
        Ok(Response::new(self.watchers.notices(&self.engine, peer.uid, lease)?))
    }

    async fn get_status(&self, request: Request<v1::GetStatusRequest>) -> Answer<v1::Status> {
        let viewer = open(request)?.0.uid;
        let status = ask!(self, Command::Status, Reply::Status(status) => status)?;
        // It reads a name for each holder, which grants must not wait for.
        let status = processes::on_a_thread(move || view::status::status(&status).seen_by(viewer)).await;
        let status = status.ok_or(Rejection::Exiting)?;
        let allocation = self.settings.allocation_dir.as_ref().map(|dir| dir.to_string_lossy().into_owned());
        Ok(v1::Status { simulated: self.simulated(), allocation: allocation.unwrap_or_default(), ..status }
            .into())
    }

    async fn get_history(&self, request: Request<v1::GetHistoryRequest>) -> Answer<v1::History> {
        let (peer, message) = open(request)?;
        let limit = Some(message.limit as usize).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let dir = self.settings.state_dir.clone();
        // One at a time, since each reader holds the whole history in memory.
        let _turn = self.history_turn.lock().await;
        let leases = tokio::task::spawn_blocking(move || {
            let mut leases = History::read(&dir, limit);
            store::join_exits(&dir, &mut leases);
            leases
        });
        let leases = leases.await;
        Ok(v1::History { leases: leases.map_err(|_| Rejection::Exiting)?.seen_by(peer.uid) }.into())
    }

    async fn record_exit(&self, request: Request<v1::RecordExitRequest>) -> Answer<v1::RecordExitResponse> {
        let (peer, v1::RecordExitRequest { lease_id, exit }) = open(request)?;
        let exit = exit.ok_or(Invalid::BadField { field: "the request", rule: "needs an exit status" })?;
        let (id, dir) = (self.id(&lease_id).await?, self.settings.state_dir.clone());
        let _turn = self.history_turn.lock().await;
        let written = tokio::task::spawn_blocking(move || store::record_exit(&dir, id, peer.uid, exit)).await;
        written.map_err(|_| Rejection::Exiting)?.map_err(|error| {
            Status::resource_exhausted(format!(
                "the broker cannot write its history ({error}); free some space there"
            ))
        })?;
        Ok(v1::RecordExitResponse {}.into())
    }

    async fn get_usage(&self, request: Request<v1::GetUsageRequest>) -> Answer<v1::Usage> {
        let (message, dir) = (open(request)?.1, self.settings.state_dir.clone());
        let _turn = self.history_turn.lock().await;
        let (glance, _) = self.engine.glance().await.ok_or(Rejection::Exiting)?;
        let usage = tokio::task::spawn_blocking(move || usage::gather(&dir, &glance, message)).await;
        Ok(usage.map_err(|_| Rejection::Exiting)?.map_err(Rejection::Totals)?.into())
    }

    async fn get_metrics(&self, request: Request<v1::GetMetricsRequest>) -> Answer<v1::Metrics> {
        open(request)?;
        Ok(v1::Metrics { text: self.metrics().await? }.into())
    }

    async fn plan(&self, request: Request<v1::PlanRequest>) -> Answer<v1::PlanResponse> {
        let (peer, message) = open(request)?;
        let ranks = message.ranks.max(1) as usize;
        within_limit("the number of ranks on one node", ranks, MAX_RANKS as usize)?;
        let caller = intake::caller(&self.settings, &peer, peer.process, message.caller.as_ref());
        let spec = Box::new(intake::spec(&self.settings, message.options, message.caller)?);
        Ok(ask!(self, Command::Plan { caller, spec, ranks }, Reply::Planned(plan) => view::grant::plan(*plan))?.into())
    }

    async fn get_topology(&self, request: Request<v1::GetTopologyRequest>) -> Answer<v1::Topology> {
        open(request)?;
        Ok(view::topology::topology(&self.listing().await?.node.inventory, &self.simulated()).into())
    }

    async fn get_distances(
        &self,
        request: Request<v1::GetDistancesRequest>,
    ) -> Answer<v1::GetDistancesResponse> {
        let v1::GetDistancesRequest { lease_id: text, rank } = open(request)?.1;
        let (id, Listing { node, leases }) = (self.id(&text).await?, self.listing().await?);
        let lease = leases
            .iter()
            .find(|lease| lease.id == id)
            .ok_or_else(|| Refusal::UnknownLease(id.to_string()))?;
        let seat =
            lease.seats.iter().find(|seat| seat.rank == rank).ok_or(Rejection::NoSeat { lease: id, rank })?;
        Ok(view::devices::distances(&node.inventory, &seat.placement).into())
    }

    async fn list_device_users(
        &self,
        request: Request<v1::ListDeviceUsersRequest>,
    ) -> Answer<v1::ListDeviceUsersResponse> {
        let device = open(request)?
            .1
            .device
            .ok_or(Invalid::BadField { field: "the request", rule: "needs a GPU or a NIC" })?;
        let listing = self.listing().await?;
        let (gpus, nics) = match device {
            Device::Gpu(list) => {
                (select_gpus(&listing.node.inventory, &list).map_err(Invalid::from)?, BTreeSet::new())
            }
            Device::Nic(name) => {
                let nics =
                    Some(listing.node.inventory.nics_named(name.trim())).filter(|nics| !nics.is_empty());
                (BTreeSet::new(), nics.ok_or(Rejection::UnknownNic(name))?)
            }
        };
        Ok(view::devices::users(&listing, &gpus, &nics).into())
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Answer<v1::DrainResponse> {
        let (peer, v1::DrainRequest { gpus, reason }) = open(request)?;
        let reason = if reason.is_empty() { "by hand".to_owned() } else { reason };
        Ok(v1::DrainResponse { gpus: self.set_drain(&peer, gpus, Some(reason)).await? }.into())
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Answer<v1::ResumeResponse> {
        let (peer, message) = open(request)?;
        Ok(v1::ResumeResponse { gpus: self.set_drain(&peer, message.gpus, None).await? }.into())
    }

    async fn stop(&self, request: Request<v1::StopRequest>) -> Answer<v1::StopResponse> {
        let (peer, v1::StopRequest { if_idle }) = open(request)?;
        if !peer.is_admin() {
            return Err(Rejection::NotAdmin("stop it").into());
        }
        let leases = ask!(self, Command::Stop { if_idle }, Reply::Stopping { leases } => leases as u32)?;
        Ok(v1::StopResponse { leases }.into())
    }
}
