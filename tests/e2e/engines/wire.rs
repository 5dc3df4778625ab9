//! Calls as any gRPC client makes them, without the library's retries and clean-up.

use std::time::Duration;

use gpubroker_client::{Client, Lease, Request, Stub};
use gpubroker_proto::v1::{
    self, acquire_request::Holder, acquire_update::Update, options::Amount, release_request::Target,
};
use tokio::{runtime::Handle, sync::oneshot};
use tonic::{Status, Streaming};

use crate::support::*;

/// A simulated node with four GPUs. Its connections make progress while the test blocks.
pub struct Engine {
    pub client: Client,
    pub runtime: Handle,
    _keeps_the_runtime: oneshot::Sender<()>,
    pub host: Host,
}

pub type Updates = Streaming<v1::AcquireUpdate>;

impl Engine {
    pub fn new() -> Self {
        let host = Host::simulating("perlmutter");
        // Tokio's multi-threaded runtime would become a feature of the binaries under test too.
        let driver = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (runtime, (_keeps_the_runtime, dropped)) = (driver.handle().clone(), oneshot::channel());
        std::thread::spawn(move || driver.block_on(dropped));
        Self { client: runtime.block_on(async { host.client() }), runtime, _keeps_the_runtime, host }
    }

    #[track_caller]
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let patient = async { tokio::time::timeout(PATIENCE, future).await };
        self.runtime.block_on(patient).expect("an answer")
    }

    /// On a connection of its own.
    pub fn stub(&self) -> Stub {
        Stub::new(self.channel())
    }

    pub fn channel(&self) -> tonic::transport::Channel {
        let endpoint =
            tonic::transport::Endpoint::try_from(format!("unix://{}", self.host.socket().display()));
        // The default window would take in megabytes that the test has not read.
        self.wait(endpoint.unwrap().initial_stream_window_size(16 << 10).connect()).unwrap()
    }

    #[track_caller]
    pub fn lease(&self, request: Request) -> Lease {
        self.wait(self.client.acquire(request)).unwrap()
    }

    #[track_caller]
    pub fn ask(&self, request: &v1::AcquireRequest) -> Updates {
        self.wait(self.stub().acquire(request.clone())).unwrap().into_inner()
    }

    /// Reads on until the request has this place in the queue.
    #[track_caller]
    pub fn reaches(&self, updates: &mut Updates, position: u32) -> v1::Waiting {
        loop {
            match self.wait(updates.message()).unwrap().and_then(|update| update.update) {
                Some(Update::Waiting(waiting)) if waiting.position == position => return waiting,
                Some(Update::Waiting(_)) => {}
                other => panic!("wanted position {position}, and got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn outcome(&self, updates: &mut Updates) -> Result<v1::Grant, Status> {
        loop {
            if let Some(Update::Grant(grant)) = self.wait(updates.message())?.expect("a grant").update {
                return Ok(grant);
            }
        }
    }

    pub fn release(&self, target: Target, force: bool) -> Result<Vec<v1::Process>, Status> {
        let response = self.wait(self.stub().release(v1::ReleaseRequest { target: Some(target), force }))?;
        Ok(response.into_inner().remaining)
    }

    pub fn renew(&self, id: &str, time_to_live: Option<Duration>) -> Result<v1::RenewResponse, Status> {
        let time_to_live = time_to_live.map(|time| time.try_into().unwrap());
        Ok(self.wait(self.stub().renew(v1::RenewRequest { lease_id: id.into(), time_to_live }))?.into_inner())
    }

    pub fn leases(&self) -> Vec<v1::Lease> {
        self.wait(self.stub().list_leases(v1::ListLeasesRequest {})).unwrap().into_inner().leases
    }

    pub fn restart_broker(&self) {
        self.host.kill_broker();
        self.host.status();
    }

    /// Waits until the node's only lease is in this state.
    #[track_caller]
    pub fn seat_becomes(&self, state: v1::SeatState) -> v1::Seat {
        wait_for(state.as_str_name(), || {
            let [lease] = self.leases().try_into().expect("one lease");
            lease.seats.into_iter().find(|seat| seat.state() == state)
        })
    }
}

pub const STREAM: Holder = Holder::Stream(true);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn clock(time_to_live: Duration) -> Holder {
    Holder::TimeToLive(time_to_live.try_into().unwrap())
}

/// Its key is also its name.
pub fn request(key: &str, gpus: u32, holder: Holder) -> v1::AcquireRequest {
    let options = v1::Options { amount: Some(Amount::Gpus(gpus)), name: key.into(), ..Default::default() };
    v1::AcquireRequest {
        options: Some(options),
        request_key: key.into(),
        holder: Some(holder),
        ..Default::default()
    }
}

pub fn key(text: &str) -> Target {
    Target::RequestKey(text.into())
}

pub fn id(text: &str) -> Target {
    Target::LeaseId(text.into())
}
