//! A granted lease.

use std::{process::Command, time::Duration};

use gpubroker_proto::v1::{self, acquire_request::Holder};
use tokio::sync::oneshot;
use tonic::Streaming;

use crate::{Client, Error, apply_grant};

/// GPUs that are the caller's. However it is bound, it also lasts while tasks run that were
/// started through [`Self::apply_to`].
#[derive(Debug)]
pub struct Lease {
    client: Client,
    key: String,
    grant: v1::Grant,
    /// Dropping it closes the stream of a lease that is bound to one.
    _is_wanted: oneshot::Sender<()>,
}

impl Lease {
    pub(crate) fn new(
        client: Client,
        request: v1::AcquireRequest,
        grant: v1::Grant,
        updates: Streaming<v1::AcquireUpdate>,
    ) -> Self {
        let key = request.request_key.clone();
        let (is_wanted, dropped) = oneshot::channel();
        if request.holder == Some(Holder::Stream(true)) {
            tokio::spawn(keep(client.clone(), request, updates, dropped));
        }
        Self { client, key, grant, _is_wanted: is_wanted }
    }

    /// The id that `gpubroker status` shows.
    pub fn id(&self) -> &str {
        &self.grant.lease_id
    }

    /// The node indices of its GPUs.
    pub fn gpus(&self) -> Vec<u32> {
        self.grant.seat.iter().flat_map(|seat| &seat.gpus).map(|gpu| gpu.index).collect()
    }

    /// Everything that the broker said.
    pub fn grant(&self) -> &v1::Grant {
        &self.grant
    }

    /// Gives a task the lease's environment, its mark and its CPU binding. For a lease on another
    /// node it sets only the variables, for a launcher to carry there, and drops the inherited ones that
    /// describe this node.
    pub fn apply_to<'a>(&self, task: &'a mut Command) -> &'a mut Command {
        apply_grant(&self.grant, self.client.location(), task)
    }

    /// Restarts the clock of a lease that has a time to live, and returns how long it now has.
    pub async fn renew(&self) -> Result<Duration, Error> {
        let request = &v1::RenewRequest { lease_id: self.id().to_owned(), time_to_live: None };
        let response = self.client.call(|mut stub| async move { stub.renew(request.clone()).await }).await?;
        Ok(response.time_to_live.and_then(|duration| duration.try_into().ok()).unwrap_or_default())
    }

    /// Lets go of the lease, and returns the processes that still keep it.
    pub async fn release(self) -> Result<Vec<v1::Process>, Error> {
        Ok(self.client.release_request(&self.key).await?.remaining)
    }
}

/// Reattaches after each restart of the broker, until the lease has ended or is dropped.
async fn keep(
    client: Client,
    request: v1::AcquireRequest,
    mut updates: Streaming<v1::AcquireUpdate>,
    mut dropped: oneshot::Receiver<()>,
) {
    // Giving up on a slow broker would close the stream, and so end the lease.
    let options = request.options.map(|options| v1::Options { timeout: None, ..options });
    let request = v1::AcquireRequest { reattach: true, options, ..request };
    loop {
        let update = tokio::select! {
            biased;
            update = updates.message() => update.map_err(Error::from),
            _ = &mut dropped => return,
        };
        match update {
            Ok(Some(_)) => {}
            // A restarted broker keeps the lease for this process, so even a dropped one must get back to it.
            Err(Error::Interrupted(_)) => loop {
                match client.await_grant(&request, |_| {}).await {
                    Ok((_, reattached)) => break updates = reattached,
                    Err(Error::Refused(_)) => return,
                    Err(_) if client.location().is_none() && is_closed(&mut dropped) => return,
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            },
            Ok(None) | Err(_) => return,
        }
    }
}

fn is_closed(dropped: &mut oneshot::Receiver<()>) -> bool {
    dropped.try_recv() == Err(oneshot::error::TryRecvError::Closed)
}
