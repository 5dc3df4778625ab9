//! Asking a job's hosts for its parts: all of them, or none.

use std::time::Duration;

use gpubroker_client::{Client, Error};
use gpubroker_proto::v1::{self, release_request::Target};
use tokio::task::{AbortHandle, JoinSet};
use tonic::Code;

use super::part;
use crate::{
    cluster::{HostId, Part},
    ids::LeaseId,
    text,
};

/// Dropping it withdraws the parts, or gives back what no ranks have taken up.
pub(super) struct Attempt {
    task: AbortHandle,
    key: String,
    hosts: Vec<Client>,
}

pub(super) struct Failure {
    pub host: HostId,
    /// Set if asking again would not help.
    pub refusal: Option<tonic::Status>,
}

impl Attempt {
    pub(super) fn start(
        (id, job, waited): (LeaseId, &v1::ReserveRequest, Duration),
        parts: Vec<(Part, Client)>,
        wait: Duration,
        answer: impl FnOnce(Result<(), Failure>) + Send + 'static,
    ) -> Self {
        let (key, hosts) = (
            uuid::Uuid::new_v4().to_string(),
            Vec::from_iter(parts.iter().map(|(_, client)| client.clone())),
        );
        let mut asked = JoinSet::new();
        for (Part { host, ranks, gpus }, client) in parts {
            let world_size = if wait.is_zero() { 0 } else { job.ranks };
            let mut request = part::request(
                job,
                hosts.len(),
                v1::ReservationPart { ranks, id: Some(id.0), world_size, waited: waited.try_into().ok() },
            );
            let options = request.options.get_or_insert_default();
            (options.from, options.timeout) =
                (text::ranges(gpus.iter().map(|gpu| gpu.0.into())), wait.try_into().ok());
            request.request_key.clone_from(&key);
            asked.spawn(async move { (host, client.impatient().acquire(request.into()).await) });
        }
        let task = tokio::spawn(async move { answer(gather(asked, !wait.is_zero()).await) }).abort_handle();
        Self { task, key, hosts }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.task.abort();
        self.hosts.drain(..).for_each(|client| release(client, Target::RequestKey(self.key.clone())));
    }
}

pub(super) fn release(client: Client, target: Target) {
    let request = part::release(target);
    tokio::spawn(async move {
        let request = &request;
        client.call(|mut stub| async move { stub.release(request.clone()).await }).await
    });
}

async fn gather(
    mut asked: JoinSet<(HostId, Result<gpubroker_client::Lease, Error>)>,
    has_waited: bool,
) -> Result<(), Failure> {
    let mut leases = Vec::new();
    while let Some(Ok((host, lease))) = asked.join_next().await {
        leases.push((host, lease.map_err(|error| failure(host, error))?));
    }
    // Without a sequencer, one part may have been granted long before the last.
    for (host, lease) in leases.iter().filter(|_| has_waited) {
        lease.renew().await.map_err(|error| failure(*host, error))?;
    }
    Ok(())
}

fn failure(host: HostId, error: Error) -> Failure {
    tracing::debug!(%error, "a host did not give its part");
    let may_pass = |code| {
        matches!(code, Code::DeadlineExceeded | Code::Aborted | Code::NotFound | Code::ResourceExhausted)
    };
    let refusal = if let Error::Refused(status) = error { Some(status) } else { None };
    Failure { host, refusal: refusal.filter(|status| !may_pass(status.code())) }
}
