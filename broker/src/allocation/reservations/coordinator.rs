//! The way to the task that owns the allocation's queue.

use std::{
    path::PathBuf,
    pin::Pin,
    task::{Context, Poll},
};

use gpubroker_client::Allocation;
use gpubroker_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::Stream;
use tonic::{Status, codegen::BoxStream};

use super::task::{self, Message};
use crate::{
    ids::{IdPrefix, LeaseId},
    ledger::Selection,
    service::reservation::JobRequest,
};

const UPDATE_BACKLOG: usize = 8;

pub(super) struct Coordinator(mpsc::UnboundedSender<Message>);

/// Dropping it tells the queue that the client has gone.
struct Updates {
    id: LeaseId,
    updates: mpsc::Receiver<Result<v1::ReserveUpdate, Status>>,
    queue: mpsc::UnboundedSender<Message>,
}

impl Coordinator {
    /// `is_first`: no other has had waiters.
    pub(super) fn start(allocation: Allocation, dir: PathBuf, is_first: bool) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        tokio::spawn(task::run(allocation, dir, is_first, sender.clone(), inbox));
        Self(sender)
    }

    pub(super) fn submit(&self, job: JobRequest) -> BoxStream<v1::ReserveUpdate> {
        let known = job.message.place.as_ref().and_then(|place| place.id.parse().ok());
        let id = known.unwrap_or_else(|| LeaseId(uuid::Uuid::new_v4().as_u64_pair().1).next());
        let (sender, updates) = mpsc::channel(UPDATE_BACKLOG);
        self.0.send(Message::Submit(id, Box::new(job), sender)).ok();
        Box::pin(Updates { id, updates, queue: self.0.clone() })
    }

    pub(super) async fn list(&self) -> Result<v1::Queue, Status> {
        self.ask(Message::List).await
    }

    pub(super) async fn cancel(&self, selection: Selection) -> Result<v1::CancelResponse, Status> {
        self.ask(|answer| Message::Cancel(selection, answer)).await?
    }

    pub(super) async fn set_priority(&self, prefix: IdPrefix, priority: i32) -> Result<LeaseId, Status> {
        Ok(self.ask(|answer| Message::SetPriority(prefix, priority, answer)).await??)
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Status> {
        let (sender, answer) = oneshot::channel();
        self.0.send(message(sender)).ok();
        answer.await.map_err(|_| Status::unavailable("the broker is exiting; ask again"))
    }
}

impl Stream for Updates {
    type Item = Result<v1::ReserveUpdate, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.updates.poll_recv(context)
    }
}

impl Drop for Updates {
    fn drop(&mut self) {
        self.updates.close();
        self.queue.send(Message::Closed(self.id)).ok();
    }
}
