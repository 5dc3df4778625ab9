//! `gpubroker doctor`: whether jobs will work on this machine, and what to do if not.
//!
//! Whatever may hang has a time limit, and a check that fails stops none of the others.

mod broker;
mod cgroups;
mod device_files;
mod driver;
mod kernel;
mod launchers;
mod leases;
mod nics;
mod other_brokers;
mod report;
mod runtime;
mod time_limit;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use gpubroker_client::{Location, describe_caller};

use self::{
    report::{Finding, Report},
    runtime::Runtime,
    time_limit::Pending,
};
use super::{CliError, print, table::Screen};
use crate::{
    discovery::{self, Source},
    inventory::Inventory,
};

pub(super) const EXIT_CODES: &str =
    "The exit status is 0 if there is no problem, 1 if there is one, and 125 if doctor itself failed.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also save the node's hardware, without its identifiers, as a file that --simulate takes
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// How long the driver, the broker, a runtime or a launcher may take to answer
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = time_limit::parse)]
    timeout: Duration,

    /// This is the child process that runs in a lease.
    #[arg(long, hide = true)]
    ask: Option<Runtime>,
}

pub(super) fn run(args: &Args, location: &Location) -> Result<(), CliError> {
    if let Some(runtime) = args.ask {
        runtime.answer_and_exit();
    }
    let limit = args.timeout;
    let discovery = discover(location, limit);
    let broker = broker::ask(location, limit);
    let launchers = launchers::check(limit);
    let inventory = discovery.wait().unwrap_or_else(|| Err(driver::hangs(limit)));
    let broker = broker.wait().unwrap_or_else(|| Err(broker::is_silent(limit)));

    let mut report = Report::default();
    let (root, caller) =
        (location.sysfs_root.as_deref().unwrap_or(Path::new("/")), describe_caller(location));
    let is_real = location.simulate.is_none() && !broker.as_ref().is_ok_and(broker::View::is_simulated);
    let real_node = inventory.as_ref().ok().filter(|_| is_real);
    report.add("kernel", kernel::check());
    report.add(
        "broker",
        broker.as_ref().map_or_else(|problem| vec![problem.clone()], |view| view.check(location)),
    );
    report.add("brokers", is_real.then(|| other_brokers::check(root, location)).into_iter().flatten());
    report.add("driver", inventory.as_ref().map_or_else(|problem| vec![problem.clone()], driver::check_node));
    if let Ok(view) = &broker {
        report.add("driver", driver::check_calls(&view.status));
    }
    if let Some(node) = real_node {
        report.add("devices", device_files::check(root, node));
        report.add("nics", nics::check(node, &caller, broker.as_ref().ok().map(|view| &view.topology)));
        report.add("cgroups", cgroups::check(node, &caller));
    }
    report.add("launchers", launchers);
    match &broker {
        Ok(view) if is_real => report.add("runtime", leases::check(location, &view.status, limit)),
        // Without a real lease, the runtime would look at GPUs that are somebody else's.
        Ok(_) => report.add("runtime", [Finding::note("not asked, since the node is simulated")]),
        Err(_) => report.add("runtime", [Finding::note("not asked, since that takes a lease")]),
    }

    // Neither of the two is lost to the other's failure.
    let saved = args.capture.as_deref().map_or(Ok(()), |path| save(inventory.as_ref().ok(), path));
    let printed = print(&if args.json { report.to_json() } else { report.render(Screen::of_stdout()) });
    saved.and(printed)?;
    if report.problems() > 0 { Err(CliError::ProblemsFound) } else { Ok(()) }
}

fn save(inventory: Option<&Inventory>, path: &Path) -> Result<(), CliError> {
    let text = discovery::capture(inventory.ok_or(CliError::NothingToCapture)?);
    fs::write(path, text).map_err(|source| CliError::File { path: path.to_owned(), source })
}

/// Here and not in the broker, so that it also works when the broker does not.
fn discover(location: &Location, limit: Duration) -> Pending<Result<Inventory, Finding>> {
    let source = Source {
        simulate: location.simulate.clone(),
        sysfs_root: location.sysfs_root.clone(),
        topology: None,
    };
    Pending::start(limit, move || {
        discovery::discover(&source).map(|found| found.inventory).map_err(Finding::from_error)
    })
}
