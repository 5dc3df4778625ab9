//! Accepting connections, with the kernel's word on who is calling, and a fair part of the broker's
//! descriptors for each user.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{UnixListener, UnixStream},
    sync::mpsc,
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::Connected;

use crate::{
    ledger::{Process, Uid},
    processes,
};

/// For the store, searches and the drivers.
const RESERVED_DESCRIPTORS: usize = 96;
/// Connections past a user's limit that are kept just to be told so.
const TURNED_AWAY: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub uid: Uid,
    /// `None` when it is outside the broker's pid namespace.
    pub process: Option<Process>,
    /// Set when its user has too many connections, to how many that is.
    pub over_limit: Option<usize>,
}

pub(super) struct Acceptor {
    connections: mpsc::UnboundedSender<io::Result<Connection>>,
    census: Census,
    budget: usize,
}

pub(super) struct Connection {
    stream: UnixStream,
    peer: Peer,
    census: Census,
}

/// Open connections by user.
#[derive(Clone, Default)]
struct Census(Arc<Mutex<HashMap<Uid, usize>>>);

/// Returns how many descriptors there are for connections and pidfds.
pub(super) fn raise_descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24);
    (limit as usize).saturating_sub(RESERVED_DESCRIPTORS).max(16)
}

pub(super) fn into_async(listener: std::os::unix::net::UnixListener) -> io::Result<UnixListener> {
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

impl Acceptor {
    pub(super) fn new(budget: usize) -> (Self, UnboundedReceiverStream<io::Result<Connection>>) {
        let (connections, accepted) = mpsc::unbounded_channel();
        (Self { connections, census: Census::default(), budget }, accepted.into())
    }

    pub(super) fn accept_from(
        &self,
        listener: std::os::unix::net::UnixListener,
    ) -> io::Result<JoinHandle<()>> {
        let listener = into_async(listener)?;
        let (connections, census, budget) = (self.connections.clone(), self.census.clone(), self.budget);
        Ok(tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        drop(census.admit(stream, budget).map(|connection| connections.send(Ok(connection))))
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        }))
    }
}

impl Census {
    /// A user may take seven eighths of what the others leave, so some are always left.
    fn admit(&self, stream: UnixStream, budget: usize) -> Option<Connection> {
        let credentials = stream.peer_cred().ok()?;
        let uid = Uid(credentials.uid());
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let total: usize = open.values().sum();
        let own = open.entry(uid).or_default();
        let limit = budget.saturating_sub(total - *own) * 7 / 8;
        if *own >= limit + TURNED_AWAY {
            return None;
        }
        *own += 1;
        let over_limit = (*own > limit).then_some(limit);
        let process = credentials
            .pid()
            .and_then(|pid| processes::snapshot(pid.try_into().ok()?))
            .map(|snapshot| snapshot.process);
        Some(Connection { stream, peer: Peer { uid, process, over_limit }, census: self.clone() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.census
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(self.peer.uid)
            .and_modify(|open| *open -= 1);
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
