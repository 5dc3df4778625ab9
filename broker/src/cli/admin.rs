//! `gpubroker drain`, `resume` and `stop`.

use std::{os::unix::net::UnixStream, time::Duration};

use gpubroker_client::{Location, Origin};
use gpubroker_launcher_shim::block_on;
use gpubroker_proto::v1;
use tokio::sync::Semaphore;

use super::{CliError, all_nodes, call, print};
use crate::{daemon, processes, text};

const EXIT_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct DrainArgs {
    /// The GPUs: indices such as 0-3, UUIDs, bus ids, a vendor, a model, or all
    #[arg(value_name = "LIST", required = true)]
    gpus: Vec<String>,
    /// A reason for `status` to show, and for jobs that wait for these GPUs
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct ResumeArgs {
    /// The GPUs: indices such as 0-3, UUIDs, bus ids, a vendor, a model, or all
    #[arg(value_name = "LIST", required = true)]
    gpus: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct StopArgs {
    /// Fail, and leave the broker running, if any job runs or waits
    #[arg(long, conflicts_with = "all_nodes")]
    if_idle: bool,
    #[command(flatten)]
    pub nodes: all_nodes::Args,
}

pub(super) fn drain(args: DrainArgs, location: Location) -> Result<(), CliError> {
    let request = v1::DrainRequest { gpus: args.gpus.join(" "), reason: args.reason.unwrap_or_default() };
    let response = call(location, request, async |mut stub, request| stub.drain(request).await)?;
    print(&format!("drained GPU {}\n", text::ranges(response.gpus)))
}

pub(super) fn resume(args: &ResumeArgs, location: Location) -> Result<(), CliError> {
    let request = v1::ResumeRequest { gpus: args.gpus.join(" ") };
    let response = call(location, request, async |mut stub, request| stub.resume(request).await)?;
    print(&format!("resumed GPU {}\n", text::ranges(response.gpus)))
}

pub(super) fn stop(args: &StopArgs, location: Location) -> Result<(), CliError> {
    let connection = UnixStream::connect(&location.socket).or_else(|_| {
        location.prepare().ok();
        daemon::revive(&location);
        UnixStream::connect(&location.socket)
    });
    if connection.as_ref().is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied) {
        daemon::forget_settings(&location);
        return print(&format!("no broker is running at {}\n", location.socket.display()));
    }
    let peer = connection.ok().and_then(|stream| rustix::net::sockopt::socket_peercred(stream).ok());
    // Under socket activation, the listening socket names the service manager.
    let broker = peer
        .and_then(|peer| processes::snapshot(peer.pid.as_raw_nonzero().get().unsigned_abs()))
        .filter(|peer| peer.name == "gpubroker");

    // A client starts no broker at a named socket.
    let location = Location { origin: Origin::Named, ..location };
    let request = v1::StopRequest { if_idle: args.if_idle };
    let response = call(location, request, async |mut stub, request| stub.stop(request).await)?;
    if let Some(broker) = broker {
        let exit = async {
            tokio::time::timeout(EXIT_WITHIN, processes::ended(broker.process, &Semaphore::new(1))).await
        };
        block_on(exit)?.map_err(|_| CliError::DidNotExit(broker.process.pid))?;
    }
    print(&match response.leases {
        0 => "stopped\n".to_owned(),
        leases => {
            format!("stopped; the next broker takes over {}\n", text::count(leases as usize, "running lease"))
        }
    })
}
