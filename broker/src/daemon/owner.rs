//! The one task that owns the ledger. It takes all the work that has arrived, stores the changes in
//! one write, and only then answers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use gpubroker_proto::v1;
use tokio::{
    sync::{broadcast, mpsc, oneshot},
    task::JoinHandle,
};

use super::{monitor::Monitor, singleton::Tenancy, tracker::Tracker};
use crate::{
    clock,
    driver::Driver,
    ledger::{BrokerTag, CallId, Effect, Event, Ledger, Moment, Reply},
    processes::Cursor,
    sequencer::{News, PartId},
    store::{History, Store},
    text, view,
};

/// How many events a watcher may be behind before it misses some.
const EVENT_BACKLOG: usize = 1024;
/// Room for a grant and its end stays free, however far behind a client is with its updates.
const REPLY_BACKLOG: usize = 8;
const LARGEST_BATCH: usize = 256;

type Job = Box<dyn FnOnce(&mut Core, Moment) + Send>;
/// Returns true once it has been answered.
type Question = Box<dyn FnMut(&mut Core, Moment) -> bool + Send>;

/// The way to the owning task.
#[derive(Clone)]
pub struct Owner(mpsc::UnboundedSender<Job>);

/// The broker is exiting.
#[derive(Debug)]
pub struct Gone;

pub struct Core {
    pub ledger: Ledger,
    /// Why the last write failed, if it did.
    pub store_failure: Option<String>,
    pub events: broadcast::Sender<Arc<v1::Event>>,
    pub(super) tracker: Tracker,
    store: Store,
    history: History,
    /// Ended leases that the history lacks as yet.
    unrecorded: Vec<v1::Lease>,
    monitor: Monitor,
    calls: HashMap<CallId, mpsc::Sender<Reply>>,
    sequencer: Option<mpsc::UnboundedSender<(PartId, News)>>,
    questions: Vec<Question>,
    tenancy: Tenancy,
    ending: Option<Ending>,
}

pub(super) struct Equipment {
    pub ledger: Ledger,
    pub store: Store,
    pub history: History,
    pub driver: Driver,
    pub tag: BrokerTag,
    pub pidfd_budget: usize,
    pub idle_exit: Option<Duration>,
    pub tenancy: Tenancy,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Stopped,
    Idle,
    Displaced,
}

impl Owner {
    pub(super) fn start(equipment: Equipment) -> (Self, JoinHandle<Ending>) {
        let Equipment { ledger, store, history, driver, tag, pidfd_budget, idle_exit, tenancy } = equipment;
        let (jobs, inbox) = mpsc::unbounded_channel();
        let owner = Self(jobs);
        let core = Core {
            tracker: Tracker::new(owner.clone(), tag, pidfd_budget),
            monitor: Monitor::start(Arc::clone(ledger.node()), driver, tag, owner.clone()),
            ledger,
            store_failure: None,
            events: broadcast::channel(EVENT_BACKLOG).0,
            store,
            history,
            unrecorded: Vec::new(),
            calls: HashMap::new(),
            sequencer: None,
            questions: Vec::new(),
            tenancy,
            ending: None,
        };
        (owner, tokio::spawn(core.run(inbox, idle_exit)))
    }

    pub fn tell(&self, job: impl FnOnce(&mut Core, Moment) + Send + 'static) {
        self.0.send(Box::new(job)).ok();
    }

