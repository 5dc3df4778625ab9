//! Which queue a job waits in: a named allocation's, that of the job's nodes, or this node's.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use gpubroker_client::{Allocation, Client, Location, NO_ANSWER, Origin, Reservation, describe_caller};
use gpubroker_launcher_shim::{say, time_until};
use gpubroker_proto::v1;
use tokio::task::JoinSet;
use tonic::Code;

use super::{
    brokers,
    error::LaunchError,
    hostfile,
    launcher::{Launcher, VISIBILITY},
    running,
    site::{Batch, short_name},
};
use crate::cli::CliError;

#[derive(clap::Args)]
#[group(id = "target")]
#[command(next_help_heading = "Which nodes")]
pub(super) struct Args {
    /// Use the brokers that were started with `serve --allocation DIR`
    #[arg(long, env = "GPUBROKER_ALLOCATION", value_name = "DIR")]
    allocation: Option<PathBuf>,
    /// Start brokers on these hosts [default: the Slurm or PBS job's; outside a job, only this node]
    #[arg(long, env = "GPUBROKER_HOSTFILE", value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Keep those brokers' credentials under this directory, which all the hosts see [default: ~/.gpubroker]
    #[arg(long, env = "GPUBROKER_SHARED_DIR", value_name = "DIR")]
    shared_dir: Option<PathBuf>,
}

pub(super) struct Target {
    pub batch: Batch,
    /// `None` for this node alone.
    allocation: Option<PathBuf>,
    /// Where a rank finds its node's broker.
    location: Location,
    /// Whether that is a private broker of the allocation. It is then the one to ask, as its clients restart it.
    is_member: bool,
    /// The launcher's name for each node, where that is known.
    names: BTreeMap<String, String>,
    /// Whether the user has just been told which nodes have no broker.
    has_named_left_out: bool,
}

impl Target {
    /// Starts the nodes' brokers if need be, and waits for them for at most `timeout`.
    pub fn find(
        args: &Args,
        location: Location,
        launcher: &Launcher,
        timeout: Option<Duration>,
    ) -> Result<Self, CliError> {
        let mut batch = Batch::find();
        let hosts = match (&args.allocation, &args.hostfile, &batch) {
            (None, Some(file), _) | (None, None, Batch::Pbs { nodefile: file, .. }) => hostfile::read(file)?,
            _ => Vec::new(),
        };
        let is_only_here = args.hostfile.is_none()
            && match &batch {
                Batch::None => true,
                // A service can serve a job of one node, though it joins no allocation.
                _ if matches!(location.origin, Origin::Private(_)) => false,
                Batch::Slurm(job) => job.nodes == Some(1) && env::var_os("SLURMD_NODENAME").is_some(),
                Batch::Pbs { .. } => hosts.len() == 1,
            };
        if (args.allocation.is_some() || !is_only_here) && runs_in_a_lease(&location) {
            return Err(LaunchError::InsideLease.into());
        }
        if args.allocation.is_some() || is_only_here {
            if let Batch::Slurm(job) = &mut batch {
                job.count_gpus();
            }
            let allocation = args.allocation.as_ref().map(|dir| path::absolute(dir).unwrap_or(dir.clone()));
            let is_member = allocation.as_ref().is_some_and(|dir| has_private_broker_in(dir, &location));
            return Ok(Self {
                batch,
                allocation,
                location,
                is_member,
                names: BTreeMap::new(),
                has_named_left_out: false,
            });
        }
        let started =
            brokers::start_once(batch, hosts, &location, launcher, args.shared_dir.clone(), timeout)?;
        Ok(Self {
            batch: started.batch,
            allocation: Some(started.dir),
            location: Location { socket: started.socket, origin: Origin::Named, ..location },
            is_member: false,
            names: started.names,
            has_named_left_out: !started.notices.is_empty(),
        })
    }

