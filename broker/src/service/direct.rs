//! `Acquire` without HTTP/2, for the shim. `direct.proto` has the format.

use std::io;

use gpubroker_proto::{
    Detail,
    direct::{PREFACE, frame},
    v1::{self, direct_reply::Reply},
};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_stream::StreamExt;
use tonic::Status;

use super::{acquire, error::Rejection, peer::Peer, settings::Settings};
use crate::{
    engine::Handle,
    environment::{Invalid, within_limit},
};

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub(super) async fn serve(
    engine: &Handle,
    settings: &Settings,
    peer: &Peer,
    mut connection: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let started = match read_request(&mut connection).await? {
        Ok(request) => acquire::start(engine, settings, peer, request).await,
        Err(rejection) => Err(rejection),
    };
    let mut updates = match started {
        Ok(updates) => updates,
        Err(rejection) => return connection.write_all(&encode(Err(rejection.into()))).await,
    };
    loop {
        tokio::select! {
            biased;
            update = updates.next() => match update {
                Some(update) => connection.write_all(&encode(update)).await?,
                None => return Ok(()),
            },
            // The client sends nothing more, so this is its end.
            _ = connection.read_u8() => return Ok(()),
        }
    }
}

async fn read_request(
    connection: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<v1::AcquireRequest, Rejection>> {
    let malformed = || {
        Rejection::from(Invalid::BadField {
            field: "the request",
            rule: "is neither gRPC nor this gpubroker's own; use one version",
        })
    };
    let mut preface = [0; PREFACE.len()];
    connection.read_exact(&mut preface).await?;
    if preface != PREFACE {
        return Ok(Err(malformed()));
    }
    let length = connection.read_u32().await?;
    if let Err(rejection) =
        within_limit("the size in bytes of the request", length as usize, MAX_MESSAGE_BYTES)
    {
        return Ok(Err(rejection.into()));
    }
    let mut bytes = Vec::with_capacity(length.min(4096) as usize);
    if connection.take(length.into()).read_to_end(&mut bytes).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(v1::AcquireRequest::decode(bytes.as_slice()).map_err(|_| malformed()))
}

fn encode(update: Result<v1::AcquireUpdate, Status>) -> Vec<u8> {
    let error = |status: Status| {
        Reply::Error(v1::DirectError {
            code: status.code().into(),
            message: status.message().to_owned(),
            repeated: Detail::Repeated.is_in(&status),
            unknown_size: Detail::UnknownSize.is_in(&status),
        })
    };
    frame(&v1::DirectReply { reply: Some(update.map_or_else(error, Reply::Update)) })
}