    /// Runs a job. The answer comes after what it changed has been stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core, Moment) -> T + Send + 'static,
    ) -> Result<T, Gone> {
        self.ask_then_until(move |core, now| {
            let mut outcome = Some(job(core, now));
            move |_, _| outcome.take()
        })
        .await
    }

    /// Asks after each step of the ledger, until there is an answer.
    pub async fn until<T: Send + 'static>(
        &self,
        question: impl FnMut(&mut Core, Moment) -> Option<T> + Send + 'static,
    ) -> Result<T, Gone> {
        self.ask_then_until(move |_, _| question).await
    }

    /// Runs a job, which returns the question for [`Self::until`].
    pub async fn ask_then_until<
        T: Send + 'static,
        Q: FnMut(&mut Core, Moment) -> Option<T> + Send + 'static,
    >(
        &self,
        job: impl FnOnce(&mut Core, Moment) -> Q + Send + 'static,
    ) -> Result<T, Gone> {
        let (answer, answered) = oneshot::channel();
        self.tell(move |core, now| {
            let question = job(core, now);
            core.answer_when(answer, question);
        });
        answered.await.map_err(|_| Gone)
    }
}

impl Core {
    /// Where the ledger's replies to a call will arrive.
    pub fn channel_for_replies() -> (mpsc::Sender<Reply>, mpsc::Receiver<Reply>) {
        mpsc::channel(REPLY_BACKLOG)
    }

    pub fn open_call(&mut self, call: CallId, replies: mpsc::Sender<Reply>) {
        self.calls.insert(call, replies);
    }

    pub fn close_call(&mut self, now: Moment, call: CallId) {
        self.calls.remove(&call);
        self.ledger.call_ended(now, call);
    }

    pub fn set_sequencer(&mut self, now: Moment, link: Option<mpsc::UnboundedSender<(PartId, News)>>) {
        match link {
            Some(_) => self.ledger.sequencer_found(),
            None => self.ledger.sequencer_lost(now),
        }
        self.sequencer = link;
    }

    pub fn stop(&mut self, now: Moment) {
        self.ledger.refuse_all_waiters(now);
        self.ending = Some(Ending::Stopped);
    }

    pub(super) fn rewrite_store(&mut self) {
        self.history.reopen();
        self.store_failure = self.store.rewrite(&self.ledger).err().map(|error| error.to_string());
    }

