//! Starting a job's brokers once, however many `launch` commands race, and ending them with the job.
//!
//! The first `launch` starts a keeper on its own node, and every `launch` asks that for the allocation.
//! The keeper has the site's launcher start an agent on each node, which looks after that node's broker.

mod agent;
mod agents;
mod directory;
mod keeper;
mod messages;
mod node_broker;
mod process;
mod start;

use std::{
    env,
    fs::{self, File},
    io::{self, BufReader},
    os::{
        fd::OwnedFd,
        unix::{
            net::{UnixListener, UnixStream},
            process::parent_id,
        },
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use gpubroker_client::{Location, stable_hash};
use gpubroker_launcher_shim::say;
pub(super) use messages::Started;
use messages::{Answer, Order};

use super::{error::LaunchError, launcher::Launcher, running, site::Batch};
use crate::{cli::CliError, ids::Uid, processes};

/// A keeper that is just ending answers nobody.
const TRIES: usize = 4;
/// `--timeout 0` is about GPUs that are in use, and must not fail every first job.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Helper {
    /// Its input is the socket to listen on.
    Keeper,
    Agent {
        dir: PathBuf,
        /// Look after the broker in this process, instead of leaving that to a detached one.
        #[arg(long)]
        stay: bool,
    },
}

impl Helper {
    pub fn run(self) -> Result<(), CliError> {
        match self {
            Self::Keeper => Ok(keeper::run()?),
            Self::Agent { dir, stay } => Ok(agent::run(&dir, stay)?),
        }
    }
}

/// The brokers last for as long as this process does, and the script that ran it.
pub(super) fn start_once(
    batch: Batch,
    hosts: Vec<String>,
    location: &Location,
    launcher: &Launcher,
    shared_dir: Option<PathBuf>,
    timeout: Option<Duration>,
) -> Result<Started, CliError> {
    let private = Location::private(location.simulate.clone(), location.sysfs_root.clone());
    private.prepare().map_err(gpubroker_client::Error::from)?;
    let mut sorted = hosts.clone();
    sorted.sort();
    let key = stable_hash(sorted.join(" ").as_bytes());
    let socket = private.socket.with_file_name(format!("{}{key:016x}", keepers_prefix(&batch, location)));

    if !socket.exists()
        && let Some(started) = started_elsewhere(&batch, &hosts, &private)
    {
        return Ok(started);
    }

    let order = Order {
        users: job_script(&batch).into_iter().chain(script(&batch)).chain([std::process::id()]).collect(),
        launcher: launcher.for_brokers(&batch),
        service: (location.socket != private.socket).then(|| location.socket.clone()),
        private: private.into(),
        batch,
        hosts,
        shared_dir,
    };
    let (start, timeout) = (Instant::now(), timeout.map(|timeout| timeout.max(SHORTEST_TIMEOUT)));
    let time_left = || match timeout {
        Some(waited) if start.elapsed() >= waited => Err(CliError::NotReady {
            waited,
            obstacle:
                "the nodes' brokers have not started; raise --timeout, or check that the launcher can run a \
                       command on each host"
                    .to_owned(),
        }),
        // The kernel may round a timeout down.
        timeout => Ok(timeout.map(|all| all.saturating_sub(start.elapsed()) + Duration::from_millis(50))),
    };
    for _ in 0..TRIES {
        let left = time_left()?;
        let mut stream = connect(&socket).map_err(LaunchError::io("start a keeper at", &socket))?;
        stream.set_read_timeout(left).map_err(LaunchError::io("wait for the keeper at", &socket))?;
        let answer =
            messages::send(&mut stream, &order).ok().and_then(|()| messages::receive(BufReader::new(stream)));
        if let Some(answer) = answer {
            let answer: Answer = answer;
            let started = answer.map_err(LaunchError::NoBrokers)?;
            started.notices.iter().for_each(say);
            return Ok(started);
        }
    }
    Err(LaunchError::NoBrokers(
        "their keeper keeps dying; check your limits on processes and memory".to_owned(),
    )
    .into())
}

/// The directory of the brokers that `launch` has started from this node for this job, if it has only one set.
pub(in crate::cli) fn started_from_here(location: &Location) -> Option<PathBuf> {
    let private = Location::private(location.simulate.clone(), location.sysfs_root.clone());
    let prefix = keepers_prefix(&Batch::find(), location);
    let files = fs::read_dir(private.socket.parent()?).ok()?.flatten();
    let keepers = files.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix));
    let mut dirs = keepers.filter_map(|file| fs::read_link(file.path()).ok()).filter(|dir| dir.exists());
    dirs.next().filter(|_| dirs.next().is_none() && private.prepare().is_ok())
}

/// Which nodes got no broker when `launch` started that allocation, and why.
pub(in crate::cli) fn left_out(dir: &Path) -> Vec<String> {
    directory::Directory(dir.to_owned()).left_out()
}

/// A keeper's socket is named by this and its hosts. Beside it is a link to its directory.
fn keepers_prefix(batch: &Batch, location: &Location) -> String {
    format!("keeper-{:08x}-", stable_hash(format!("{:?} {location:?}", batch.id()).as_bytes()) >> 32)
}

/// Our parent, past any subshells and wrappers such as `timeout`, unless we are an orphan. Outside a batch job an
/// interactive shell does not count either.
fn script(batch: &Batch) -> Option<u32> {
    let uid = Uid(rustix::process::getuid().as_raw());
    let own = Vec::from_iter(env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    // A command line ends with a NUL, and so with an empty word.
    let wraps_us =
        |pid| processes::command_line(pid, uid).split_last().is_some_and(|(_, words)| words.ends_with(&own));
    let mut ancestors = processes::lineage(parent_id());
    let script = ancestors.find(|it| !it.is_bare_fork && !wraps_us(it.process.pid))?.process.pid;
    // SAFETY: it takes any pid. rustix's would panic on the 0 that a session outside our pid namespace has.
    let is_in_our_session = unsafe { libc::getsid(script.cast_signed()) == libc::getsid(0) };
    (is_in_our_session && (batch.id().is_some() || !processes::is_interactive_shell(script, uid)))
        .then_some(script)
}

/// Our outermost ancestor that the batch system started for the job. What runs us may be gone long before it.
fn job_script(batch: &Batch) -> Option<u32> {
    let (uid, (variable, id)) = (Uid(rustix::process::getuid().as_raw()), batch.variable().zip(batch.id())?);
    let is_in_the_job = |&pid: &u32| processes::initial_variable(pid, uid, variable).as_deref() == Some(id);
    processes::lineage(parent_id()).map(|it| it.process.pid).take_while(is_in_the_job).last()
}

/// The brokers that the job's script has started from another node.
fn started_elsewhere(batch: &Batch, hosts: &[String], private: &Location) -> Option<Started> {
    let id = batch.id()?;
    let dir = directory::Directory(running::status(private)?.allocation.into());
    let is_ours = |started: &Started| started.batch.id() == Some(id);
    dir.read_started().filter(is_ours).filter(|_| dir.read_plan().is_ok_and(|plan| plan.hosts == hosts))
}

fn connect(socket: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(socket).or_else(|_| {
        let turn = File::create(socket.with_extension("lock"))?;
        turn.lock()?;
        UnixStream::connect(socket).or_else(|_| {
            fs::remove_file(socket).ok();
            let listener = OwnedFd::from(UnixListener::bind(socket)?);
            // First in line, so that the keeper has an order.
            let stream = UnixStream::connect(socket)?;
            process::detached("keeper")?.stdin(listener).stdout(Stdio::null()).spawn()?;
            Ok(stream)
        })
    })
}
