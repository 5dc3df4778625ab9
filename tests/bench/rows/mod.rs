//! The rows of the benchmark. Each prints its table, and returns how it stands against its targets.

mod driver;
mod ensemble;
mod farm;
mod footprint;
mod hand_over;
mod history;
mod interfaces;
mod launch;
mod queue;
mod ranks;
mod scaling;
mod status;
mod warm;

use std::time::Duration;

use crate::{Result, bench::Bench, process::Server, report::Verdict};

/// The benchmark has a pid namespace of its own, and no real node is as empty as that.
const OTHER_PROCESSES: usize = 200;
/// Between samples that are whole processes.
const PAUSE: Duration = Duration::from_millis(5);

type Measure = fn(&Bench) -> Result<Vec<Verdict>>;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    measure: Measure,
    has_own_crowd: bool,
}

static ALL: [Row; 20] = [
    Row::new("run", "Run `true`", launch::one_process),
    Row::new("hand-over", "From a holder's SIGKILL to the waiter's first instruction", hand_over::measure),
    Row::new("farm", "2,000 tiny tasks on 8 GPUs", farm::measure),
    Row::new("driver", "A grant on the live path, where each NVML call takes 5 ms", driver::measure),
    Row::new("interfaces", "One command's lease, through each interface", interfaces::measure),
    Row::new("mpirun", "A launch of `true` under MPICH", ranks::mpirun),
    Row::new("hooks", "A launch with a hook", ranks::hooks),
    Row::new("warm", "Acquire and release over a warm connection", warm::grpc),
    Row::new("python", "The same from Python, and its import", warm::python),
    Row::new("status", "Looking at a node", status::measure),
    Row::new("report", "Reading the history", history::report),
    Row::new("first-use", "First use, with no broker running", launch::first_use),
    Row::new("memory", "The broker's size over 100,000 leases", footprint::memory),
    Row::new("waiters", "Time per grant, by the length of the queue", scaling::waiters),
    Row::new(
        "unlike",
        "One event, with 10,000 waiters that all differ and 800 shares",
        queue::unlike_waiters,
    ),
    Row::new("placement", "A placement on 1,000 nodes, with 10,000 jobs waiting", queue::placement),
    Row::new("replay", "Replaying a job log", history::replay),
    Row {
        has_own_crowd: true,
        ..Row::new("processes", "From a holder's SIGKILL to the next grant", scaling::processes)
    },
    Row::new("ensemble", "Many MPI jobs at once on four nodes of 8 GPUs", ensemble::measure),
    Row::new("idle", "An idle broker's share of a core", footprint::idle),
];

/// All of them, if none is named.
pub fn named(names: &[String]) -> Result<Vec<&'static Row>> {
    let find = |name: &String| {
        let known = || ALL.iter().map(|row| row.name).collect::<Vec<_>>().join(", ");
        let row = ALL.iter().find(|row| row.name == name);
        row.ok_or_else(|| format!("there is no row {name:?}; choose among {}", known()).into())
    };
    if names.is_empty() { Ok(ALL.iter().collect()) } else { names.iter().map(find).collect() }
}

impl Row {
    const fn new(name: &'static str, title: &'static str, measure: Measure) -> Self {
        Self { name, title, measure, has_own_crowd: false }
    }

    pub fn run(&self, bench: &Bench) -> Result<Vec<Verdict>> {
        let _crowd = (!self.has_own_crowd).then(|| Server::crowd(bench, OTHER_PROCESSES)).transpose()?;
        let outcome = (self.measure)(bench);
        let complaints = bench.take_complaints();
        outcome.map_err(|error| format!("{error}\n\n```\n{complaints}\n```").into())
    }
}
