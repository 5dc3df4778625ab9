//! Asking a broker for its status, without starting one.

use std::os::unix::net::UnixStream;

use gpubroker_client::{Client, Location};
use gpubroker_launcher_shim::block_on;
use gpubroker_proto::v1;

/// `None` if no broker answers there.
pub(super) fn status(location: &Location) -> Option<v1::Status> {
    UnixStream::connect(&location.socket).ok()?;
    block_on(async { Client::at(location.clone())?.status().await }).ok()?.ok()
}
