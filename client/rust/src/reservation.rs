//! GPUs for a job of many ranks, on whichever of an allocation's nodes have room.

use std::{collections::BTreeMap, time::Duration};

use gpubroker_proto::v1::{self, reserve_update::Update};
use tonic::{Code, Status, Streaming};

use crate::{Allocation, Client, Error, connect::Backoff, describe_caller, options, patience::Patience};

const OLDER_BROKER: &str = "the running broker is older than this program, and cannot reserve GPUs for a \
    launch; restart it: `gpubroker stop` for a private one, `systemctl restart gpubroker` for the service";

/// What to reserve. For anything that has no method here, convert a [`v1::ReserveRequest`].
#[derive(Clone, Debug)]
pub struct Job(v1::ReserveRequest);

/// Hosts whose GPUs wait for a job's ranks. Start those under the shim, with [`Self::environment`].
/// Dropping it gives back what they have not taken up. The rest is theirs until they end.
#[derive(Debug)]
pub struct Reservation {
    granted: v1::Reservation,
    _call: Streaming<v1::ReserveUpdate>,
}

impl Job {
    /// So many ranks, each with one GPU.
    pub fn ranks(ranks: u32) -> Self {
        Self(v1::ReserveRequest { ranks, ..Default::default() })
    }

    /// What each rank will ask for, and the job's name, timeout, time limit and priority.
    pub fn options(self, options: v1::Options) -> Self {
        Self(v1::ReserveRequest { options: Some(options), ..self.0 })
    }

    /// Gives each host this many, and the last the rest. 0 means as many as fit.
    pub fn ranks_per_node(self, ranks_per_node: u32) -> Self {
        Self(v1::ReserveRequest { ranks_per_node, ..self.0 })
    }

    /// What the ranks run. `gpubroker status` shows it, and the queue learns its run times.
    pub fn command(self, command: impl Into<String>) -> Self {
        Self(v1::ReserveRequest { command: command.into(), ..self.0 })
    }

    /// How long a host's GPUs wait for its ranks. The default is about a minute.
    pub fn start_within(self, time: Duration) -> Self {
        Self(v1::ReserveRequest { start_within: time.try_into().ok(), ..self.0 })
    }

    /// Asks only which hosts it would get, without waiting or reserving.
    pub fn dry_run(self) -> Self {
        Self(v1::ReserveRequest { dry_run: true, ..self.0 })
    }

    fn into_message(self) -> v1::ReserveRequest {
        let mut message = self.0;
        (message.options, message.answers_checks) = (message.options.map(options::checked), true);
        if message.request_key.is_empty() {
            message.request_key = uuid::Uuid::new_v4().to_string();
        }
        message
    }
}

impl From<v1::ReserveRequest> for Job {
    fn from(message: v1::ReserveRequest) -> Self {
        Self(message)
    }
}

impl Reservation {
    /// The id that `gpubroker status` shows, in the queue and then on each host.
    pub fn id(&self) -> &str {
        &self.granted.id
    }

    /// Where to start how many ranks, the most first.
    pub fn hosts(&self) -> &[v1::Host] {
        &self.granted.hosts
    }

    /// The variables that every rank's shim needs.
    pub fn environment(&self) -> &BTreeMap<String, String> {
        &self.granted.environment
    }
}

impl Client {
    /// Waits in the queue of this broker's allocation, or of its node if it is in none. Dropping the
    /// future withdraws the job.
    pub async fn reserve(&self, job: Job) -> Result<Reservation, Error> {
        self.reserve_reporting(job, |_| {}).await
    }

    /// Like [`Self::reserve`], and passes on each update on the job's place in the queue.
    pub async fn reserve_reporting(
        &self,
        job: Job,
        mut on_wait: impl FnMut(&v1::Waiting),
    ) -> Result<Reservation, Error> {
        let (mut request, mut backoff) = (job.into_message(), Backoff::default());
        loop {
            match self.try_to_reserve(&mut request, &mut backoff, &mut on_wait).await {
                Err(error) if self.may_pass(&error) && backoff.wait().await => {}
                outcome => return outcome,
            }
        }
    }

    /// Notes the job's place in `request`, for the next try.
    async fn try_to_reserve(
        &self,
        request: &mut v1::ReserveRequest,
        backoff: &mut Backoff,
        on_wait: &mut impl FnMut(&v1::Waiting),
    ) -> Result<Reservation, Error> {
        request.caller = request.caller.take().or_else(|| self.location().map(describe_caller));
        let patience = Patience::for_options(self.location(), request.options.as_ref());
        let mut call = self.call_reserve(request, patience, on_wait).await?;
        loop {
            match patience.wait_reporting(call.message(), &mut *on_wait).await??.map(|update| update.update) {
                Some(Some(Update::Reservation(granted))) => return Ok(Reservation { granted, _call: call }),
                Some(Some(Update::Place(place))) => request.place = Some(place),
                Some(Some(Update::Waiting(waiting))) => on_wait(&waiting),
                Some(Some(Update::Check(_))) => call = self.call_reserve(request, patience, on_wait).await?,
                Some(None) => {}
                None => return Err(Error::Interrupted("the answer was cut short".to_owned())),
            }
            *backoff = Backoff::default();
        }
    }

    async fn call_reserve(
        &self,
        request: &v1::ReserveRequest,
        patience: Patience<'_>,
        on_wait: &mut impl FnMut(&v1::Waiting),
    ) -> Result<Streaming<v1::ReserveUpdate>, Error> {
        let answer = patience.wait_reporting(self.reservations().reserve(request.clone()), on_wait).await?;
        match answer.map_err(Error::from) {
            Err(error) if error.code() == Some(Code::Unimplemented) => {
                Err(Error::Refused(Status::invalid_argument(OLDER_BROKER)))
            }
            answer => Ok(answer?.into_inner()),
        }
    }
}

impl Allocation {
    /// As [`Client::reserve`], through whichever node answers.
    pub async fn reserve(&self, job: Job) -> Result<Reservation, Error> {
        self.reserve_reporting(job, |_| {}).await
    }

    /// As [`Client::reserve_reporting`].
    pub async fn reserve_reporting(
        &self,
        job: Job,
        mut on_wait: impl FnMut(&v1::Waiting),
    ) -> Result<Reservation, Error> {
        let (mut request, mut backoff) = (job.into_message(), Backoff::default());
        // Listing the nodes reads a file for each, which thousands of jobs should not all do.
        let mut untried = vec![self.sequencer().unwrap_or_default()];
        loop {
            let client = self.client(&untried.pop().unwrap_or_default());
            match client.try_to_reserve(&mut request, &mut backoff, &mut on_wait).await {
                Err(error) if client.may_pass(&error) && (!untried.is_empty() || backoff.wait().await) => {}
                outcome => return outcome,
            }
            if untried.is_empty() {
                untried.extend(self.nodes().into_iter().flatten().rev());
            }
        }
    }
}
