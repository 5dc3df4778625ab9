//! Telling a frozen broker from a slow one. A live broker with clients keeps its socket file's
//! modification time fresh, also while it starts or waits for a cold driver.

use std::{
    fs,
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use gpubroker_proto::v1;
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with},
};

use crate::{Error, Location};

/// For a call that is answered at once.
const CALL_SILENCE: Duration = Duration::from_secs(8);
/// For a request whose timeout has run out. It spans several heartbeats.
const REQUEST_SILENCE: Duration = Duration::from_secs(2);
/// Longer than a live broker may spend on a cold driver.
const LATEST_ANSWER: Duration = Duration::from_secs(90);

/// The reason in the update that a client gives itself when it goes on waiting for a frozen broker.
pub const NO_ANSWER: &str = "the broker does not answer, so it is stopped or hung; send it SIGCONT, or SIGKILL, which costs no job its GPUs";

/// How long to wait for an answer.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    /// `None` for another node's broker, whose connection has pings.
    socket: Option<&'a Path>,
    since: Instant,
    /// Until then, silence is no reason to give up.
    due_after: Duration,
    silence: Duration,
}

impl<'a> Patience<'a> {
    /// For anything but a request for GPUs.
    pub fn for_call(location: Option<&'a Location>) -> Self {
        let socket = location.map(|location| location.socket.as_path());
        Self { socket, since: Instant::now(), due_after: Duration::ZERO, silence: CALL_SILENCE }
    }

    /// Without a timeout, it never runs out.
    pub(crate) fn for_request(location: Option<&'a Location>, request: &v1::AcquireRequest) -> Self {
        Self::for_options(location, request.options.as_ref())
    }

    pub(crate) fn for_options(location: Option<&'a Location>, options: Option<&v1::Options>) -> Self {
        let timeout = options.and_then(|options| options.timeout?.try_into().ok());
        let due_after = timeout.unwrap_or(Duration::MAX);
        Self { due_after, silence: REQUEST_SILENCE, ..Self::for_call(location) }
    }

    /// How long to wait before asking again. `heard` is when the broker last spoke, or was called.
    pub fn left(&self, heard: Instant) -> Result<Duration, Error> {
        let (quiet, early) = (heard.elapsed(), self.due_after.saturating_sub(self.since.elapsed()));
        if let Some(left) = Some(early.max(self.silence.saturating_sub(quiet))).filter(|left| !left.is_zero())
        {
            // Timers cannot reach the far future.
            return Ok(left.min(Duration::from_secs(3600)));
        }
        if quiet >= self.due_after.saturating_add(LATEST_ANSWER) {
            return Err(Error::Silent(quiet));
        }
        self.until_frozen(self.silence).map_err(|age| Error::Silent(age.min(quiet)))
    }

    /// Like [`Self::left`]. A wait that outlasts a call's patience is reported, which takes `on_wait`.
    pub(crate) fn left_reporting(
        &self,
        heard: Instant,
        on_wait: &mut Option<impl FnMut(&v1::Waiting)>,
    ) -> Result<Duration, Error> {
        let left = self.left(heard)?;
        let Some(report) = on_wait else { return Ok(left) };
        let early = CALL_SILENCE.checked_sub(heard.elapsed()).filter(|early| !early.is_zero());
        if let Some(sooner) = early.or_else(|| self.until_frozen(CALL_SILENCE).ok()) {
            return Ok(left.min(sooner));
        }
        report(&v1::Waiting { reason: NO_ANSWER.to_owned(), announce: true, ..Default::default() });
        *on_wait = None;
        Ok(left)
    }

    pub(crate) async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> Result<T, Error> {
        self.wait_reporting(answer, |_| {}).await
    }

    pub(crate) async fn wait_reporting<T>(
        &self,
        answer: impl Future<Output = T>,
        on_wait: impl FnMut(&v1::Waiting),
    ) -> Result<T, Error> {
        let (heard, mut answer, mut on_wait) = (Instant::now(), pin!(answer), Some(on_wait));
        loop {
            let left = self.left_reporting(heard, &mut on_wait)?;
            if let Ok(answer) = tokio::time::timeout(left, &mut answer).await {
                return Ok(answer);
            }
        }
    }

    /// How soon the broker may have shown no life for `silence`. The error is for how long it has not.
    fn until_frozen(&self, silence: Duration) -> Result<Duration, Duration> {
        let Some(socket) = self.socket else { return Ok(silence) };
        let age = fs::metadata(socket).ok().and_then(|file| file.modified().ok()?.elapsed().ok());
        match age.unwrap_or_default() {
            age if age < silence => Ok(silence - age),
            age if is_listened_on(socket) => Err(age),
            // It is not frozen but gone, and connecting deals with that.
            _ => Ok(silence),
        }
    }
}

/// It does not block, as connecting would once a frozen broker's backlog is full.
fn is_listened_on(socket: &Path) -> bool {
    let knock = || {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        connect(
            socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?,
            &SocketAddrUnix::new(socket)?,
        )
    };
    matches!(knock(), Ok(()) | Err(Errno::AGAIN))
}
