//! The task that owns the allocation's queue. It takes all the messages that have arrived, advances once,
//! and carries out the effects.

use std::{collections::BTreeMap, fs, mem, path::PathBuf, sync::Arc, time::Duration};

use gpubroker_client::{Allocation, Client, allocation_files};
use gpubroker_proto::v1::{self, release_request::Target, reserve_update::Update};
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use tonic::Status;

use super::{
    attempt::{self, Attempt, Failure},
    calls::{Call, Tickets, Updates},
    files, following, part,
};
use crate::{
    allocation::directory::node_name,
    clock,
    cluster::{Cluster, Effect, HostId, Report, Selected},
    ids::{IdPrefix, LeaseId, Moment},
    ledger::{Refusal, Selection},
    placement::Node,
    service::reservation::JobRequest,
    text, view,
};

/// How long a lost coordinator's waiters have to come back before any starts.
const RETURN_WITHIN: Duration = Duration::from_secs(2);
/// How long GPUs wait for a client that may be suspended.
const CHECK_WITHIN: Duration = Duration::from_secs(2);
const LOOK_AT_DIRECTORY_EVERY: Duration = Duration::from_secs(2);
const LARGEST_BATCH: usize = 4096;
const LISTED_WAITERS: usize = 1000;

type Cancellation = oneshot::Sender<Result<v1::CancelResponse, Status>>;

pub(super) enum Message {
    Submit(LeaseId, Box<JobRequest>, Updates),
    Closed(LeaseId),
    List(oneshot::Sender<v1::Queue>),
    Cancel(Selection, Cancellation),
    SetPriority(IdPrefix, i32, oneshot::Sender<Result<LeaseId, Refusal>>),
    Nodes(Vec<String>),
    Report(HostId, Option<(Arc<Node>, Report)>),
    Answered(LeaseId, u64, Result<(), Failure>),
    CheckIsOver(LeaseId, u64),
    /// Another broker has taken the queue over.
    Replaced,
}

struct Task {
    cluster: Cluster,
    allocation: Allocation,
    dir: PathBuf,
    messages: mpsc::UnboundedSender<Message>,
    /// By [`HostId`].
    hosts: Vec<(String, Client)>,
    calls: BTreeMap<LeaseId, Call>,
    tickets: Tickets,
    /// Those that name jobs wait until the waiters are back and the hosts' leases are known.
    early: Vec<Message>,
}

pub(super) async fn run(
    allocation: Allocation,
    dir: PathBuf,
    is_first: bool,
    messages: mpsc::UnboundedSender<Message>,
    mut inbox: mpsc::UnboundedReceiver<Message>,
) {
    tokio::spawn(watch_directory(allocation.clone(), dir.clone(), messages.clone()));
    let opens_at = clock::now() + if is_first { Duration::ZERO } else { RETURN_WITHIN };
    let cluster = Cluster::new(opens_at, files::runs(&dir).await);
    let (hosts, calls, tickets, early) = Default::default();
    let (mut task, mut batch) =
        (Task { cluster, allocation, dir, messages, hosts, calls, tickets, early }, Vec::new());
    loop {
        // Tokio's clock cannot reach the far future.
        let pause = task.cluster.next_deadline().map_or(Duration::MAX, |at| at.since(clock::now()));
        timeout(pause.min(Duration::from_secs(3600)), inbox.recv_many(&mut batch, LARGEST_BATCH)).await.ok();
        let now = clock::now();
        batch.drain(..).for_each(|message| task.take(now, message));
        task.cluster.advance(now).into_iter().for_each(|effect| task.carry_out(now, effect));
        if task.cluster.is_open() {
            mem::take(&mut task.early).into_iter().for_each(|message| task.take(now, message));
        }
    }
}

