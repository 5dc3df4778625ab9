//! One request, from the queue to its release.

use std::{future, mem, sync::Arc};

use gpubroker_client::{
    Client, Error, Lease, describe_caller,
    v1::{self, release_request::Target},
};
use prost::Message;
use pyo3::prelude::*;
use tokio::{
    sync::Mutex,
    task::{self, JoinHandle, JoinSet},
};
use tonic::Code;

use crate::{
    broker::{Address, Broker},
    call::{Call, Inbox},
    request::Request,
    runtime::Owned,
};

/// Dropping it ends a lease that is bound to its stream.
#[pyclass(frozen, module = "gpubroker._native")]
pub struct Claim {
    address: Address,
    stage: Owned<Arc<Mutex<Stage>>>,
}

enum Stage {
    /// The task's result is the lease, unless that was refused.
    Asked { task: JoinHandle<Option<Held>>, key: String },
    /// What a further release is about. After a refusal, whatever has the key is somebody else's.
    Released(Option<Target>),
}

struct Held {
    lease: Lease,
    /// It keeps the connection for other calls to share, and ends when this is dropped.
    _relay: JoinSet<()>,
}

impl Held {
    /// Writes to stderr what a broker of another user cannot. A notebook shows that under a cell.
    fn new(client: Arc<Client>, lease: Lease) -> Self {
        let (id, mut relay) = (lease.id().to_owned(), JoinSet::new());
        // Not through `io::stderr`, whose lock a forked child could find taken.
        let write = |text: String| {
            task::spawn_blocking(move || rustix::io::write(rustix::stdio::stderr(), text.as_bytes()));
        };
        relay.spawn(async move {
            client.follow_notices(&id, write).await;
            future::pending().await
        });
        Self { lease, _relay: relay }
    }
}

#[pymethods]
impl Claim {
    /// The call gives each `Waiting`, and last the `Grant`.
    #[staticmethod]
    fn start(py: Python<'_>, broker: &Broker, request: &Request) -> PyResult<(Self, Call)> {
        // Here the GIL keeps the environment still, and the CPUs are the calling thread's.
        let message = request.message(broker.0.location().map(describe_caller));
        let (address, key) = (broker.0.clone(), message.request_key.clone());
        let (call, task) = Call::detach(py, |inbox| async move {
            let acquire = async {
                let client = address.client()?;
                let lease = client.acquire_reporting(message.into(), |waiting| inbox.update(waiting)).await?;
                Ok(Held::new(client, lease))
            };
            let held = acquire.await.map_err(|error| inbox.finish(Err(error))).ok()?;
            inbox.finish(Ok(held.lease.grant().encode_to_vec()));
            Some(held)
        })?;
        let stage = Owned::new(Arc::new(Mutex::new(Stage::Asked { task, key })));
        Ok((Self { address: broker.0.clone(), stage }, call))
    }

    /// Gives up the request or its lease. The call gives a `ReleaseResponse`. A forked child gets none,
    /// and leaves its parent's lease alone.
    fn release(&self, py: Python<'_>, force: bool) -> PyResult<Option<Call>> {
        let (address, Some(stage)) = (self.address.clone(), self.stage.get().cloned()) else {
            return Ok(None);
        };
        let work = |inbox: Arc<Inbox>| async move {
            inbox.finish(release(&address, &mut *stage.lock().await, force).await);
        };
        Ok(Some(Call::detach(py, work)?.0))
    }
}

async fn release(address: &Address, stage: &mut Stage, force: bool) -> Result<Vec<u8>, Error> {
    // The stream closes last, so that the broker learns that this process gave the GPUs back.
    let (target, _lease) = match mem::replace(stage, Stage::Released(None)) {
        Stage::Released(target) => (target, None),
        Stage::Asked { task, key } => {
            task.abort();
            match task.await {
                Ok(held) => (held.as_ref().map(|held| Target::LeaseId(held.lease.id().to_owned())), held),
                // A grant may have crossed the cancellation on its way.
                Err(_) => (Some(Target::RequestKey(key)), None),
            }
        }
    };
    *stage = Stage::Released(target.clone());
    if target.is_none() {
        return Ok(Vec::new());
    }
    let request = &v1::ReleaseRequest { target, force };
    match address.client()?.call(|mut stub| async move { stub.release(request.clone()).await }).await {
        Err(error) if error.code() == Some(Code::NotFound) => Ok(Vec::new()),
        outcome => outcome.map(|response| response.encode_to_vec()),
    }
}
