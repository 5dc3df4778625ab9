//! One rank's request, as the service has understood it.

use std::time::Duration;

use super::{CallId, Holder, Moment, Origin, Process, RequestKey, ScopeId, Uid};
use crate::placement::Ask;

#[derive(Clone, Debug)]
pub struct Request {
    pub call: CallId,
    pub key: RequestKey,
    /// Only pick up an earlier request with this key.
    pub reattach: bool,
    /// `None` when the broker cannot see the calling process.
    pub caller: Option<Process>,
    pub holder: Holder,
    pub scope: ScopeId,
    /// `None` for a standalone request.
    pub membership: Option<Membership>,
    pub ask: Ask,
    /// Whether it will see its fellow ranks' GPUs.
    pub sees_fellows: bool,
    pub timeout: Option<Duration>,
    pub name: String,
    pub origin: Origin,
}

/// A rank's part in a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub launch: LaunchKey,
    /// `None` when no launcher was recognised.
    pub launcher: Option<&'static str>,
    /// `None`: ranks are numbered as they arrive.
    pub rank: Option<u32>,
    /// How many ranks to gather.
    pub size: u32,
    /// Set when the launch has ranks on other nodes.
    pub span: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The same on all of the launch's nodes. `None` when the launcher gives no way to tell.
    pub launch: Option<String>,
    /// As the launcher counts them, so with the ranks that bypass the shim.
    pub local_size: u32,
    pub world_size: u32,
    /// When its launcher started here, if a later launch may come to have the same name.
    pub started: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaunchKey {
    pub uid: Uid,
    pub ancestor: Option<Process>,
    /// The launcher's own id, or empty.
    pub id: String,
}

impl Request {
    pub(super) fn rank(&self) -> u32 {
        self.membership.as_ref().and_then(|membership| membership.rank).unwrap_or(0)
    }
}
