//! One blocking request, for a process that is about to exec. It needs no runtime, and skips HTTP/2,
//! whose set-up costs a new process more than the grant does.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::Instant,
};

use gpubroker_proto::{
    Detail,
    direct::{PREFACE, frame},
    v1::{self, acquire_update::Update, direct_reply::Reply},
};
use prost::Message;
use tonic::Status;

use crate::{
    Error, Location, Request,
    connect::{Backoff, connect},
    patience::Patience,
};

/// Waits for a seat that this process holds, and rides out the broker's restarts. After an error the
/// process must exit, since a grant may have crossed it. It can raise `SIGPIPE`.
pub fn acquire_blocking(
    location: &Location,
    request: Request,
    mut on_wait: impl FnMut(&v1::Waiting),
) -> Result<v1::Grant, Error> {
    // First, so that the broker wakes while the request is made, and its driver has made the device files.
    let mut stream = connect(location)?;
    let request = request.into_message(Some(location));
    let (patience, bytes) =
        (Patience::for_request(Some(location), &request), [PREFACE, &frame(&request)].concat());
    let mut backoff = Backoff::default();
    loop {
        let outcome = exchange(&stream, &bytes, patience, |waiting| {
            backoff = Backoff::default();
            on_wait(waiting);
        });
        let outcome = outcome.unwrap_or_else(|error| Err(Error::Interrupted(error.to_string())));
        match outcome {
            Err(Error::Interrupted(_)) if backoff.wait_blocking() => stream = connect(location)?,
            outcome => return outcome,
        }
    }
}

fn exchange(
    mut stream: &UnixStream,
    request: &[u8],
    patience: Patience<'_>,
    mut on_wait: impl FnMut(&v1::Waiting),
) -> io::Result<Result<v1::Grant, Error>> {
    // A broker that refuses to read all of it has still said why.
    stream.write_all(request).ok();
    let mut replies = BufReader::with_capacity(2048, stream);
    loop {
        if let Err(silent) = await_reply(&mut replies, patience, &mut on_wait)? {
            return Ok(Err(silent));
        }
        let mut length = [0; 4];
        replies.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length).min(1 << 24) as usize];
        replies.read_exact(&mut bytes)?;
        match v1::DirectReply::decode(bytes.as_slice())?.reply {
            Some(Reply::Update(v1::AcquireUpdate { update: Some(Update::Grant(grant)) })) => {
                return Ok(Ok(grant));
            }
            Some(Reply::Update(v1::AcquireUpdate { update: Some(Update::Waiting(waiting)) })) => {
                on_wait(&waiting)
            }
            Some(Reply::Error(error)) => {
                let mut status = Status::new(error.code.into(), error.message);
                Detail::Repeated.set_if(error.repeated, &mut status);
                Detail::UnknownSize.set_if(error.unknown_size, &mut status);
                return Ok(Err(status.into()));
            }
            _ => {}
        }
    }
}

fn await_reply(
    replies: &mut BufReader<&UnixStream>,
    patience: Patience<'_>,
    on_wait: impl FnMut(&v1::Waiting),
) -> io::Result<Result<(), Error>> {
    let (heard, mut on_wait) = (Instant::now(), Some(on_wait));
    loop {
        match patience.left_reporting(heard, &mut on_wait) {
            Ok(left) => replies.get_ref().set_read_timeout(Some(left))?,
            Err(silent) => return Ok(Err(silent)),
        }
        match replies.fill_buf() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            outcome => return outcome.map(|_| Ok(())),
        }
    }
}
