//! Why a call is turned down, and the gRPC code for each reason.

use tonic::{Code, Status};

use crate::{
    daemon::Gone,
    ledger::Refusal,
    placement::{SelectorError, Unfit},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(transparent)]
    Ledger(#[from] Refusal),
    #[error(transparent)]
    Gpus(#[from] SelectorError),
    #[error("this node has no fabric NIC {0:?}; `gpubroker topo` lists them")]
    UnknownNic(String),
    #[error("{field} {rule}")]
    BadField { field: &'static str, rule: &'static str },
    #[error("{what} is {size}, and the limit is {limit}; make it smaller")]
    PastLimit { what: &'static str, size: usize, limit: usize },
    /// The shim's words on a launcher's variable.
    #[error("{0}")]
    BadLauncherVariable(String),
    /// The shim's words on why its rank cannot run.
    #[error("{0}")]
    RankFailed(String),
    #[error(
        "{name}={rank} is not below the launch's {size} local ranks; unset it, or use --local-rank-var and --ranks"
    )]
    RankOutOfRange { name: String, rank: u32, size: u32 },
    #[error("{0} does not say how many ranks are on this node; pass --ranks")]
    UnknownSize(String),
    #[error(
        "{0}. That lease is the seat which a launcher's hook took for this rank: enlarge it with GPUBROKER_GPUS \
         on the launch, or set GPUBROKER_HOOK=off there"
    )]
    TooBigForHook(Unfit),
    #[error(
        "this program is served from the seat which a launcher's hook took for its script, so it cannot see the \
         other ranks' GPUs; start it with `exec`, or set GPUBROKER_HOOK=off on the launch"
    )]
    HookHidesFellows,
    #[error("the broker has leases or waiters, so it keeps running; `gpubroker status` lists them")]
    NotIdle,
    #[error("GPU {0} has no known device file, so it cannot be fenced off; drop --fence on this node")]
    CannotFence(crate::inventory::GpuIndex),
    #[error(
        "the broker cannot see this process, which is on another node or outside its pid namespace; bind the \
         lease to a stream or a time to live, or run `gpubroker stop` and then `gpubroker serve --detach` outside \
         any container"
    )]
    InvisibleCaller,
    #[error("there is no process {0}; name one that is running")]
    NoProcess(u32),
    #[error("process {0} belongs to another user; name one of your own")]
    NotYourProcess(u32),
    #[error("lease {lease} has no rank {rank}; `gpubroker status --json` lists its seats")]
    NoSeat { lease: String, rank: u32 },
    #[error("only the broker's owner and root may {0}")]
    NotAdmin(&'static str),
    #[error("the caller's identity is unknown; connect through the broker's Unix socket")]
    Anonymous,
    #[error(
        "you have {0} connections to the broker, which is the limit; let some finish, or restart the broker (`gpubroker stop`, then `gpubroker serve --detach`) with a higher `ulimit -Hn`"
    )]
    TooManyConnections(usize),
    #[error("you have {0} watches open, which is the limit; close some")]
    TooManyWatches(usize),
    #[error("that is in effect, but the broker cannot store it ({0}); free some space there, and repeat it")]
    NotStored(String),
    #[error("the broker is exiting; ask again")]
    Exiting,
}

impl From<Gone> for Rejection {
    fn from(_: Gone) -> Self {
        Self::Exiting
    }
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let code = match &rejection {
            Ledger(refusal) => code_of(refusal),
            Gpus(_)
            | UnknownNic(_)
            | BadField { .. }
            | BadLauncherVariable(_)
            | RankOutOfRange { .. }
            | UnknownSize(_) => Code::InvalidArgument,
            CannotFence(_) | InvisibleCaller | RankFailed(_) | TooBigForHook(_) | HookHidesFellows
            | NotIdle => Code::FailedPrecondition,
            NoProcess(_) | NoSeat { .. } => Code::NotFound,
            NotYourProcess(_) | NotAdmin(_) => Code::PermissionDenied,
            Anonymous => Code::Unauthenticated,
            PastLimit { .. } | TooManyConnections(_) | TooManyWatches(_) | NotStored(_) => {
                Code::ResourceExhausted
            }
            Exiting => Code::Unavailable,
        };
        // It travels in a header, whose size clients limit.
        Self::new(code, rejection.to_string().chars().take(2000).collect::<String>())
    }
}

fn code_of(refusal: &Refusal) -> Code {
    use Refusal::*;
    match refusal {
        Unfit(_) | NotRenewable(_) => Code::FailedPrecondition,
        TimedOut { .. } | PossibleDeadlock { .. } | RanksMissing { timeout_was_set: true, .. } => {
            Code::DeadlineExceeded
        }
        RanksMissing { .. }
        | FellowLeft { .. }
        | FellowRefused(_)
        | FailedElsewhere(_)
        | ParentEnded
        | HolderEnded
        | Stopped => Code::Aborted,
        RanksDisagree(_) | KeyInUse => Code::InvalidArgument,
        Withdrawn | Superseded => Code::Cancelled,
        NothingToReattach | UnknownLease(_) => Code::NotFound,
        NotYours(_) => Code::PermissionDenied,
        TooMany(_) | NotStored(_) => Code::ResourceExhausted,
    }
}

pub(super) fn within_limit(what: &'static str, size: usize, limit: usize) -> Result<(), Rejection> {
    if size > limit { Err(Rejection::PastLimit { what, size, limit }) } else { Ok(()) }
}
