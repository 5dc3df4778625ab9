//! `Watch` and `WatchNotices`. Each watcher reads a shared ring at its own pace, so a slow one slows nobody.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use gpubroker_proto::v1;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::{
    StreamExt,
    wrappers::{BroadcastStream, errors::BroadcastStreamRecvError},
};
use tonic::codegen::BoxStream;

use super::error::Rejection;
use crate::{
    engine::Handle,
    ids::{LeaseId, Uid},
    view::privacy::Private,
};

const MAX_WATCHES_PER_USER: usize = 64;
/// One for each lease that a user can have.
const MAX_NOTICE_WATCHES_PER_USER: usize = 20_000;

#[derive(Default)]
pub(super) struct Watchers {
    of_events: Permits,
    of_notices: Permits,
}

#[derive(Default)]
struct Permits(Mutex<HashMap<Uid, Arc<Semaphore>>>);

impl Permits {
    fn take(&self, uid: Uid, most: usize) -> Result<OwnedSemaphorePermit, Rejection> {
        let mut users = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let permits = users.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(most)));
        Arc::clone(permits).try_acquire_owned().map_err(|_| Rejection::TooManyWatches(most))
    }
}

impl Watchers {
    pub(super) async fn start(&self, engine: &Handle, uid: Uid) -> Result<BoxStream<v1::Event>, Rejection> {
        let permit = self.of_events.take(uid, MAX_WATCHES_PER_USER)?;
        let events = engine.subscribe().await.ok_or(Rejection::Exiting)?;
        let events = BroadcastStream::new(events).map(move |event| {
            let _held_while_the_stream_lives = &permit;
            Ok(event.map_or_else(missed, Arc::unwrap_or_clone).seen_by(uid))
        });
        Ok(Box::pin(events.chain(tokio_stream::once(Err(Rejection::Exiting.into())))))
    }

    /// Any user may read them, since they say no more than the status does.
    pub(super) fn notices(
        &self,
        engine: &Handle,
        uid: Uid,
        lease: LeaseId,
    ) -> Result<BoxStream<v1::Notice>, Rejection> {
        let permit = self.of_notices.take(uid, MAX_NOTICE_WATCHES_PER_USER)?;
        let notices = BroadcastStream::new(engine.notices()).filter_map(move |notice| {
            let _held_while_the_stream_lives = &permit;
            let (_, text) = notice.ok().filter(|(id, _)| *id == lease)?;
            Some(Ok(v1::Notice { text: text.to_string() }))
        });
        let end = tokio_stream::once(engine.clone()).then(Handle::closed);
        Ok(Box::pin(notices.merge(end.map(|()| Err(Rejection::Exiting.into())))))
    }
}

fn missed(BroadcastStreamRecvError::Lagged(count): BroadcastStreamRecvError) -> v1::Event {
    v1::Event {
        kind: v1::EventKind::Missed.into(),
        time: Some(SystemTime::now().into()),
        subject: Some(v1::event::Subject::Missed(count)),
    }
}
