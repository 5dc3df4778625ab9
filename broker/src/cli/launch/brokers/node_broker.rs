//! The broker that stands for one node in the allocation.
//!
//! That is the user's private broker, so that other commands share its ledger. If it runs, it is restarted
//! with the same settings, which its leases and waiters outlast. Where it is in another allocation, or a
//! service has the node, the job gets a broker of its own, and the GPUs' locks keep the two apart.

use std::{
    error::Error,
    fs::{self, File},
    os::unix::{fs::symlink, net::UnixStream},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use gpubroker_client::{Client, Location, Origin};
use gpubroker_launcher_shim::block_on;
use gpubroker_proto::v1;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::{directory::Directory, messages::Plan};
use crate::{
    allocation::Membership,
    cli::launch::running,
    daemon::{self, Settings},
    processes, text,
};

const END_WITHIN: Duration = Duration::from_secs(10);
const LINK_WITHIN: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(5);

/// Dropping it leaves the node as it was found.
pub(super) struct NodeBroker {
    location: Location,
    allocation: PathBuf,
    link: PathBuf,
    /// Held while the private broker is this allocation's. `None` for a broker of the job's own.
    claim: Option<File>,
    /// The private broker's settings before, and whether it ran.
    found: (Settings, bool),
}

impl NodeBroker {
    /// `None` if another agent of this allocation is on the node.
    pub fn start(plan: Plan, membership: Membership) -> Result<Option<Self>, Box<dyn Error>> {
        let private = Location::from(plan.private);
        private.prepare()?;
        let turn = File::create(private.socket.with_extension("agents"))?;
        turn.lock()?;
        if plan.socket.is_symlink() {
            return Ok(None);
        }
        let before = daemon::remembered_settings(&private);
        let is_running = UnixStream::connect(&private.socket).is_ok();
        let service = plan.service.and_then(|socket| broker_at(socket, &private));
        let is_users = |dir: Directory| dir.0.exists() && !dir.is_a_keepers();
        let is_taken = is_running
            && (before.allocation.as_ref().is_some_and(|other| is_users(Directory(other.dir.clone())))
                || process_at(&private.socket).is_none());
        let claim = File::create(private.socket.with_extension("claim"))?;
        let claim = (!is_taken && service.is_none() && claim.try_lock().is_ok()).then_some(claim);

        let before = Settings { allocation: None, ..before };
        let mut settings = Settings { allocation: Some(membership.clone()), ..before.clone() };
        let mut location = private;
        if claim.is_none() {
            if let Some(other) = service.or_else(|| broker_at(location.socket.clone(), &location)) {
                settings = bound_by(other, settings);
            }
            let dir = plan.socket.with_extension("d");
            location.socket = dir.join(location.socket.file_name().unwrap_or_default());
            location.origin = Origin::Private(dir);
            settings.state_dir = None;
        }
        // Nothing is ended for a directory that cannot be used.
        location.prepare()?;
        membership.prepare(&location.socket)?;
        symlink(&location.socket, &plan.socket)?;
        let broker = Self {
            location,
            allocation: membership.dir,
            link: plan.socket,
            claim,
            found: (before, is_running),
        };
        broker.end();
        daemon::detach(&broker.location, Some(&settings))?;
        drop(turn);
        block_on(broker.until_linked())??;
        Ok(Some(broker))
    }

    /// Restarts a broker that has crashed. False if it was stopped, which takes the node out of the allocation.
    pub fn keep_running(&self) -> bool {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        let is_ours = self.is_in_the_allocation();
        if is_ours && UnixStream::connect(&self.location.socket).is_err() {
            daemon::detach(&self.location, None).ok();
        }
        is_ours
    }

    fn is_in_the_allocation(&self) -> bool {
        daemon::remembered_settings(&self.location).allocation.is_some_and(|its| its.dir == self.allocation)
    }

    async fn until_linked(&self) -> Result<(), Box<dyn Error>> {
        let (client, deadline) = (Client::at(self.location.clone())?, Instant::now() + LINK_WITHIN);
        while !client.status().await?.orders_launches {
            if Instant::now() > deadline {
                return Err(
                    "its broker cannot reach the others over TCP; check the hosts' names and firewalls"
                        .into(),
                );
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// On SIGTERM it leaves its allocation, and its waiters go on to the next broker.
    fn end(&self) {
        let Some(broker) = process_at(&self.location.socket) else { return };
        Pid::from_raw(broker.pid.cast_signed()).map(|pid| kill_process(pid, Signal::TERM));
        let deadline = Instant::now() + END_WITHIN;
        while processes::running(broker.pid) == Some(broker) && Instant::now() < deadline {
            thread::sleep(PAUSE);
        }
    }
}

impl Drop for NodeBroker {
    fn drop(&mut self) {
        fs::remove_file(&self.link).ok();
        // After a `stop`, whatever runs there is not ours.
        if self.is_in_the_allocation() {
            self.end();
            match &self.found {
                (before, _) if *before == Settings::for_location(&self.location) => {
                    daemon::forget_settings(&self.location);
                }
                (before, true) if self.claim.is_some() => drop(daemon::detach(&self.location, Some(before))),
                _ => {}
            }
        }
        if self.claim.is_none() {
            fs::remove_dir_all(self.link.with_extension("d")).ok();
        }
    }
}

/// `None` too for a service manager's socket.
fn process_at(socket: &Path) -> Option<crate::ids::Process> {
    let peer = rustix::net::sockopt::socket_peercred(UnixStream::connect(socket).ok()?).ok()?;
    let peer = processes::snapshot(peer.pid.as_raw_nonzero().get().unsigned_abs())?;
    (peer.name == "gpubroker").then_some(peer.process)
}

fn broker_at(socket: PathBuf, private: &Location) -> Option<(PathBuf, v1::Status)> {
    let status =
        running::status(&Location { socket: socket.clone(), origin: Origin::Named, ..private.clone() })?;
    Some((socket, status))
}

/// So that another broker's pool, limits and drains hold for us too.
fn bound_by((socket, status): (PathBuf, v1::Status), settings: Settings) -> Settings {
    // The queue would have a job wait for a GPU that is only drained, and not refuse it.
    let is_out = |gpu: &v1::GpuStatus| matches!(gpu.state(), v1::GpuState::Drained | v1::GpuState::NotInPool);
    let pool = status.gpus.iter().filter(|gpu| !is_out(gpu));
    Settings {
        pool: Some(text::ranges(pool.filter_map(|gpu| Some(gpu.gpu.as_ref()?.index)))),
        max_time: status.max_time.and_then(|most| most.try_into().ok()).or(settings.max_time),
        max_gpus_per_user: status.max_gpus_per_user.or(settings.max_gpus_per_user),
        drains_from: Some(socket),
        ..settings
    }
}
