//! What can go wrong. Each message gives the cause and the remedy.

use std::{error::Error as _, path::PathBuf, time::Duration};

use gpubroker_proto::Detail;
use tonic::{Code, Status};

use crate::options::NO_SUCH_GPU;

/// What a broker says of an option that it does not know.
pub const OLDER_BROKER: &str = "the running broker is older than this program, and does not know one of these \
    options; leave the newer option out, or restart the broker: `gpubroker stop` for a private one, \
    `systemctl restart gpubroker` for the service";

/// A call's failure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker could not be found, started or reached.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The broker said no. The API's documentation lists the codes.
    #[error("{}", if .0.code() == Code::Unimplemented { OLDER_BROKER } else { .0.message() })]
    Refused(Status),
    /// The connection broke again and again.
    #[error("the broker keeps dropping the connection ({0}); see its log")]
    Interrupted(String),
    /// The broker's answer was due, and it gave no sign of life.
    #[error("the broker has not answered for {} seconds, so it is stopped or hung; send it SIGCONT, or SIGKILL, which costs no job its GPUs", .0.as_secs())]
    Silent(Duration),
}

/// Why there is no connection.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ConnectError {
    #[error("cannot use {} for the private broker: {cause}; remove it, or set GPUBROKER_PRIVATE_DIR to a node-local directory of yours", dir.display())]
    PrivateDir { dir: PathBuf, cause: String },
    #[error("no broker answers at {} ({cause}); {remedy}", socket.display())]
    NoBroker { socket: PathBuf, cause: String, remedy: &'static str },
    #[error("cannot run {} to start a broker ({cause}); install gpubroker beside this program or on PATH", program.display())]
    NoProgram { program: PathBuf, cause: String },
    #[error("cannot reach the broker on {node:?} ({cause}); check that it runs, with the same --allocation")]
    NoNode { node: String, cause: String },
    /// The broker's own words.
    #[error("{0}")]
    DidNotStart(String),
}

impl Error {
    /// Whether the request gave up waiting.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Silent(_)) || self.code() == Some(Code::DeadlineExceeded)
    }

    /// Whether another rank of the launch got this refusal first, and is to tell the user.
    pub fn is_repeated(&self) -> bool {
        matches!(self, Self::Refused(status) if Detail::Repeated.is_in(status))
    }

    /// Whether the broker refused a rank because it cannot tell how many others are on the node.
    pub fn is_for_unknown_size(&self) -> bool {
        matches!(self, Self::Refused(status) if Detail::UnknownSize.is_in(status))
    }

    /// The gRPC code, if the broker refused.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(status) => Some(status.code()),
            _ => None,
        }
    }
}

impl From<Status> for Error {
    /// Only a status made on this side has a source.
    fn from(status: Status) -> Self {
        let mut sources = std::iter::successors(status.source(), |&source| source.source());
        if let Some(error) = sources.find_map(|source| source.downcast_ref::<ConnectError>()) {
            Self::Connect(error.clone())
        } else if status.source().is_some() || status.code() == Code::Unavailable {
            Self::Interrupted(status.message().to_owned())
        } else if status.message().contains(NO_SUCH_GPU) {
            Self::Refused(Status::invalid_argument(OLDER_BROKER))
        } else {
            Self::Refused(status)
        }
    }
}