/// Reading every node's entry is left until their number has changed.
async fn watch_directory(allocation: Allocation, dir: PathBuf, messages: mpsc::UnboundedSender<Message>) {
    let mut known = 0;
    loop {
        let (allocation, folder) = (allocation.clone(), dir.join(allocation_files::NODES));
        let list = move || {
            let count = Some(fs::read_dir(folder).ok()?.count()).filter(|&count| count != known)?;
            Some((count, allocation.nodes().ok()?))
        };
        if let Ok(Some((count, names))) = spawn_blocking(list).await {
            known = count;
            messages.send(Message::Nodes(names)).ok();
        }
        sleep(LOOK_AT_DIRECTORY_EVERY).await;
        if matches!(files::coordinator(&dir, false).await, Ok(Some((name, _))) if name != node_name()) {
            messages.send(Message::Replaced).ok();
        }
    }
}

impl Task {
    fn take(&mut self, now: Moment, message: Message) {
        match message {
            Message::Submit(id, request, updates) => self.submit(now, id, *request, updates),
            // A later call may have taken the job over.
            Message::Closed(id) if self.calls.get(&id).is_some_and(|call| call.updates.is_closed()) => {
                self.end(now, id, None)
            }
            Message::Closed(_) => {}
            Message::List(answer) => {
                let (waiters, count) = self.cluster.waiters(now, LISTED_WAITERS);
                let waiters = waiters.iter().map(view::status::waiter).collect();
                answer.send(v1::Queue { waiters, waiter_count: count as u32, coordinator: node_name() }).ok();
            }
            Message::Cancel(..) | Message::SetPriority(..) if !self.cluster.is_open() => {
                self.early.push(message)
            }
            Message::Cancel(selection, answer) => self.cancel(now, &selection, answer),
            Message::SetPriority(prefix, priority, answer) => {
                let found = self.cluster.set_priority(prefix, priority);
                if let Some(call) = found.as_ref().ok().and_then(|id| self.calls.get_mut(id)) {
                    call.set_priority(priority);
                }
                answer.send(found).ok();
            }
            Message::Nodes(names) => names.into_iter().for_each(|name| self.follow(name)),
            Message::Report(host, news) => self.cluster.report(now, host, news),
            Message::Answered(id, number, answer) => self.answered(now, id, number, answer),
            Message::CheckIsOver(id, number) => {
                if self.calls.get(&id).is_some_and(|call| call.checked == Some(number)) {
                    let error = Status::unavailable("the job did not answer when its turn came; ask again");
                    self.end(now, id, Some(error));
                }
            }
            Message::Replaced => {
                for id in Vec::from_iter(self.cluster.waiting().map(|job| job.id)) {
                    self.end(
                        now,
                        id,
                        Some(Status::unavailable("another broker keeps the queue now; ask again")),
                    );
                }
            }
        }
    }

    fn submit(&mut self, now: Moment, id: LeaseId, request: JobRequest, updates: Updates) {
        let call = match self.calls.remove(&id) {
            Some(call) => {
                call.updates.try_send(Err(Refusal::Superseded.into())).ok();
                if let Some(number) = call.checked {
                    self.cluster.answered(now, id, number, Ok(()));
                }
                Call { updates, checked: None, ..call }
            }
            None => {
                let (call, job) = Call::open(id, request, updates, &mut self.tickets);
                self.cluster.submit(job);
                call
            }
        };
        call.tell(call.known.clone());
        self.calls.insert(id, call);
    }

    fn follow(&mut self, name: String) {
        if self.hosts.iter().all(|(known, _)| *known != name) {
            let (host, client, messages) =
                (self.cluster.add_host(name.clone()), self.allocation.client(&name), self.messages.clone());
            tokio::spawn(following::follow(client.clone(), move |news| {
                _ = messages.send(Message::Report(host, news))
            }));
            self.hosts.push((name, client));
        }
    }