    pub async fn reserve(&self, request: v1::ReserveRequest) -> Result<Reservation, CliError> {
        let mut caller = describe_caller(&self.location);
        if self.allocation.is_some() && self.batch.id().is_some() {
            caller.environment.retain(|name, _| !VISIBILITY.contains(&name.as_str()));
        }
        let job = v1::ReserveRequest { caller: Some(caller), ..request }.into();
        let mut has_spoken = [false; 2];
        let announce = |waiting: &v1::Waiting| {
            let topic = usize::from(waiting.reason == NO_ANSWER);
            if waiting.announce && !std::mem::replace(&mut has_spoken[topic], true) {
                let estimate =
                    waiting.expected_start.map(|at| format!("; estimated start {}", time_until(at)));
                let id = if waiting.id.is_empty() { String::new() } else { format!(" (id {})", waiting.id) };
                say(format_args!("waiting: {}{}{id}", waiting.reason, estimate.unwrap_or_default()));
            }
        };
        let outcome = match &self.allocation {
            Some(dir) if !self.is_member => Allocation::open(dir)?.reserve_reporting(job, announce).await,
            _ => Client::at(self.location.clone())?.reserve_reporting(job, announce).await,
        };
        let never_fits = outcome.as_ref().is_err_and(|error| error.code() == Some(Code::FailedPrecondition));
        if let Some(dir) = self.allocation.as_ref().filter(|_| never_fits && !self.has_named_left_out) {
            brokers::left_out(dir).iter().for_each(say);
        }
        Ok(outcome?)
    }

    /// Has each host's broker end the job's ranks there.
    pub async fn cancel(&self, job: &Reservation) {
        let clients = || -> Result<Vec<Client>, CliError> {
            let Some(dir) = &self.allocation else { return Ok(vec![Client::at(self.location.clone())?]) };
            let allocation = Allocation::open(dir)?;
            Ok(job.hosts().iter().map(|host| allocation.client(&host.name).impatient()).collect())
        };
        let complain = |error: CliError| {
            say(format_args!(
                "the ranks may still run ({error}); end them with `gpubroker cancel {}`",
                job.id()
            ));
        };
        let mut asked = JoinSet::new();
        for client in clients().map_err(complain).unwrap_or_default() {
            let request = v1::CancelRequest { ids: vec![job.id().to_owned()], ..Default::default() };
            asked.spawn(async move {
                let request = &request;
                client.call(|mut stub| async move { stub.cancel(request.clone()).await }).await
            });
        }
        let mut errors = asked.join_all().await.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| error.code() != Some(Code::NotFound)) {
            complain(error.into());
        }
    }

    /// The options that lead a rank to its node's broker.
    pub fn shim_words(&self) -> Vec<OsString> {
        let word = |(name, value): (&str, &std::ffi::OsStr)| {
            let option = name.trim_start_matches("GPUBROKER_").to_lowercase().replace('_', "-");
            OsString::from_iter([format!("--{option}=").as_ref(), value])
        };
        self.location.environment().map(word).collect()
    }

    /// What the launcher calls a node.
    pub fn name_of(&self, node: &str) -> String {
        let has_short_names = env::var("SLURM_JOB_NODELIST").is_ok_and(|list| !list.contains('.'));
        self.names
            .get(node)
            .map_or(if has_short_names { short_name(node) } else { node }, String::as_str)
            .into()
    }

    /// A directory that the ranks see too.
    pub fn scratch_dir(&self) -> Result<PathBuf, CliError> {
        if let Some(dir) = &self.allocation {
            return Ok(dir.join(gpubroker_client::allocation_files::CREDENTIALS));
        }
        let private = Location::private(None, None);
        private.prepare().map_err(gpubroker_client::Error::from)?;
        Ok(private.socket.with_file_name(""))
    }
}

fn has_private_broker_in(dir: &Path, location: &Location) -> bool {
    let its_dir = || fs::canonicalize(running::status(location)?.allocation).ok();
    matches!(location.origin, Origin::Private(_))
        && its_dir().is_some_and(|its| Some(its) == fs::canonicalize(dir).ok())
}

/// The broker is asked, since a batch job inherits the variables of a lease that it was submitted from.
fn runs_in_a_lease(location: &Location) -> bool {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let Some(id) = variable("GPUBROKER_LEASE_GPUS").and(variable("GPUBROKER_LEASE")) else { return false };
    running::status(location).is_some_and(|status| status.leases.iter().any(|lease| lease.id == id))
}
