//! Why a job waits, or can never start, in words.

use super::{
    hosts::{Host, Hosts},
    queue::Waiter,
    shapes::Demand,
    state::State,
};
use crate::{
    ids::Moment,
    ledger::{Standing, WaiterSummary},
    placement::Share,
    policy::Reason,
    text,
};

/// How many hosts a reason names.
const NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NeverFits {
    #[error(
        "{wanted} wanted, but the allocation's {nodes} can give {available}{lost}; start fewer ranks, or let them \
         share with --ranks-per-gpu or a fraction such as --gpus 0.5"
    )]
    TooMany { wanted: String, nodes: String, available: String, lost: String },
    #[error(
        "{wanted} with room for {each} each wanted, but the allocation has {available}{lost}; start fewer ranks, or \
         change --ranks-per-node"
    )]
    TooFewNodes { wanted: String, each: String, available: u64, lost: String },
    #[error("no node of the allocation can serve one of these ranks{lost}; on {host}, {cause}")]
    NoNode { lost: String, host: String, cause: String },
    #[error(
        "a dry run cannot name this job's hosts while {0}; start fewer ranks, or drop --dry-run to wait until they \
         are back"
    )]
    NotInService(String),
}

/// Drained GPUs count, as they do on one node, since they may come back. So do hosts that were lost just now.
pub(super) fn check_fit(state: &State, now: Moment, demand: &Demand) -> Result<(), NeverFits> {
    let (shape, hosts) = (state.shapes.of(demand), &state.hosts);
    let (mut room, mut gpus, mut nodes) = (0, 0, 0);
    for (id, host) in hosts.iter().filter(|(_, host)| !host.is_gone(now)) {
        if let Some(need) = shape.needs.get(id.0).and_then(Option::as_ref) {
            room += u64::from(shape.room(need.most_ranks()));
            gpus += need.gpus.iter().count();
        }
        nodes += 1;
        if host.node.is_none() || room >= demand.room.into() {
            return Ok(());
        }
    }
    let lost = names(hosts, |host| host.is_gone(now)).map(|names| format!(" (no answer from {names})"));
    let (lost, ranks) = (lost.unwrap_or_default(), |count: u64| text::count(count as usize, "rank"));
    Err(match &shape.obstacle {
        Some((host, cause)) if gpus == 0 => {
            NeverFits::NoNode { lost, host: text::plain(&hosts.get(*host).name), cause: cause.to_string() }
        }
        _ if shape.ranks_per_node > 0 => NeverFits::TooFewNodes {
            wanted: text::count(demand.room as usize, "node"),
            each: ranks(shape.ranks_per_node.into()),
            available: room,
            lost,
        },
        _ => NeverFits::TooMany {
            wanted: format!("{} for {}", describe(demand.size), ranks(demand.ranks.into())),
            nodes: text::count(nodes, "node"),
            available: format!("{} for {}", text::count(gpus, "GPU"), ranks(room)),
            lost,
        },
    })
}

/// `free` is how much is free of the GPUs that it may use.
pub(super) fn reason(state: &State, waiter: &Waiter, reason: Option<Reason>, free: Share) -> String {
    let hosts = &state.hosts;
    let obstacle = match (&waiter.attempt, reason) {
        (Some(attempt), Some(_)) => {
            let names = attempt.parts.iter().map(|(host, _)| text::plain(&hosts.get(*host).name));
            format!("and waits its turn among the other work on {}", text::abridge(names, NAMED))
        }
        (_, None) => "and is about to start".to_owned(),
        (_, Some(Reason::KeptFor(other))) => {
            let label =
                state.queue.get(other).map(|other| other.job.label.chars().take(32).collect::<String>());
            let label = text::plain(&label.unwrap_or_default());
            format!(
                "and those that are free are kept for an earlier job in the queue, {label} (waiter {other})"
            )
        }
        (_, Some(Reason::OutOfService)) => format!("and {}", outages(hosts)),
        _ if free >= waiter.demand.size => {
            format!("with {free} free in the allocation in pieces that do not serve")
        }
        _ => format!("with {free} free in the allocation"),
    };
    format!("needs {}, {obstacle}", describe(waiter.demand.size))
}

pub(super) fn outages(hosts: &Hosts) -> String {
    let has_outage = |host: &Host| host.report.as_ref().is_some_and(|it| !it.out_of_service.is_empty());
    let outages = names(hosts, has_outage).map(|names| format!("GPUs are out of service on {names}"));
    let silent =
        names(hosts, |host| host.report.is_none()).map(|names| format!("there is no answer from {names}"));
    Vec::from_iter(outages.into_iter().chain(silent)).join(", and ")
}

pub(super) fn summary(Waiter { job, demand, .. }: &Waiter, standing: Standing) -> WaiterSummary {
    WaiterSummary {
        name: job.name.clone(),
        label: job.label.clone(),
        uid: job.uid,
        priority: job.spec.options.priority,
        time_limit: job.time_limit(),
        ranks: job.ranks,
        wants: describe(demand.size),
        since: job.since,
        parent: None,
        standing,
    }
}

fn describe(size: Share) -> String {
    format!("{size} GPU{}", if size > Share::WHOLE { "s" } else { "" })
}

fn names(hosts: &Hosts, is_named: impl Fn(&Host) -> bool) -> Option<String> {
    let named = hosts.iter().filter(|(_, host)| is_named(host)).map(|(_, host)| text::plain(&host.name));
    Some(text::abridge(named, NAMED)).filter(|names| !names.is_empty())
}