    fn answered(&mut self, now: Moment, id: LeaseId, number: u64, answer: Result<(), Failure>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let is_dropped = call.attempt.take_if(|(current, _)| *current == number && answer.is_err()).is_some();
        match answer {
            Err(Failure { host, refusal: Some(refusal) }) if is_dropped => {
                let message = format!("{}: {}", text::plain(&self.hosts[host.0].0), refusal.message());
                self.end(now, id, Some(Status::new(refusal.code(), message)));
            }
            Ok(()) if call.request.answers_checks => {
                call.checked = Some(number);
                call.tell(Update::Check(v1::Check {}));
                let messages = self.messages.clone();
                tokio::spawn(async move {
                    sleep(CHECK_WITHIN).await;
                    messages.send(Message::CheckIsOver(id, number)).ok();
                });
            }
            answer => self.cluster.answered(now, id, number, answer.map_err(|failure| failure.host)),
        }
    }

    fn carry_out(&mut self, now: Moment, effect: Effect) {
        match effect {
            Effect::Ask { id, attempt: number, parts, wait } => {
                let (Some(call), messages) = (self.calls.get_mut(&id), self.messages.clone()) else { return };
                let parts = parts.into_iter().map(|part| (part, self.hosts[part.host.0].1.clone())).collect();
                let answer = move |answer| _ = messages.send(Message::Answered(id, number, answer));
                call.attempt = None;
                call.attempt = Some((
                    number,
                    Attempt::start((id, &call.request, now.since(call.since)), parts, wait, answer),
                ));
            }
            Effect::Placed(id, parts) => {
                let Some(call) = self.calls.get_mut(&id) else { return };
                let host =
                    |(host, ranks): (HostId, u32)| v1::Host { name: self.hosts[host.0].0.clone(), ranks };
                call.known = part::granted(id.to_string(), parts.into_iter().map(host).collect());
                call.tell(call.known.clone());
            }
            Effect::Waiting { id, standing, announce } => {
                self.calls
                    .get(&id)
                    .inspect(|call| call.tell(Update::Waiting(view::status::waiting(standing, announce))));
            }
            Effect::NeverFits(id, why) => {
                self.end(now, id, Some(Status::failed_precondition(why.to_string())))
            }
            Effect::TimedOut { id, waited, reason } => {
                self.end(now, id, Some(Refusal::TimedOut { waited, reason }.into()))
            }
            Effect::Release(host, id) => {
                attempt::release(self.hosts[host.0].1.clone(), Target::LeaseId(id.to_string()))
            }
            Effect::Remember(run) => files::remember(self.dir.clone(), run),
        }
    }

    fn cancel(&mut self, now: Moment, selection: &Selection, answer: Cancellation) {
        let Selected { jobs, unknown } = match self.cluster.select(selection) {
            Ok(selected) => selected,
            Err(refusal) => return drop(answer.send(Err(refusal.into()))),
        };
        let unknown_ids = unknown.iter().map(ToString::to_string).collect();
        let (mut response, mut asked) =
            (v1::CancelResponse { unknown_ids, ..Default::default() }, JoinSet::new());
        for (id, hosts) in jobs {
            if self.calls.get(&id).is_some_and(Call::is_waiting) {
                self.end(now, id, Some(Status::cancelled(format!("job {id} was cancelled while it waited"))));
                response.withdrawn_ids.push(id.to_string());
                continue;
            }
            for client in hosts.into_iter().map(|host| self.hosts[host.0].1.clone()) {
                asked.spawn(async move {
                    let request = &v1::CancelRequest { ids: vec![id.to_string()], ..Default::default() };
                    client.call(|mut stub| async move { stub.cancel(request.clone()).await }).await
                });
            }
            response.signalled_ids.push(id.to_string());
        }
        tokio::spawn(async move {
            // A part may have ended meanwhile.
            let mut errors = asked.join_all().await.into_iter().filter_map(Result::err);
            let error = errors.find(|error| error.code() != Some(tonic::Code::NotFound));
            answer.send(error.map_or(Ok(response), |error| Err(Status::aborted(error.to_string()))))
        });
    }

    fn end(&mut self, now: Moment, id: LeaseId, error: Option<Status>) {
        self.cluster.leave(now, id);
        self.calls.remove(&id).zip(error).map(|(call, error)| call.updates.try_send(Err(error)));
    }
}
