//! A node's connection to the sequencer, made again whenever it is lost.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use gpubroker_client::Allocation;
use gpubroker_proto::v1::{self, sequencer_client::SequencerClient};
use tokio::{sync::mpsc, time::interval};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{Request, metadata::MetadataValue};

use super::{directory::node_name, sequencing::SILENT_AFTER, wire};
use crate::{engine::Handle, ledger::Input};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// When an allocation is stopped, the sequencer may go a moment before the others.
const WARN_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn maintain(allocation: Allocation, engine: Handle) {
    let (mut pause, mut warn_at) = (FIRST_PAUSE, None);
    // The launch whose rank has started this broker is to wait for the first link too.
    engine.tell(Input::SequencerSilent);
    loop {
        let mut joined = None;
        let outcome = take_part(&allocation, &engine, &mut joined).await;
        let cause = outcome.err().map(|error| error.to_string());
        if let Some(name) = joined {
            tracing::info!(cause, "lost the sequencer");
            engine.tell(Input::SequencerSilent);
            while allocation.is_silent(&name).await {
                tokio::time::sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await;
            }
            engine.set_sequencer(None);
            (pause, warn_at) = (FIRST_PAUSE, Some(Instant::now() + WARN_AFTER));
        } else if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            tracing::warn!(cause, "the sequencer is away, so new launches that span nodes are not ordered");
        } else {
            tracing::debug!(cause, "cannot reach the sequencer");
        }
        // Thousands of nodes must not all come back at once.
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn take_part(
    allocation: &Allocation,
    engine: &Handle,
    joined: &mut Option<String>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    // A shared file system may hang, and the ledger runs on this thread.
    let lookup = allocation.clone();
    let name = tokio::task::spawn_blocking(move || lookup.sequencer()).await??;
    let (sender, news) = mpsc::unbounded_channel();
    let news = UnboundedReceiverStream::new(news).timeout_repeating(interval(SILENT_AFTER / 4)).map(|news| {
        news.map_or_else(|_| v1::PartNews::default(), |(part, news)| wire::encode_news(part, news))
    });
    let mut request = Request::new(news);
    request.metadata_mut().insert_bin(wire::NODE_NAME, MetadataValue::from_bytes(node_name().as_bytes()));
    let mut decisions = SequencerClient::new(allocation.channel(&name)).join(request).await?.into_inner();

    *joined = Some(name.clone());
    tracing::info!(sequencer = ?name, "launches that span nodes are ordered");
    engine.set_sequencer(Some(sender));
    while let Some(message) = decisions.message().await? {
        if let Some((part, decision)) = wire::decode_decision(message) {
            engine.tell(Input::Decided(part, decision));
        }
    }
    Ok(())
}
