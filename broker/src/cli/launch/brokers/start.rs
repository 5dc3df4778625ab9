//! Having the site's launcher start an agent on each node, and hearing from them all.
//!
//! One host that a launcher cannot reach makes it fail or hang for the others too. So the hosts that are
//! missing are tried again in smaller groups, each with a launcher of its own.

use std::{
    collections::BTreeMap,
    env,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use super::{
    agents::Agents,
    directory::Directory,
    messages::{self, Answer, Order, Plan, Report, Started},
    process,
};
use crate::{cli::launch::site::Batch, text};

/// Longer than a broker may spend on a cold driver.
const START_WITHIN: Duration = Duration::from_secs(120);
/// A launcher that has reached no further host for this long, and a little more for each, is taken to hang.
const STALLED_AFTER: Duration = Duration::from_secs(10);
const FOR_EACH_HOST: Duration = Duration::from_millis(100);
const MOST_LAUNCHERS: usize = 16;
const SHOWN_LINES: usize = 20;
const NAMED: usize = 3;

/// What each node's agent has said: the launcher's name for it, or why it has no broker.
type Outcomes = BTreeMap<String, Result<String, String>>;

/// The hosts of one launcher.
#[derive(Default)]
struct Group {
    /// Empty for all of a Slurm job's nodes.
    hosts: Vec<String>,
    expected: Option<usize>,
    arrived: Vec<String>,
    done: usize,
    has_ended: bool,
    said: Vec<String>,
}

/// A node that is not reached, or whose broker does not start, is left out.
pub(super) fn brokers(order: Order, dir: &Directory, id: &str, agents: &mut Agents) -> Answer {
    let Order { launcher, mut batch, hosts, private, service, .. } = order;
    if let Batch::Slurm(job) = &mut batch {
        job.count_gpus();
    }
    let socket = private.socket.with_file_name(format!("launch-{id}"));
    let plan = Plan { hosts, private, service, socket };
    let program =
        dir.write_plan(&plan).and_then(|()| env::current_exe()).map_err(|error| error.to_string())?;
    let mut words = vec![program.into(), process::HELPER.into(), "agent".into(), dir.0.clone().into()];
    agents.stay = launcher.ends_descendants();
    words.extend(agents.stay.then(|| "--stay".into()));

    let (mut groups, mut outcomes, mut is_first) = (vec![Group::of(&plan.hosts)], Outcomes::new(), true);
    loop {
        let (sender, lines) = mpsc::channel();
        for (index, group) in groups.iter().enumerate() {
            let (line, sender) =
                (launcher.line_for_brokers(&group.hosts, words.clone(), &batch), sender.clone());
            agents.start(line, move |said| _ = sender.send((index, said)))?;
        }
        let may_be_split = is_first && plan.hosts.len() > 1;
        listen(&lines, &mut groups, &mut outcomes, may_be_split, dir);
        let missing = Vec::from_iter(groups.iter().flat_map(Group::missing).cloned());
        // A launcher that reaches nobody is broken, and is not run for each of a thousand hosts.
        let has_hope = is_first || missing.len() < groups.iter().map(|group| group.hosts.len()).sum();
        if !has_hope || groups.iter().all(|group| group.missing().count() <= 1) || process::is_told_to_end() {
            break;
        }
        groups = missing.chunks(missing.len().div_ceil(MOST_LAUNCHERS)).map(Group::of).collect();
        is_first = false;
    }

    let (mut names, mut problems) = (BTreeMap::new(), Vec::new());
    for (node, outcome) in outcomes {
        match outcome {
            Ok(name) => drop(names.insert(node, name)),
            Err(problem) => problems.push(format!("{}: {problem}", text::plain(&node))),
        }
    }
    let problems = Some(text::abridge(problems.into_iter(), NAMED)).filter(|problems| !problems.is_empty());
    let problems = Vec::from_iter(problems.into_iter().chain(trouble(&groups)));
    if names.is_empty() {
        return Err(problems.join("; "));
    }
    names.retain(|node, name| node != name);
    let notices =
        Vec::from_iter(problems.iter().map(|problem| format!("some nodes are left out: {problem}")));
    dir.note_left_out(&notices).ok();
    let started = Started { dir: dir.0.clone(), socket: plan.socket, batch, names, notices: Vec::new() };
    // Brokers that a step has started end with it, so other nodes' jobs must not count on them.
    if matches!(started.batch, Batch::Slurm(_)) && env::var_os("SLURM_STEP_ID").is_none() {
        dir.write_started(&started).ok();
    }
    Ok(Started { notices, ..started })
}

/// Until each group is done, or has ended or stalled.
fn listen(
    lines: &Receiver<(usize, Option<String>)>,
    groups: &mut [Group],
    outcomes: &mut Outcomes,
    may_be_split: bool,
    dir: &Directory,
) {
    let (start, mut last_arrival) = (Instant::now(), Instant::now());
    while start.elapsed() < START_WITHIN && !process::is_told_to_end() {
        // With nothing else to try and no node to use, a slow launcher is all that there is.
        let may_go_on = may_be_split || outcomes.values().any(Result::is_ok);
        let has_stalled = |group: &Group| {
            let hosts = group.expected.unwrap_or(0) as u32;
            may_go_on
                && group.done >= group.arrived.len()
                && last_arrival.elapsed() > STALLED_AFTER + FOR_EACH_HOST * hosts
        };
        if groups.iter().all(|group| group.is_done() || group.has_ended || has_stalled(group)) {
            return;
        }
        let Ok((index, line)) = lines.recv_timeout(Duration::from_millis(500)) else {
            dir.show_life().ok();
            continue;
        };
        let group = &mut groups[index];
        match line.as_deref().map(|line| messages::parse(line).ok_or(line)) {
            Some(Ok(Report::Arrived { host, agents })) => {
                group.arrived.push(host);
                (group.expected, last_arrival) = (group.expected.or(agents), Instant::now());
            }
            Some(Ok(Report::Done { node, outcome })) => {
                group.done += 1;
                outcomes.insert(node, outcome);
            }
            Some(Err(line)) => {
                group.said.extend(line.contains(char::is_alphanumeric).then(|| text::plain(line)))
            }
            None => {
                group.has_ended = true;
                // A launcher that fails for one host cuts off the agents that were still starting.
                if group.done < group.arrived.len() && !group.hosts.is_empty() {
                    group.arrived.retain(|host| outcomes.values().any(|done| done.as_ref() == Ok(host)));
                }
            }
        }
    }
}

/// `None` if every agent has reported.
fn trouble(groups: &[Group]) -> Option<String> {
    let first = groups.iter().find(|group| !group.is_done())?;
    let missing = text::abridge(groups.iter().flat_map(Group::missing).map(|host| text::plain(host)), NAMED);
    let cause = if first.has_ended { "ended" } else { "took too long" };
    let whom = match missing.is_empty() {
        true => format!("after hearing from {}", text::count(first.done, "node")),
        false => format!("without reaching {missing}"),
    };
    let said: String = first.said.iter().take(SHOWN_LINES).map(|line| format!("\n  {line}")).collect();
    Some(format!("the launcher {cause} {whom}; check that it can run a command on each{said}"))
}

impl Group {
    fn of(hosts: &[String]) -> Self {
        Self {
            hosts: hosts.to_vec(),
            expected: Some(hosts.len()).filter(|&count| count > 0),
            ..Self::default()
        }
    }

    fn is_done(&self) -> bool {
        self.expected.is_some_and(|expected| self.done >= expected)
    }

    /// Agents are counted first, since one cannot tell that its node has an alias.
    fn missing(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().filter(|host| self.arrived.len() < self.hosts.len() && !self.arrived.contains(host))
    }
}
