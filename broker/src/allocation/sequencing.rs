//! The `Sequencer` service. Every broker offers it, and the nodes all use the same one's.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use gpubroker_proto::v1::{self, sequencer_server};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{directory::node_name, wire};
use crate::{
    clock,
    sequencer::{NodeId, Outbox, Sequencer},
    service::Peer,
};

/// A node that has sent nothing for this long is silent. TCP cannot tell, since the kernel answers for a
/// stopped broker.
pub(super) const SILENT_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Sequencing(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sequencer: Sequencer,
    nodes: BTreeMap<NodeId, mpsc::UnboundedSender<v1::PartDecision>>,
    joined: u64,
}

impl Sequencing {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Decisions are queued under the lock, so every node gets them in one order.
    fn decide(&self, step: impl FnOnce(&mut Sequencer) -> Outbox) {
        let mut state = self.state();
        for (node, part, decision) in step(&mut state.sequencer) {
            state.nodes.get(&node).map(|node| node.send(wire::encode_decision(part, decision)));
        }
    }
}

#[tonic::async_trait]
impl sequencer_server::Sequencer for Sequencing {
    type JoinStream = BoxStream<v1::PartDecision>;

    async fn join(
        &self,
        request: Request<Streaming<v1::PartNews>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        if !request.extensions().get::<Peer>().is_some_and(|peer| peer.is_remote) {
            return Err(Status::permission_denied(
                "only an allocation's brokers may join, with its credentials",
            ));
        }
        let (sender, decisions) = mpsc::unbounded_channel();
        let node = {
            let mut state = self.state();
            state.joined += 1;
            let node = NodeId(state.joined);
            state.nodes.insert(node, sender);
            node
        };
        let name = request.metadata().get_bin(wire::NODE_NAME).and_then(|name| name.to_bytes().ok());
        let name = String::from_utf8_lossy(&name.unwrap_or_default()).into_owned();
        self.decide(|sequencer| sequencer.join(node, name.clone(), name == node_name()));
        let (this, mut messages) = (self.clone(), request.into_inner());
        tokio::spawn(async move {
            let mut last_heard = Instant::now();
            while let Ok(Ok(Some(message))) = timeout(SILENT_AFTER, messages.message()).await {
                last_heard = Instant::now();
                if let Some((part, news)) = wire::decode_news(message) {
                    this.decide(|sequencer| sequencer.hear(clock::now(), node, part, news));
                }
            }
            this.state().nodes.remove(&node);
            // TCP may give up on a cut link a little sooner.
            match last_heard.elapsed() > SILENT_AFTER / 2 {
                true => this.decide(|sequencer| sequencer.node_silent(node)),
                false => this.decide(|sequencer| sequencer.node_lost(node)),
            }
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(decisions).map(Ok))))
    }
}
