//! `gpubroker serve`.

use std::{
    env,
    io::{self, IsTerminal},
    net::{IpAddr, SocketAddr},
    path::{self, PathBuf},
};

use clap::ValueEnum;
use gpubroker_client::Location;
use gpubroker_launcher_shim::{launch, options};
use gpubroker_proto::v1;
use tracing::level_filters::LevelFilter;

use super::{CliError, queue_mode::Queue};
use crate::{
    allocation::{Membership, Starter},
    daemon::{self, Report, ServeError, Settings},
    engine,
    view::json,
};

const JOB_IDS: [&str; 4] = ["FLUX_ENCLOSING_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Hand out only these GPUs: indices such as 0-3, UUIDs, bus ids, a vendor, or a model [default: all]
    #[arg(long, value_name = "LIST")]
    pool: Option<String>,
    /// Never choose these NICs: names or bus ids
    #[arg(long, value_name = "LIST")]
    exclude_nic: Vec<String>,
    /// Hand out a GPU even while a program of this name uses it without a lease
    ///
    /// It may be repeated. The name `unlisted` stands for all processes that the driver does not list.
    #[arg(long, value_name = "NAME")]
    ignore_process: Vec<String>,
    /// Correct the node's locality from this hwloc or NCCL XML file
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// How the queue is ordered
    #[arg(long, value_name = "MODE", default_value = "backfill", ignore_case = true)]
    queue: Queue,
    /// The longest time limit that a job may have, such as 12h or 2-00:00:00 [default: no limit]
    ///
    /// A job without --time gets this limit, and a longer --time is refused.
    #[arg(long, value_name = "DURATION", value_parser = options::time_limit)]
    max_time: Option<options::TimeLimit>,
    /// The most GPUs that one user may hold at once [default: no limit]
    ///
    /// A job waits while it would take its user past the limit. One that is larger by itself is refused.
    #[arg(long, value_name = "N", value_parser = options::positive)]
    max_gpus_per_user: Option<u32>,
    /// Where to keep the leases, the history and the totals [default: beside the socket]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Join the allocation whose brokers share this directory, which all its nodes must see
    ///
    /// The broker then also listens on TCP, with mutual TLS.
    #[arg(long, value_name = "DIR")]
    allocation: Option<PathBuf>,
    /// With --allocation, the IP address to listen on [default: every IPv4 address, reached by host name]
    #[arg(long, value_name = "ADDRESS", requires = "allocation")]
    listen: Option<IpAddr>,
    /// Warn and then end a job whose GPUs have done no work for this long, if that lets a waiting job start
    /// [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = options::time_limit)]
    idle_limit: Option<options::TimeLimit>,
    /// Serve Prometheus metrics, with no authentication: PORT on loopback, HOST:PORT, or :PORT on every IPv4
    /// address
    #[arg(long, value_name = "ADDRESS", value_parser = super::metrics::address)]
    metrics: Option<SocketAddr>,
    /// Run in the background, and return once the broker is ready
    #[arg(short, long)]
    detach: bool,
    /// How much to log: off, error, warn, info, debug or trace [default: info, but warn in the background]
    #[arg(long, env = "GPUBROKER_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,
    /// How to write the log
    #[arg(long, env = "GPUBROKER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// What a client runs when there is no private broker.
    #[arg(long, hide = true)]
    on_demand: bool,
    /// What a broker runs to keep its locks after its end.
    #[arg(long, hide = true)]
    keep_locks: bool,
    /// This is the detached process. It started on demand unless it has `settings`.
    #[arg(long, hide = true)]
    background: bool,
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Settings>(json))]
    settings: Option<Settings>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Stderr, for events that each come in one write.
struct JsonLog;

impl io::Write for JsonLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(json::inert(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn run(args: Args, location: &Location) -> Result<(), CliError> {
    if args.keep_locks {
        let failed = |source| ServeError::Io { action: "take locks from", path: "/dev/stdin".into(), source };
        return Ok(engine::keep_locks().map_err(failed)?);
    }
    if args.on_demand {
        return Ok(daemon::detach(location, None)?);
    }
    let absolute = |path: PathBuf| path::absolute(&path).unwrap_or(path);
    let mut settings = Settings {
        state_dir: args.state_dir.map(absolute),
        pool: args.pool,
        metrics: args.metrics,
        idle_limit: args.idle_limit.and_then(|limit| limit.0),
        excluded_nics: args.exclude_nic,
        ignored_processes: args
            .ignore_process
            .iter()
            .map(|name| name.trim().rsplit('/').next().unwrap_or_default().to_owned())
            .collect(),
        strict_queue: args.queue == Queue::Strict,
        max_time: args.max_time.and_then(|limit| limit.0),
        max_gpus_per_user: args.max_gpus_per_user,
        allocation: args.allocation.map(|dir| Membership {
            dir: absolute(dir),
            listen: args.listen,
            nodes: launch::claims().iter().find_map(node_count),
            job: job_id(),
            starter: Starter::this_process(location),
        }),
        ..Settings::for_location(location)
    };
    settings.source.topology = args.topology.map(absolute);
    if args.detach {
        return Ok(daemon::detach(location, Some(&settings))?);
    }

    let level = args.log.unwrap_or(if args.background { LevelFilter::WARN } else { LevelFilter::INFO });
    let colour = io::stderr().is_terminal() && super::table::colour_is_wanted();
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(colour)
        .with_writer(io::stderr);
    // A full disk must not turn a log line into a panic.
    let log = log.log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_writer(|| JsonLog).init(),
    }
    let mut report = Report { is_awaited: args.background };
    let settings = if args.background { args.settings } else { Some(settings) };
    Ok(daemon::serve(location, settings, &mut report).inspect_err(|error| report.send(&error.to_string()))?)
}

/// A job's `-n` makes srun ignore `--ntasks-per-node`, so its tasks may outnumber its nodes.
fn node_count(claim: &v1::LauncherClaim) -> Option<u32> {
    let slurms = || env::var("SLURM_STEP_NUM_NODES").ok()?.parse().ok();
    slurms()
        .filter(|_| claim.launcher() == v1::Launcher::Slurm)
        .or(Some(claim.world_size))
        .filter(|&count| count > 0)
}

/// A job that Slurm requeues keeps its id, but may get other nodes.
fn job_id() -> Option<String> {
    let id = JOB_IDS.iter().find_map(|name| env::var(name).ok())?;
    Some(env::var("SLURM_RESTART_COUNT").map_or(id.clone(), |restarts| format!("{id} (restart {restarts})")))
}
