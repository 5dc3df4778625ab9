//! The options that the shim shares with `gpubroker run`, `acquire` and `plan`.

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, Command, Parser, ValueEnum, builder::BoolishValueParser};
use gpubroker_client::Location;
use gpubroker_proto::v1::{self, options::Amount};

pub use crate::values::{TimeLimit, duration, positive, priority, time_limit};
use crate::{Failure, launch, values};

pub const EXIT_CODES: &str = "The exit status is CMD's own. If CMD did not run, it is 124 if the wait ran out, 125 if \
                              the request was refused or cancelled or the broker failed, 126 if CMD cannot be \
                              run, and 127 if CMD was not found.";

#[derive(Args)]
pub struct CommandArgs {
    /// The command and its arguments. Options end at its first word, or at `--`
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub words: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "Placement")]
pub struct PlacementArgs {
    // These three read their variables by hand, so that a flag overrides the others' variables too.
    /// GPUs for each rank: a whole number, 0, a fraction such as 0.25 or 1/3, or all [default: 1] [env:
    /// GPUBROKER_GPUS]
    ///
    /// The smallest fraction is 0.001. Without this option, ranks that outnumber the GPUs share all that they
    /// may use, in blocks of neighbouring ranks.
    #[arg(short, long, value_name = "N", value_parser = values::gpus, allow_negative_numbers = true)]
    gpus: Option<Amount>,
    /// Take a share of a GPU that is large enough for this much memory, such as 10G [env: GPUBROKER_GPU_MEMORY]
    ///
    /// With a whole number of --gpus, take whole GPUs that each have at least this much instead, as `gpubroker
    /// topo` shows it. Units are binary: 10G, 10GB and 10GiB are the same.
    #[arg(long, value_name = "SIZE", value_parser = values::gpu_memory)]
    gpu_memory: Option<Amount>,
    /// Put K ranks on each GPU: ranks 0 to K-1 share the first, and so on [env: GPUBROKER_RANKS_PER_GPU]
    #[arg(long, value_name = "K", value_parser = values::ranks_per_gpu)]
    ranks_per_gpu: Option<Amount>,
    /// Choose only among these GPUs: indices such as 0-3, UUIDs, bus ids, a vendor, or a model such as A100
    #[arg(long, env = "GPUBROKER_FROM", value_name = "LIST", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    from: Option<String>,
    /// Which GPUs a rank sees [default: own, but launch under torchrun and DeepSpeed]
    ///
    /// Where ranks see each other's GPUs, those are freed only when the whole launch has ended.
    #[arg(long, env = "GPUBROKER_VISIBILITY", value_name = "MODE", ignore_case = true)]
    visibility: Option<Visibility>,
    /// Name GPUs by UUID in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES, for a container that numbers them
    /// anew
    #[arg(long, env = "GPUBROKER_UUIDS", value_parser = BoolishValueParser::new())]
    uuids: bool,
    /// How to bind a rank to CPUs [default: cores under mpirun, unless you chose a binding; keep under srun and
    /// Flux; otherwise none]
    #[arg(long, env = "GPUBROKER_BIND", value_name = "MODE", ignore_case = true)]
    bind: Option<Bind>,
    /// Bind each rank to this many whole cores. Implies `--bind cores` [default: its part of the cores near its
    /// GPUs]
    #[arg(long, env = "GPUBROKER_CORES", value_name = "N", value_parser = values::positive)]
    cores: Option<u32>,
    /// Set OMP_NUM_THREADS to the rank's number of cores, not counting their hardware threads
    #[arg(long, env = "GPUBROKER_THREADS", value_parser = BoolishValueParser::new())]
    threads: bool,
    /// Which libraries are told to use the nearest NIC [default: mpi under an MPI launcher, if the NICs reach
    /// each other; otherwise report]
    #[arg(long, env = "GPUBROKER_NIC", value_name = "MODE", ignore_case = true)]
    nic: Option<Nic>,
    /// Take only GPUs that are near enough to a NIC for GPU-direct RDMA
    #[arg(long, env = "GPUBROKER_REQUIRE_GDR", value_parser = BoolishValueParser::new())]
    require_gdr: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The job")]
pub struct SeatArgs {
    /// Give up waiting for GPUs after this long, such as 90s or 5m. With 0, do not wait [default: no limit]
    ///
    /// A bare number counts seconds.
    #[arg(long, env = "GPUBROKER_TIMEOUT", value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// End the job this long after it starts, such as 90m, 2:00:00 or 1-00:00:00 [default: no limit]
    ///
    /// It gets SIGTERM, and SIGKILL 30 seconds later. A job with a short limit can start sooner, in a gap.
    #[arg(long, env = "GPUBROKER_TIME", value_name = "DURATION", value_parser = values::time_limit)]
    time: Option<TimeLimit>,
    /// Order your own waiting jobs. Higher goes first [default: 0]
    #[arg(long, env = "GPUBROKER_PRIORITY", value_name = "N", value_parser = values::priority, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// A name for the job in `status`, `history` and `report` [default: its command]
    ///
    /// The queue predicts a job's run time from your earlier jobs with the same name.
    #[arg(long, env = "GPUBROKER_NAME", value_name = "TEXT")]
    name: Option<String>,
    /// Print the GPUs, NICs and cores that were granted, and why, to stderr
    #[arg(short, long, env = "GPUBROKER_VERBOSE", value_parser = BoolishValueParser::new())]
    pub verbose: bool,
    #[command(flatten)]
    placement: PlacementArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Launches that cannot be detected")]
pub struct LaunchArgs {
    /// How many ranks run the shim on this node
    ///
    /// Give it if the launcher is not recognised, or if only some of the ranks run the shim.
    #[arg(long, env = "GPUBROKER_RANKS", value_name = "N", value_parser = values::positive)]
    ranks: Option<u32>,
    /// The variable that holds a rank's number on its node, for a launcher that is not recognised
    #[arg(long, env = "GPUBROKER_LOCAL_RANK_VAR", value_name = "NAME")]
    local_rank_var: Option<String>,
    /// How many ranks the launch has on all its nodes, if the launcher does not say
    #[arg(long, env = "GPUBROKER_WORLD_SIZE", value_name = "N", value_parser = values::positive)]
    world_size: Option<u32>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Which broker")]
pub struct BrokerArgs {
    /// The broker's socket [default: the system service's, or else your private broker's]
    #[arg(long, env = "GPUBROKER_SOCKET", value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
    /// Use a pretend node: p4d, frontier, perlmutter, an hwloc or NCCL XML file, or a file from `doctor
    /// --capture`
    #[arg(long, env = "GPUBROKER_SIMULATE", value_name = "NAME|FILE", global = true)]
    simulate: Option<String>,
    /// Look for sys/, proc/ and dev/ under this directory, for tests. NVML is still loaded
    #[arg(long, env = "GPUBROKER_SYSFS_ROOT", value_name = "DIR", global = true)]
    sysfs_root: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Visibility {
    /// Only its own GPUs
    Own,
    /// All the launch's GPUs on the node, with its own first
    OwnFirst,
    /// All the launch's GPUs on the node, in rank order
    Launch,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bind {
    /// Bind it to whole cores near its GPUs
    Cores,
    /// Keep the launcher's binding, and choose the GPUs nearest to it
    Keep,
    /// Leave the binding alone. GPUBROKER_LEASE_CPUS is then only advice
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Nic {
    /// UCX and Open MPI
    Mpi,
    /// Those, and libfabric, whose variables NCCL's plugin reads too
    Fabric,
    /// None. The NIC is only named in GPUBROKER_LEASE_NICS
    Report,
}

/// Parses this process's arguments. The error is the exit code, after help or a complaint.
pub fn parse<T: Parser>(arguments: impl IntoIterator<Item = OsString>) -> Result<T, u8> {
    parse_from(arguments).map_err(|error| {
        error.print().ok();
        if error.use_stderr() { Failure::EXIT_CODE } else { 0 }
    })
}

pub fn parse_from<T: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<T, clap::Error> {
    /// Scripts clear a variable by making it empty.
    fn ignore_empty_variables(command: Command) -> Command {
        let is_empty =
            |arg: &clap::Arg| arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
        let command = command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg });
        command.mut_subcommands(ignore_empty_variables)
    }
    let mut command = T::command().args_override_self(true);
    if env::vars_os()
        .any(|(name, value)| value.is_empty() && name.as_encoded_bytes().starts_with(b"GPUBROKER_"))
    {
        // Until it is built, a subcommand has no options to change.
        command.build();
        command = ignore_empty_variables(command);
    }
    T::from_arg_matches_mut(&mut command.try_get_matches_from(words)?)
}

impl PlacementArgs {
    pub fn options(&self) -> Result<v1::Options, Failure> {
        let (amount, min_gpu_memory_bytes) = self.amount()?;
        Ok(v1::Options {
            amount,
            min_gpu_memory_bytes,
            from: self.from.clone().unwrap_or_default(),
            visibility: match self.visibility {
                None => v1::Visibility::Unspecified,
                Some(Visibility::Own) => v1::Visibility::Own,
                Some(Visibility::OwnFirst) => v1::Visibility::OwnFirst,
                Some(Visibility::Launch) => v1::Visibility::Launch,
            }
            .into(),
            bind: match self.bind {
                None => v1::Bind::Unspecified,
                Some(Bind::Cores) => v1::Bind::Cores,
                Some(Bind::Keep) => v1::Bind::Keep,
                Some(Bind::None) => v1::Bind::None,
            }
            .into(),
            cores: self.cores.unwrap_or(0),
            threads: self.threads,
            nic: match self.nic {
                None => v1::NicMode::Unspecified,
                Some(Nic::Mpi) => v1::NicMode::Mpi,
                Some(Nic::Fabric) => v1::NicMode::Fabric,
                Some(Nic::Report) => v1::NicMode::Report,
            }
            .into(),
            require_gdr: self.require_gdr,
            uuids: self.uuids,
            ..Default::default()
        })
    }

