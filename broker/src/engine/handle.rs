//! The way to the engine's task.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use gpubroker_proto::v1;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_stream::Stream;

use super::counters::Counters;
use crate::{
    driver::Driver,
    ids::{CallId, LeaseId},
    ledger::{Command, Glance, Input, Reading, Reply, Sensor},
    placement::Node,
    sequencer::{News, PartId},
};

const REPLY_BACKLOG: usize = 8;
const NOTICE_BACKLOG: usize = 1024;

pub type SequencerLink = mpsc::UnboundedSender<(PartId, News)>;

#[derive(Clone)]
pub struct Handle {
    messages: mpsc::UnboundedSender<Message>,
    last_call: Arc<AtomicU64>,
    notices: broadcast::Sender<(LeaseId, Arc<str>)>,
}

pub(super) enum Message {
    Input(Input),
    Call {
        call: CallId,
        command: Command,
        replies: mpsc::Sender<Reply>,
    },
    /// It is dropped after the step that takes the messages before it.
    Barrier(oneshot::Sender<()>),
    Subscribe(oneshot::Sender<broadcast::Receiver<Arc<v1::Event>>>),
    /// It does not count as use, so it neither loads the drivers nor keeps them.
    Glance(oneshot::Sender<(Glance, Counters)>),
    Sequencer(Option<SequencerLink>),
    /// It counts only while the node is the one that it was asked about.
    Read {
        node: Arc<Node>,
        sensor: Sensor,
        reading: Reading,
    },
    /// A GPU is no longer as discovery found it.
    NodeChanged,
    Discovered(Box<Result<(Node, Driver), String>>),
    /// The store's files were deleted.
    RewriteStore,
}

/// A call's replies. They end early if the ledger goes. Dropping it tells the ledger that the client has gone.
pub struct Replies {
    engine: Handle,
    /// `None` after the last reply.
    call: Option<CallId>,
    replies: mpsc::Receiver<Reply>,
}

impl Handle {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (messages, inbox) = mpsc::unbounded_channel();
        (Self { messages, last_call: Arc::default(), notices: broadcast::channel(NOTICE_BACKLOG).0 }, inbox)
    }

    pub fn call(&self, command: Command) -> Replies {
        let call = CallId(self.last_call.fetch_add(1, Relaxed));
        let (sender, replies) = mpsc::channel(REPLY_BACKLOG);
        self.post(Message::Call { call, command, replies: sender });
        Replies { engine: self.clone(), call: Some(call), replies }
    }

    pub fn tell(&self, input: Input) {
        self.post(Message::Input(input));
    }

    /// Returns once the engine has dealt with all that it was sent.
    pub async fn catch_up(&self) {
        let (barrier, passed) = oneshot::channel();
        self.post(Message::Barrier(barrier));
        passed.await.ok();
    }

    pub async fn subscribe(&self) -> Option<broadcast::Receiver<Arc<v1::Event>>> {
        let (sender, events) = oneshot::channel();
        self.post(Message::Subscribe(sender));
        events.await.ok()
    }

    /// What could not be written to a job's stderr, from now on.
    pub fn notices(&self) -> broadcast::Receiver<(LeaseId, Arc<str>)> {
        self.notices.subscribe()
    }

    pub(super) fn pass_on(&self, lease: LeaseId, notice: &str) {
        self.notices.send((lease, notice.into())).ok();
    }

    /// Returns once the engine has gone.
    pub async fn closed(self) {
        self.messages.closed().await;
    }

    pub async fn glance(&self) -> Option<(Glance, Counters)> {
        let (sender, glance) = oneshot::channel();
        self.post(Message::Glance(sender));
        glance.await.ok()
    }

    pub fn set_sequencer(&self, link: Option<SequencerLink>) {
        self.post(Message::Sequencer(link));
    }

    pub async fn rewrite_store(&self) {
        self.post(Message::RewriteStore);
        self.catch_up().await;
    }

    pub(super) fn post(&self, message: Message) {
        self.messages.send(message).ok();
    }
}

impl Stream for Replies {
    type Item = Reply;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Reply>> {
        let reply = ready!(self.replies.poll_recv(context));
        self.call.take_if(|_| reply.as_ref().is_none_or(Reply::is_last));
        Poll::Ready(reply)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.call.inspect(|&call| self.engine.tell(Input::CallEnded(call)));
    }
}
