//! The process on each node that puts its broker into the allocation, restarts it after a crash, and
//! takes it out again.

use std::{
    env,
    error::Error,
    io::{self, BufRead, BufReader, Write},
    net::{IpAddr, ToSocketAddrs, UdpSocket},
    path::Path,
    process::Stdio,
    thread,
    time::Duration,
};

use super::{
    directory::Directory,
    messages::{self, Plan, Report},
    node_broker::NodeBroker,
    process,
};
use crate::{
    allocation::{Membership, Starter},
    cli::launch::{
        error::LaunchError,
        site::{short_name, this_host},
    },
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A minute. Looks are counted instead of time, which goes on while a job is suspended.
const LOOKS_WITHOUT_LIFE: usize = 120;

/// Failures are reported, with a status of 0: for any other, the launcher would end every agent.
pub(super) fn run(dir: &Path, stay: bool) -> Result<(), LaunchError> {
    if !stay {
        return hand_over(dir).map_err(LaunchError::io("start an agent for", dir));
    }
    process::catch_signals();
    let dir = Directory(dir.to_owned());
    let plan = dir.read_plan();
    let listed = plan.as_ref().ok().and_then(|plan| own_name(&plan.hosts).cloned());
    let host = listed.or_else(|| env::var("SLURMD_NODENAME").ok()).unwrap_or_else(this_host);
    messages::send(&mut io::stdout(), &Report::Arrived { host: host.clone(), agents: agents() }).ok();
    let (outcome, broker) = match join(&dir, plan, &host) {
        Ok(broker) => (Ok(host), broker),
        Err(error) => (Err(error.to_string()), None),
    };
    messages::send(&mut io::stdout(), &Report::Done { node: this_host(), outcome }).ok();

    let Some(broker) = broker else { return Ok(()) };
    let (mut last_sign, mut looks) = (Vec::new(), 0);
    while let Some(sign) = dir.sign_of_life() {
        (looks, last_sign) = (if sign == last_sign { looks + 1 } else { 0 }, sign);
        if looks > LOOKS_WITHOUT_LIFE || process::is_told_to_end() || !broker.keep_running() {
            break;
        }
        thread::sleep(LOOK_EVERY);
    }
    drop(broker);
    dir.withdraw(&this_host());
    Ok(())
}

/// How many of us `srun` has started.
fn agents() -> Option<usize> {
    env::var("SLURM_STEP_NUM_TASKS").ok()?.parse().ok()
}

/// The launcher then ends, and leaves no daemon that holds a slot or ends all agents when one is lost.
fn hand_over(dir: &Path) -> io::Result<()> {
    let mut command = process::detached("agent")?;
    let stdout = command.arg(dir).arg("--stay").current_dir("/").stdout(Stdio::piped()).spawn()?.stdout;
    let mut reports = stdout.into_iter().flat_map(|stdout| BufReader::new(stdout).lines().take(2));
    reports.try_for_each(|report| writeln!(io::stdout(), "{}", report?))
}

/// `name` is the launcher's for this node. Returns no broker if another agent is here.
fn join(dir: &Directory, plan: io::Result<Plan>, name: &str) -> Result<Option<NodeBroker>, Box<dyn Error>> {
    let plan = plan.map_err(|error| {
        format!("cannot read {}: {error}; give --shared-dir a directory that all hosts see", dir.0.display())
    })?;
    // Whoever lists addresses may have no names that resolve.
    let listen = name.parse::<IpAddr>().ok().filter(|address| !address.is_loopback());
    let membership = Membership {
        dir: dir.0.clone(),
        listen,
        nodes: agents().or(Some(plan.hosts.len())).and_then(|count| count.try_into().ok()),
        job: None,
        starter: Starter::this_process(&plan.private.clone().into()),
    };
    NodeBroker::start(plan, membership)
}

/// The host that has our name, or else one of our addresses.
fn own_name(hosts: &[String]) -> Option<&String> {
    let (ours, bare) = (this_host(), |host: &str| host.rsplit('@').next().unwrap_or(host).to_lowercase());
    let has_our_address = |host: &&String| {
        (bare(host), 0)
            .to_socket_addrs()
            .into_iter()
            .flatten()
            .any(|address| UdpSocket::bind(address).is_ok())
    };
    let by_name = hosts.iter().find(|host| short_name(&bare(host)).eq_ignore_ascii_case(short_name(&ours)));
    // Every node has the addresses of `localhost`.
    let (loopback, others): (Vec<_>, Vec<_>) =
        hosts.iter().partition(|host| host.starts_with("localhost") || host.starts_with("127."));
    by_name.or_else(|| others.into_iter().chain(loopback).find(has_our_address))
}