    /// With the least memory of each GPU, or 0.
    fn amount(&self) -> Result<(Option<Amount>, u64), Failure> {
        let flags = [
            ("--gpus", self.gpus),
            ("--gpu-memory", self.gpu_memory),
            ("--ranks-per-gpu", self.ranks_per_gpu),
        ];
        let mut given: Vec<_> =
            flags.into_iter().filter_map(|(name, amount)| Some((name, amount?))).collect();
        if given.is_empty() {
            for (name, parse) in [
                ("GPUBROKER_GPUS", values::gpus as fn(&str) -> _),
                ("GPUBROKER_GPU_MEMORY", values::gpu_memory),
                ("GPUBROKER_RANKS_PER_GPU", values::ranks_per_gpu),
            ] {
                given.extend(launch::parsed(name, parse)?.map(|amount| (name, amount)));
            }
        }
        match given[..] {
            [] => Ok((None, 0)),
            [(_, count @ (Amount::Gpus(_) | Amount::AllGpus(_))), (_, Amount::GpuMemoryBytes(bytes))] => {
                Ok((Some(count), bytes))
            }
            [(_, amount)] | [(_, Amount::Gpus(1)), (_, amount)] => Ok((Some(amount), 0)),
            [.., (first, _), (second, _)] => Err(Failure::Conflict(first, second)),
        }
    }
}

impl SeatArgs {
    /// A request that the calling process holds.
    pub fn request(&self) -> Result<v1::AcquireRequest, Failure> {
        let options = v1::Options {
            timeout: self.timeout.and_then(|timeout| timeout.try_into().ok()),
            time_limit: self.time.and_then(|limit| limit.0?.try_into().ok()),
            priority: self.priority.unwrap_or(0),
            name: self.name.clone().unwrap_or_default(),
            ..self.placement.options()?
        };
        Ok(v1::AcquireRequest { options: Some(options), ..Default::default() })
    }
}

impl LaunchArgs {
    pub fn describe(&self) -> Result<v1::Launch, Failure> {
        let rank_variable =
            self.local_rank_var.as_deref().map(|name| name.trim().trim_start_matches('$')).map(|name| {
                launch::rank_variable(name)?.ok_or_else(|| Failure::NoRankVariable(name.to_owned()))
            });
        let mut claims = launch::claims();
        if self.ranks.is_none() {
            launch::ask_for_local_size(&mut claims);
        }
        Ok(v1::Launch {
            claims,
            ranks: self.ranks.unwrap_or(0),
            rank_variable: rank_variable.transpose()?,
            failure: String::new(),
            world_size: self.world_size.unwrap_or(0),
        })
    }
}

impl BrokerArgs {
    pub fn location(&self) -> Location {
        Location::choose(self.socket.clone(), self.simulate.clone(), self.sysfs_root.clone())
    }
}
