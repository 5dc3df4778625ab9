//! Building a request.

use std::time::Duration;

use gpubroker_proto::v1::{self, acquire_request::Holder, options::Amount};

use crate::{Location, describe_caller, options};

/// What to ask for. The lease lasts until its [`crate::Lease`] is dropped, unless it is bound to
/// something else. For anything that has no method here, convert a [`v1::AcquireRequest`].
#[derive(Clone, Debug)]
pub struct Request(v1::AcquireRequest);

impl Request {
    /// Whole GPUs.
    pub fn gpus(count: u32) -> Self {
        Self::of(Amount::Gpus(count))
    }

    /// As many whole GPUs as it could have once all other jobs have ended.
    pub fn all_gpus() -> Self {
        Self::of(Amount::AllGpus(true))
    }

    /// A part of one GPU.
    pub fn fraction(numerator: u64, denominator: u64) -> Self {
        Self::of(Amount::Fraction(v1::Fraction { numerator, denominator }))
    }

    /// A part of one GPU that is big enough for this much memory.
    pub fn gpu_memory(bytes: u64) -> Self {
        Self::of(Amount::GpuMemoryBytes(bytes))
    }

    /// With [`Self::gpus`]: takes only GPUs that have at least this much memory.
    pub fn each_with_memory(mut self, bytes: u64) -> Self {
        self.options().min_gpu_memory_bytes = bytes;
        self
    }

    /// Chooses only among these GPUs: node indices, ranges, UUIDs, bus ids, vendors or models.
    pub fn among(mut self, list: impl Into<String>) -> Self {
        self.options().from = list.into();
        self
    }

    /// Names GPUs by UUID in the vendor's variable, for a container that numbers them anew.
    pub fn uuids(mut self) -> Self {
        self.options().uuids = true;
        self
    }

    /// A label for `gpubroker status`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options().name = name.into();
        self
    }

    /// Gives up after this long in the queue. Zero means not to wait.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options().timeout = timeout.try_into().ok();
        self
    }

    /// Ends the lease this long after the grant. Its tasks get SIGTERM, and SIGKILL 30 seconds later.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.options().time_limit = limit.try_into().ok();
        self
    }

    /// Among the user's own waiting requests, higher goes first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options().priority = priority;
        self
    }

    /// Lets a later run of this program pick up the same request or lease.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.0.request_key = key.into();
        self
    }

    /// Binds the lease to a process of the same user.
    pub fn held_by_pid(mut self, pid: u32) -> Self {
        self.0.holder = Some(Holder::Pid(pid));
        self
    }

    /// Like [`Self::held_by_pid`], for a process that is the job itself: a time limit and
    /// [`crate::Client::cancel`] end it too.
    pub fn held_by_job(mut self, pid: u32) -> Self {
        self.0.holder_is_job = true;
        self.held_by_pid(pid)
    }

    /// Binds the lease to a clock, which [`crate::Lease::renew`] restarts.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.0.holder = Some(Holder::TimeToLive(time_to_live.try_into().unwrap_or_default()));
        self
    }

    fn of(amount: Amount) -> Self {
        let options = v1::Options { amount: Some(amount), ..Default::default() };
        Self(v1::AcquireRequest {
            options: Some(options),
            holder: Some(Holder::Stream(true)),
            ..Default::default()
        })
    }

    fn options(&mut self) -> &mut v1::Options {
        self.0.options.get_or_insert_default()
    }

    pub(crate) fn into_message(self, location: Option<&Location>) -> v1::AcquireRequest {
        let mut message = self.0;
        message.options = message.options.map(options::checked);
        message.caller = message.caller.or_else(|| location.map(describe_caller));
        if message.request_key.is_empty() {
            message.request_key = uuid::Uuid::new_v4().to_string();
        }
        message
    }
}

/// A missing `caller` or `request_key` is filled in when the request is sent.
impl From<v1::AcquireRequest> for Request {
    fn from(message: v1::AcquireRequest) -> Self {
        Self(message)
    }
}
