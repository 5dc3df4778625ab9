//! A call under way, and the encoded messages that it has for Python.

use std::{
    collections::VecDeque,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use gpubroker_client::Error;
use prost::Message;
use pyo3::{prelude::*, types::PyBytes};
use rustix::event::{EventfdFlags, eventfd};
use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinHandle},
};

use crate::{
    errors::{base, exception},
    runtime::{self, Owned},
};

/// Past this, a watch stops reading, and the broker tells it what it missed.
const MAX_UNREAD: usize = 1024;

pub struct Inbox {
    news: Mutex<News>,
    /// Readable while there is news.
    signal: OwnedFd,
    taken: Notify,
}

#[derive(Default)]
struct News {
    updates: VecDeque<Vec<u8>>,
    outcome: Option<Result<Vec<u8>, Error>>,
}

#[pyclass(frozen, module = "gpubroker._native")]
pub struct Call(Owned<Running>);

struct Running {
    inbox: Arc<Inbox>,
    /// Absent for a task that goes on when nobody listens.
    task: Option<AbortHandle>,
}

impl Inbox {
    pub fn update(&self, message: &impl Message) {
        self.change(|news| news.updates.push_back(message.encode_to_vec()));
    }

    pub async fn room(&self) {
        while self.news().updates.len() >= MAX_UNREAD {
            self.taken.notified().await;
        }
    }

    pub fn finish(&self, outcome: Result<Vec<u8>, Error>) {
        self.change(|news| news.outcome = Some(outcome));
    }

    fn change(&self, change: impl FnOnce(&mut News)) {
        // The lock is free again before Python wakes and wants it.
        change(&mut self.news());
        rustix::io::write(&self.signal, &1_u64.to_ne_bytes()).ok();
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Call {
    /// The task ends when the call is closed or dropped.
    pub fn start<F>(py: Python<'_>, work: impl FnOnce(Arc<Inbox>) -> F) -> PyResult<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (inbox, task) = spawn(py, work)?;
        Ok(Self(Owned::new(Running { inbox, task: Some(task.abort_handle()) })))
    }

    /// The task outlasts the call.
    pub fn detach<F>(
        py: Python<'_>,
        work: impl FnOnce(Arc<Inbox>) -> F,
    ) -> PyResult<(Self, JoinHandle<F::Output>)>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (inbox, task) = spawn(py, work)?;
        Ok((Self(Owned::new(Running { inbox, task: None })), task))
    }

    fn inbox(&self) -> PyResult<&Inbox> {
        let message = "this call was started before the process forked, and is its parent's; start a new one";
        self.0.get().map(|running| &*running.inbox).ok_or_else(|| base::Error::new_err(message))
    }
}

#[pymethods]
impl Call {
    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.inbox()?.signal.as_raw_fd())
    }

    /// The next message if there is one yet, after whether it is the last. The last can be taken again.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<(bool, Bound<'py, PyBytes>)>> {
        let inbox = self.inbox()?;
        let mut news = inbox.news();
        if let Some(update) = news.updates.pop_front() {
            inbox.taken.notify_one();
            return Ok(Some((false, PyBytes::new(py, &update))));
        }
        match &news.outcome {
            Some(Ok(last)) => Ok(Some((true, PyBytes::new(py, last)))),
            Some(Err(error)) => Err(exception(error)),
            None => {
                rustix::io::read(&inbox.signal, &mut [0; 8]).ok();
                Ok(None)
            }
        }
    }

    /// Ends it with an empty message, also for a thread that waits for it.
    fn close(&self) {
        if let Some(Running { inbox, task }) = self.0.get() {
            task.iter().for_each(AbortHandle::abort);
            inbox.change(|news| *news = News { updates: VecDeque::new(), outcome: Some(Ok(Vec::new())) });
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

fn spawn<F>(
    py: Python<'_>,
    work: impl FnOnce(Arc<Inbox>) -> F,
) -> PyResult<(Arc<Inbox>, JoinHandle<F::Output>)>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(std::io::Error::from)?;
    let inbox = Arc::new(Inbox { news: Mutex::default(), signal, taken: Notify::new() });
    Ok((Arc::clone(&inbox), runtime::handle(py)?.spawn(work(inbox))))
}
