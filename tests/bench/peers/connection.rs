//! A warm connection to a broker, through the generated stub.

use std::sync::atomic::{AtomicU64, Ordering};

use gpubroker_client::{Stub, describe_caller};
use gpubroker_proto::v1::{
    self, acquire_request::Holder, acquire_update::Update, options::Amount, release_request::Target,
};
use tokio::runtime::{Builder, Runtime};
use tonic::{
    Streaming,
    transport::{Channel, Endpoint},
};

use super::Broker;
use crate::{Result, process::PATIENCE};

pub type Updates = Streaming<v1::AcquireUpdate>;

static REQUESTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Connection {
    pub channel: Channel,
    request: v1::AcquireRequest,
}

/// One thread, as the shim has. Dropping it closes its connections.
pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub fn patiently<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await })?
}

impl Connection {
    /// Its requests are the client library's: one GPU, bound to the stream, with a caller and a key.
    pub async fn open(broker: &Broker<'_>) -> Result<Self> {
        let location = broker.location()?;
        let endpoint = Endpoint::from_shared(format!("unix://{}", location.socket.display()))?;
        let endpoint = endpoint.initial_connection_window_size(gpubroker_proto::CONNECTION_WINDOW);
        let mut caller = describe_caller(&location);
        caller.environment.clear();
        let request = v1::AcquireRequest {
            options: Some(v1::Options { amount: Some(Amount::Gpus(1)), ..Default::default() }),
            caller: Some(caller),
            holder: Some(Holder::Stream(true)),
            ..Default::default()
        };
        Ok(Self { channel: endpoint.connect().await?, request })
    }

    /// Makes its requests choose only among these GPUs.
    pub fn among(mut self, list: &str) -> Self {
        self.request.options.get_or_insert_default().from = list.to_owned();
        self
    }

    pub fn for_gpus(mut self, count: u32) -> Self {
        self.request.options.get_or_insert_default().amount = Some(Amount::Gpus(count));
        self
    }

    /// Makes its requests ask for so many millionths of a GPU.
    pub fn for_share(mut self, millionths: u64) -> Self {
        let share = v1::Fraction { numerator: millionths, denominator: 1_000_000 };
        self.request.options.get_or_insert_default().amount = Some(Amount::Fraction(share));
        self
    }

    pub async fn acquire(&self) -> Result<Updates> {
        // As long as a UUID.
        let request_key = format!("{:036}", REQUESTS.fetch_add(1, Ordering::Relaxed));
        let request = v1::AcquireRequest { request_key, ..self.request.clone() };
        Ok(Stub::new(self.channel.clone()).acquire(request).await?.into_inner())
    }

    /// Returns once the request is in the queue.
    pub async fn queue(&self) -> Result<Updates> {
        let mut updates = self.acquire().await?;
        loop {
            match next_update(&mut updates).await? {
                Update::Waiting(waiting) if waiting.position > 0 => return Ok(updates),
                Update::Waiting(_) => {}
                Update::Grant(_) => return Err("a request that had to wait was granted".into()),
            }
        }
    }

    /// Makes the Release call, and reads the lease's stream to its end.
    pub async fn release(&self, grant: v1::Grant, mut updates: Updates) -> Result<()> {
        let request = v1::ReleaseRequest { target: Some(Target::LeaseId(grant.lease_id)), force: false };
        if !Stub::new(self.channel.clone()).release(request).await?.into_inner().remaining.is_empty() {
            return Err("a released lease still has processes".into());
        }
        while updates.message().await?.is_some() {}
        Ok(())
    }

    pub async fn acquire_and_release(&self) -> Result<()> {
        let mut updates = self.acquire().await?;
        let grant = next_grant(&mut updates).await?;
        self.release(grant, updates).await
    }
}

async fn next_update(updates: &mut Updates) -> Result<Update> {
    Ok(updates.message().await?.and_then(|update| update.update).ok_or("a stream ended before its grant")?)
}

pub async fn next_grant(updates: &mut Updates) -> Result<v1::Grant> {
    loop {
        if let Update::Grant(grant) = next_update(updates).await? {
            return Ok(grant);
        }
    }
}
