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
    net::{TcpListener, TcpStream, UnixListener},
    sync::{Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};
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
/// Strangers on the network can tie up no more descriptors than this, and not for long.
const HANDSHAKES_AT_ONCE: usize = 32;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub uid: Uid,
    /// `None` when it is outside the broker's pid namespace.
    pub process: Option<Process>,
    /// Set when its user has too many connections, to how many that is.
    pub over_limit: Option<usize>,
    /// It came over TCP with the allocation's certificate, which only the broker's user has.
    pub is_remote: bool,
}

#[derive(Clone)]
pub struct Acceptor {
    connections: mpsc::UnboundedSender<io::Result<Connection>>,
    census: Census,
    budget: usize,
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    peer: Peer,
    census: Census,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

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
        let acceptor = self.clone();
        Ok(tokio::spawn(async move {
            loop {
                let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
                let Ok(credentials) = stream.peer_cred() else { continue };
                let caller = credentials.pid().and_then(|pid| processes::snapshot(pid.try_into().ok()?));
                let process = caller.map(|snapshot| snapshot.process);
                acceptor.admit(
                    Box::new(stream),
                    Peer { uid: Uid(credentials.uid()), process, over_limit: None, is_remote: false },
                );
            }
        }))
    }

    pub fn accept_tls_from(&self, listener: TcpListener, tls: Arc<ServerConfig>) {
        let (acceptor, tls) = (self.clone(), TlsAcceptor::from(tls));
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE));
        let peer = Peer {
            uid: Uid(rustix::process::geteuid().as_raw()),
            process: None,
            over_limit: None,
            is_remote: true,
        };
        tokio::spawn(async move {
            while let Ok(turn) = Arc::clone(&handshakes).acquire_owned().await {
                let Some((stream, from)) = or_pause(listener.accept().await).await else { continue };
                keep_alive(&stream).ok();
                let (acceptor, handshake) = (acceptor.clone(), tls.accept(stream));
                tokio::spawn(async move {
                    match tokio::time::timeout(HANDSHAKE_WITHIN, handshake)
                        .await
                        .unwrap_or_else(|late| Err(late.into()))
                    {
                        Ok(stream) => acceptor.admit(Box::new(stream), peer),
                        Err(error) => tracing::info!(%from, %error, "refused a connection"),
                    }
                    drop(turn);
                });
            }
        });
    }

    /// A user may take seven eighths of what the others leave, so some are always left.
    fn admit(&self, stream: Box<dyn Stream>, mut peer: Peer) {
        let mut open = self.census.0.lock().unwrap_or_else(PoisonError::into_inner);
        let total: usize = open.values().sum();
        let own = open.entry(peer.uid).or_default();
        let limit = self.budget.saturating_sub(total - *own) * 7 / 8;
        if *own < limit + TURNED_AWAY {
            *own += 1;
            peer.over_limit = (*own > limit).then_some(limit);
            drop(open);
            self.connections.send(Ok(Connection { stream, peer, census: self.census.clone() })).ok();
        }
    }
}

/// Notices a vanished node within about ten seconds. HTTP/2 pings would also go to local clients,
/// and a stopped one must keep its lease.
fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    use rustix::net::sockopt;
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(6))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(2))?;
    Ok(sockopt::set_tcp_user_timeout(stream, 10_000)?)
}

/// A failure to accept, such as for want of descriptors, must not make the loop spin.
async fn or_pause<T>(accepted: io::Result<T>) -> Option<T> {
    if let Err(error) = &accepted {
        tracing::warn!(%error, "cannot accept a connection");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    accepted.ok()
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