    fn answer_when<T: Send + 'static>(
        &mut self,
        answer: oneshot::Sender<T>,
        mut question: impl FnMut(&mut Core, Moment) -> Option<T> + Send + 'static,
    ) {
        let mut answer = Some(answer);
        self.questions.push(Box::new(move |core, now| {
            if let Some(outcome) = question(core, now) {
                answer.take().map(|answer| answer.send(outcome));
            }
            answer.as_ref().is_none_or(oneshot::Sender::is_closed)
        }));
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Job>, idle_exit: Option<Duration>) -> Ending {
        let mut jobs = Vec::new();
        let mut last_used = clock::now();
        loop {
            let now = clock::now();
            if !jobs.is_empty() {
                last_used = now;
            }
            jobs.drain(..).for_each(|job: Job| job(&mut self, now));
            self.step(now);
            if !self.unrecorded.is_empty() {
                // The answers go first.
                tokio::task::yield_now().await;
                self.record_history();
            }
            if let Some(ending) = self.ending.take() {
                return ending;
            }

            let is_idle = self.ledger.is_idle() && self.events.receiver_count() == 0;
            let exit_at = idle_exit.filter(|_| is_idle).map(|idle| last_used + idle);
            if exit_at.is_some_and(|at| at <= now) {
                return Ending::Idle;
            }
            let receive = inbox.recv_many(&mut jobs, LARGEST_BATCH);
            match self.ledger.next_deadline().into_iter().chain(exit_at).min() {
                // Tokio's clock cannot reach the far future.
                Some(at) => drop(
                    tokio::time::timeout(at.since(clock::now()).min(Duration::from_secs(3600)), receive)
                        .await,
                ),
                None => drop(receive.await),
            }
        }
    }

    fn step(&mut self, now: Moment) {
        loop {
            self.finish_trivial_searches(now);
            self.ledger.advance(now);
            let changes = self.ledger.take_changes();
            let has_changes = !changes.is_empty();
            if has_changes && self.tenancy.is_lost() {
                tracing::warn!("another broker has taken the socket, so this one leaves its clients to that");
                self.ending = Some(Ending::Displaced);
                return;
            }
            if has_changes {
                let outcome = self.store.save(&self.ledger, changes).map_err(|error| error.to_string());
                if let (Err(error), None) = (&outcome, &self.store_failure) {
                    tracing::error!(error, "cannot write the store, so new grants are refused");
                }
                self.store_failure = outcome.clone().err();
                self.ledger.stored(now, outcome);
            }
            let mut questions = std::mem::take(&mut self.questions);
            questions.retain_mut(|question| !question(self, now));
            self.questions = questions;

            let effects = self.ledger.take_effects();
            if effects.is_empty() && !has_changes {
                return;
            }
            self.carry_out(now, effects);
        }
    }

    /// Ending a seat and granting its GPUs then take one write, and no other thread.
    fn finish_trivial_searches(&mut self, now: Moment) {
        for search in self.ledger.take_searches_if(|search| self.tracker.is_plainly_over(search)) {
            self.ledger.search_finished(now, search.mark, Vec::new());
        }
    }

    fn carry_out(&mut self, now: Moment, effects: Vec<Effect>) {
        let mut searches = Vec::new();
        for effect in effects {
            match effect {
                Effect::Reply(call, reply) => {
                    let is_dispensable = matches!(reply, Reply::Waiting { .. });
                    if let Some(replies) =
                        self.calls.get(&call).filter(|replies| !is_dispensable || replies.capacity() > 2)
                    {
                        replies.try_send(reply).ok();
                    }
                }
                Effect::Watch(process) => self.tracker.watch(process),
                Effect::Unwatch(process) => self.tracker.unwatch(process),
                Effect::Search(search) => searches.push(search),
                Effect::Survey(sensor) => self.monitor.survey(sensor),
                Effect::TellSequencer(part, news) => {
                    _ = self.sequencer.as_ref().map(|link| link.send((part, news)))
                }
                Effect::Event(event) => self.publish(now, &event),
            }
        }
        if !searches.is_empty() {
            self.tracker.search(searches);
        }
    }

    fn record_history(&mut self) {
        for lease in self.unrecorded.drain(..) {
            if let Err(error) = self.history.append(&lease) {
                tracing::debug!(%error, "cannot write the history");
            }
        }
    }

    fn publish(&mut self, now: Moment, event: &Event) {
        match event {
            Event::Granted(id) => {
                if let Some(lease) = self.ledger.lease(*id) {
                    self.tracker.set_cursor(lease.seats.iter().map(|seat| seat.mark), Cursor::now());
                    let gpus = || text::comma_list(lease.seats.iter().flat_map(|seat| seat.gpus()));
                    tracing::info!(lease = %id, uid = lease.uid.0, name = lease.name, gpus = gpus(), "granted");
                }
            }
            Event::Ended(lease) => {
                self.tracker.set_cursor(lease.seats.iter().map(|seat| seat.mark), None);
                tracing::info!(lease = %lease.id, held = ?now.since(lease.granted_at), "ended");
                self.unrecorded.push(view::lease::ended(&self.ledger, lease, now));
            }
            Event::GpuChanged(gpu) => {
                let status = view::status::gpu(&self.ledger, now, *gpu);
                tracing::warn!(
                    gpu = gpu.0,
                    state = status.state().as_str_name(),
                    reason = status.reason,
                    "a GPU changed state"
                );
            }
            Event::Queued(waiter) => {
                tracing::info!(uid = waiter.uid.0, name = waiter.name, reason = waiter.reason, "queued")
            }
            Event::Withdrawn(waiter) => {
                tracing::info!(uid = waiter.uid.0, name = waiter.name, reason = waiter.reason, "withdrawn")
            }
        }
        if self.events.receiver_count() > 0 {
            self.events.send(Arc::new(view::status::event(&self.ledger, now, event))).ok();
        }
    }
}
