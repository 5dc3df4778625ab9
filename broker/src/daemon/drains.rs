//! Draining and resuming what another broker of the node does, as a job's broker must beside the service.

use std::{collections::BTreeMap, time::Duration};

use gpubroker_client::{Client, Error, Location};
use gpubroker_proto::v1::{self, event::Subject};
use tokio_stream::StreamExt;
use tonic::Streaming;

use crate::{engine::Handle, ledger::Command};

const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Follower {
    other: Location,
    engine: Handle,
    /// What was drained for the other broker's sake, by its index there. Only these are resumed with it.
    drained: BTreeMap<u32, String>,
}

/// Returns once the present drains are copied, or the other broker has failed to answer. While it does not,
/// its last drains stay.
pub(super) async fn follow(other: Location, engine: Handle) {
    let mut follower = Follower { other, engine, drained: BTreeMap::new() };
    let mut events = follower.catch_up().await;
    tokio::spawn(async move {
        loop {
            let has_missed_some = match events {
                Ok(events) => follower.copy_changes(events).await,
                Err(error) => {
                    tracing::debug!(%error, "cannot follow the other broker's drains");
                    false
                }
            };
            if !has_missed_some {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            events = follower.catch_up().await;
        }
    });
}

impl Follower {
    /// Returns the events since.
    async fn catch_up(&mut self) -> Result<Streaming<v1::Event>, Error> {
        let client = Client::at(self.other.clone())?;
        let events = client.watch().await?;
        for gpu in client.status().await?.gpus {
            self.copy(gpu).await;
        }
        Ok(events)
    }

    /// True if events were missed, and false if they have ended.
    async fn copy_changes(&mut self, mut events: Streaming<v1::Event>) -> bool {
        while let Ok(Some(event)) = events.message().await {
            match event.subject {
                Some(Subject::Gpu(gpu)) => self.copy(gpu).await,
                Some(Subject::Missed(_)) => return true,
                _ => {}
            }
        }
        false
    }

    async fn copy(&mut self, status: v1::GpuStatus) {
        let is_drained = status.state() == v1::GpuState::Drained;
        let Some(gpu) = status.gpu else { return };
        // A batch job may see only some of the GPUs, so its indices differ.
        let gpus = if gpu.uuid.is_empty() { gpu.bus_id } else { gpu.uuid };
        if is_drained {
            self.drained.insert(gpu.index, gpus.clone());
        } else if self.drained.remove(&gpu.index).is_none()
            || self.drained.values().any(|other| *other == gpus)
        {
            // Partitions of one card may have one name.
            return;
        }
        self.engine.call(Command::Drain { gpus, reason: is_drained.then_some(status.reason) }).next().await;
    }
}
