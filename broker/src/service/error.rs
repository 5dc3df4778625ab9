//! Why a call is turned down, and the gRPC code for each reason.

use gpubroker_proto::Detail;
use tonic::{Code, Status};

use crate::{
    environment::Invalid,
    ids::LeaseId,
    ledger::{Refusal, Reply},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(transparent)]
    Ledger(#[from] Refusal),
    #[error("this node has no fabric NIC {0:?}; `gpubroker topo` lists them")]
    UnknownNic(String),
    #[error("lease {lease} has no rank {rank}; `gpubroker status --json` lists its seats")]
    NoSeat { lease: LeaseId, rank: u32 },
    #[error(
        "lease {0} is cancelled, but this broker may not signal another user's processes; end them yourself, \
         and run the broker as the system service, or with CAP_KILL"
    )]
    NotSignalled(LeaseId),
    #[error("only the broker's owner and root may {0}")]
    NotAdmin(&'static str),
    #[error("the caller's identity is unknown; connect through the broker's Unix socket")]
    Anonymous,
    #[error("you have {0} watches open, which is the limit; close some")]
    TooManyWatches(usize),
    #[error("cannot read the totals in the broker's state directory: {0}; check its files and its disk")]
    Totals(std::io::Error),
    #[error("cannot write the metrics, which is a bug: {0}")]
    Metrics(prometheus::Error),
    #[error("the broker is exiting; ask again")]
    Exiting,
}

impl From<Invalid> for Rejection {
    fn from(invalid: Invalid) -> Self {
        Self::Ledger(invalid.into())
    }
}

/// For a reply that is not the one hoped for. There is none when the ledger has gone.
impl From<Option<Reply>> for Rejection {
    fn from(reply: Option<Reply>) -> Self {
        if let Some(Reply::Refused(refusal)) = reply { refusal.into() } else { Self::Exiting }
    }
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        Rejection::from(invalid).into()
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        Rejection::from(refusal).into()
    }
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let code = match &rejection {
            Ledger(refusal) => code_of(refusal),
            UnknownNic(_) => Code::InvalidArgument,
            NoSeat { .. } => Code::NotFound,
            NotSignalled(_) => Code::FailedPrecondition,
            NotAdmin(_) => Code::PermissionDenied,
            Anonymous => Code::Unauthenticated,
            TooManyWatches(_) => Code::ResourceExhausted,
            Totals(_) | Metrics(_) => Code::Internal,
            Exiting => Code::Unavailable,
        };
        // It travels in a header, whose size clients limit.
        let mut status = Self::new(code, rejection.to_string().chars().take(2000).collect::<String>());
        Detail::Repeated.set_if(matches!(rejection, Ledger(Refusal::Repeated(_))), &mut status);
        let is_unknown_size = matches!(rejection, Ledger(Refusal::Invalid(Invalid::UnknownSize(_))));
        Detail::UnknownSize.set_if(is_unknown_size, &mut status);
        status
    }
}

fn code_of(refusal: &Refusal) -> Code {
    use Refusal::*;
    match refusal {
        Repeated(first) => code_of(first),
        Invalid(invalid) => code_of_invalid(invalid),
        Unfit(_)
        | OverUserLimit { .. }
        | TooBigForHook(_)
        | HookHidesFellows
        | HeldByAncestor { .. }
        | HeldByCaller(_)
        | HeldByRanksChild(_)
        | InsideAnotherBrokersLease
        | NotRenewable(_)
        | Ending(_)
        | NotIdle
        | StillWaiting(_)
        | Running(_)
        | Gathering(_)
        | CommandRuns { .. } => Code::FailedPrecondition,
        TimedOut { .. } | PossibleDeadlock { .. } | RanksMissing { timeout_was_set: true, .. } => {
            Code::DeadlineExceeded
        }
        RanksMissing { .. }
        | FellowLeft { .. }
        | FellowRefused(_)
        | FailedElsewhere(_)
        | ParentEnded
        | NoReservation(_)
        | IdInUse(_)
        | HolderEnded
        | Stopped => Code::Aborted,
        RanksDisagree(_) | KeyInUse | AmbiguousId { .. } => Code::InvalidArgument,
        Withdrawn | Cancelled | CancelledByAdmin(_) | Superseded => Code::Cancelled,
        NothingToReattach | UnknownLease(_) | NotAnId(_) | UnknownName(_) => Code::NotFound,
        NotYours(_) | NotYoursToRunIn(_) => Code::PermissionDenied,
        TooMany(_) | TooDeep | NotStored(_) | DrainNotStored(_) => Code::ResourceExhausted,
    }
}

fn code_of_invalid(invalid: &Invalid) -> Code {
    use Invalid::*;
    match invalid {
        Gpus(_)
        | BadField { .. }
        | UnknownOption
        | BadLauncherVariable(_)
        | RankOutOfRange { .. }
        | UnknownSize(_) => Code::InvalidArgument,
        CannotFence(_) | CannotSignal | AboveMaxTime { .. } | InvisibleCaller | RankFailed(_) => {
            Code::FailedPrecondition
        }
        NoProcess(_) => Code::NotFound,
        NotYourProcess(_) => Code::PermissionDenied,
        PastLimit { .. } | TooManyConnections(_) => Code::ResourceExhausted,
    }
}
