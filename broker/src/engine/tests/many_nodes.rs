//! Many ledgers and one sequencer, with delayed messages. A launch runs only once all its parts are
//! granted, as at an MPI barrier, so a wrong order shows as a deadlock.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use gpubroker_proto::v1::options::Amount;

use super::{
    bench::{Bench, UID},
    invariants::{check, check_is_empty},
};
use crate::{
    ids::*,
    inventory::GpuIndex,
    ledger::*,
    sequencer::{Decision, News, NodeId, PartId, Sequencer},
};

enum Happening {
    Arrives(usize, CallId, Box<Request>),
    /// Each link's messages carry its connection's id, and die with it.
    ToSequencer(usize, NodeId, PartId, News),
    ToNode(usize, NodeId, PartId, Decision),
    Ends(usize),
    Searched(usize, Mark),
    Wakes(usize),
    LinkBreaks(usize),
    SequencerNotices(NodeId),
    LinkReturns(usize),
    /// The node's broker does nothing for this long. Node 0's is the sequencer.
    Freezes(usize, Duration),
    SilenceIsNoticed(usize),
    NodeRestarts(usize),
    SequencerRestarts,
    Reads(usize, GpuIndex),
}

#[derive(Default)]
struct Launch {
    /// Each rank's node, call and process.
    ranks: Vec<(usize, CallId, Process)>,
    granted: usize,
    /// Up to three seconds, unless it is set.
    runs_for: Option<Duration>,
    has_ended: bool,
}

struct Cluster {
    nodes: Vec<Bench>,
    links: Vec<Option<NodeId>>,
    /// When each link's last message arrives, so that none overtakes another.
    link_busy_until: Vec<Moment>,
    frozen_until: Vec<Moment>,
    sequencer: Sequencer,
    agenda: BTreeMap<(Moment, u64), Happening>,
    wake_ups: BTreeSet<(Moment, usize)>,
    launches: Vec<Launch>,
    launch_of: BTreeMap<(usize, CallId), usize>,
    /// Their clients send them again after a restart.
    unanswered: BTreeMap<(usize, CallId), Box<Request>>,
    /// The launches, in the order in which they began to run.
    started: Vec<usize>,
    now: Moment,
    random: Rng,
    longest_delay: Duration,
    serial: u64,
    refusals: Vec<Refusal>,
    last_grant: Moment,
    messages: usize,
    sequencer_time: Duration,
}

impl Cluster {
    fn new(nodes: usize, seed: u64, longest_delay: Duration) -> Self {
        let nodes: Vec<Bench> = (0..nodes).map(|_| Bench::plain(4)).collect();
        let now = nodes[0].now;
        let mut cluster = Self {
            links: vec![None; nodes.len()],
            link_busy_until: vec![now; nodes.len()],
            frozen_until: vec![now; nodes.len()],
            nodes,
            sequencer: Sequencer::default(),
            agenda: BTreeMap::new(),
            wake_ups: BTreeSet::new(),
            launches: Vec::new(),
            launch_of: BTreeMap::new(),
            unanswered: BTreeMap::new(),
            started: Vec::new(),
            now,
            random: Rng::with_seed(seed),
            longest_delay,
            serial: 0,
            refusals: Vec::new(),
            last_grant: now,
            messages: 0,
            sequencer_time: Duration::ZERO,
        };
        (0..cluster.nodes.len()).for_each(|node| cluster.happen(Happening::LinkReturns(node)));
        cluster
    }

    fn plan(&mut self, at: Moment, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), happening);
    }

    fn after_up_to(&mut self, longest: Duration) -> Moment {
        self.now + longest.mul_f64(self.random.f64())
    }

    fn send(&mut self, node: usize, message: Happening) {
        self.link_busy_until[node] = self.after_up_to(self.longest_delay).max(self.link_busy_until[node]);
        self.messages += 1;
        self.plan(self.link_busy_until[node], message);
    }

    /// One rank on each node, which takes `gpus` there. They arrive within `skew` of `start`.
    fn launch(&mut self, nodes: &[usize], gpus: u32, start: Moment, skew: Duration) {
        let (index, mut launch) = (self.launches.len(), Launch::default());
        for &node in nodes {
            let first = self.nodes[node].request(UID, Some(Amount::Gpus(gpus)));
            let span = Span {
                launch: Some(index.to_string()),
                local_size: 1,
                world_size: nodes.len() as u32,
                started: None,
            };
            let request =
                self.nodes[node].launch(&first, 1, Some(span).filter(|_| nodes.len() > 1)).remove(0);
            let call = CallId(self.nodes[node].unique());
            launch.ranks.push((node, call, request.caller.process.unwrap()));
            self.launch_of.insert((node, call), index);
            let at = start + skew.mul_f64(self.random.f64());
            self.plan(at, Happening::Arrives(node, call, Box::new(request)));
        }
        self.launches.push(launch);
    }

    fn run_until(&mut self, limit: Moment) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 < limit) {
            self.now = next.key().0;
            let happening = next.remove();
            self.happen(happening);
        }
    }

    fn run(&mut self) {
        self.run_until(self.now + Duration::from_secs(3 * 3600));
        assert!(self.agenda.is_empty(), "launches hang");
        assert!(self.launches.iter().all(|launch| launch.has_ended) && self.sequencer.is_empty());
        self.nodes.iter().for_each(|node| check_is_empty(&node.ledger));
    }

    fn happen(&mut self, happening: Happening) {
        let now = self.now;
        match happening {
            Happening::Arrives(node, ..)
            | Happening::ToNode(node, ..)
            | Happening::Searched(node, _)
            | Happening::Wakes(node)
                if now < self.frozen_until[node] =>
            {
                self.plan(self.frozen_until[node], happening)
            }
            Happening::ToSequencer(..) if now < self.frozen_until[0] => {
                self.plan(self.frozen_until[0], happening)
            }
            Happening::Freezes(node, time) => {
                self.frozen_until[node] = now + time;
                self.plan(now + Duration::from_secs(10), Happening::SilenceIsNoticed(node));
            }
            Happening::SilenceIsNoticed(frozen) => {
                for node in (0..self.nodes.len()).filter(|&node| frozen == 0 || node == frozen) {
                    let Some(link) = self.links[node].take() else { continue };
                    self.nodes[node].inputs.extend([Input::SequencerSilent]);
                    self.plan(now, Happening::Wakes(node));
                    self.on_sequencer(|sequencer| sequencer.node_silent(link));
                    self.plan(self.frozen_until[frozen], Happening::LinkReturns(node));
                }
            }
            Happening::Arrives(node, call, request)
                if !self.launches[self.launch_of[&(node, call)]].has_ended =>
            {
                self.unanswered.insert((node, call), request.clone());
                self.on_node(node, [Input::Call(call, Command::Acquire(request))]);
            }
            Happening::ToSequencer(node, link, part, news) if self.links[node] == Some(link) => {
                self.on_sequencer(|sequencer| sequencer.hear(now, link, part, news));
            }
            Happening::ToNode(node, link, part, decision) if self.links[node] == Some(link) => {
                self.on_node(node, [Input::Decided(part, decision)]);
            }
            Happening::Ends(launch) => {
                self.launches[launch].has_ended = true;
                for (node, call, process) in std::mem::take(&mut self.launches[launch].ranks) {
                    self.on_node(node, [Input::CallEnded(call), Input::ProcessEnded(process)]);
                }
            }
            Happening::Searched(node, mark) => self.on_node(node, [Input::Searched(mark, Vec::new())]),
            Happening::Wakes(node) => {
                self.wake_ups.remove(&(now, node));
                self.on_node(node, []);
            }
            Happening::LinkBreaks(node) => {
                let Some(link) = self.links[node].take() else { return };
                self.on_node(node, [Input::SequencerLink(false)]);
                for happening in [Happening::SequencerNotices(link), Happening::LinkReturns(node)] {
                    let at = self.after_up_to(Duration::from_secs(20));
                    self.plan(at, happening);
                }
            }
            Happening::NodeRestarts(node) => {
                self.happen(Happening::LinkBreaks(node));
                self.nodes[node].restart();
                self.on_node(node, []);
                for ((_, call), request) in
                    self.unanswered.clone().into_iter().filter(|((on, _), _)| *on == node)
                {
                    let at = self.after_up_to(Duration::from_secs(1));
                    self.plan(at, Happening::Arrives(node, call, request));
                }
            }
            Happening::SequencerRestarts => {
                (0..self.nodes.len()).for_each(|node| self.happen(Happening::LinkBreaks(node)));
                self.sequencer = Sequencer::default();
            }
            Happening::Reads(node, gpu) => {
                self.on_node(node, [Input::Read(Sensor::Gpu(gpu), Reading::Usage(self.usage(node, gpu)))]);
            }
            Happening::SequencerNotices(link) => self.on_sequencer(|sequencer| sequencer.node_lost(link)),
            Happening::LinkReturns(node) => {
                self.serial += 1;
                let link = NodeId(self.serial << 16 | node as u64);
                self.links[node] = Some(link);
                self.on_sequencer(|sequencer| sequencer.join(link, node.to_string(), node == 0));
                self.on_node(node, [Input::SequencerLink(true)]);
            }
            _ => {}
        }
    }

    /// A rank makes its context at once, and computes only when all have met.
    fn usage(&self, node: usize, gpu: GpuIndex) -> Usage {
        let seats = self.nodes[node].ledger.leases().all().flat_map(|lease| &lease.seats);
        let mut usage = Usage { utilization_percent: Some(0), ..Usage::default() };
        for seat in seats.filter(|seat| seat.gpus().any(|held| held == gpu)) {
            let is_here = |&(on, _, process): &(usize, CallId, Process)| {
                on == node && seat.processes().contains(&process)
            };
            let Some(launch) = self.launches.iter().find(|launch| launch.ranks.iter().any(is_here)) else {
                continue;
            };
            let process = seat.processes()[0];
            let (pid, identity, marks) = (process.pid, Some((process, UID)), vec![seat.mark]);
            usage.occupants.push(Occupant { pid, identity, marks, computes: true, ..Occupant::default() });
            usage.utilization_percent = Some(if launch.granted == launch.ranks.len() { 90 } else { 0 });
        }
        usage
    }

    fn on_sequencer(&mut self, step: impl FnOnce(&mut Sequencer) -> crate::sequencer::Outbox) {
        let start = Instant::now();
        let outbox = step(&mut self.sequencer);
        self.sequencer_time += start.elapsed();
        for (link, part, decision) in outbox {
            let node = link.0 as u16 as usize;
            self.send(node, Happening::ToNode(node, link, part, decision));
        }
    }

    fn on_node(&mut self, node: usize, inputs: impl IntoIterator<Item = Input>) {
        let (now, bench) = (self.now, &mut self.nodes[node]);
        bench.now = now;
        bench.inputs.extend(inputs);
        let effects = bench.step();
        check(&bench.ledger);
        if let Some(at) = bench.ledger.next_deadline().filter(|&at| self.wake_ups.insert((at, node))) {
            self.plan(at, Happening::Wakes(node));
        }
        for effect in effects {
            match effect {
                Effect::TellSequencer(part, news) => {
                    let Some(link) = self.links[node] else { continue };
                    self.send(node, Happening::ToSequencer(node, link, part, news));
                }
                Effect::Search(search) => self.plan(now, Happening::Searched(node, search.mark)),
                Effect::Read(Sensor::Gpu(gpu)) => self.plan(now, Happening::Reads(node, gpu)),
                Effect::Reply(call, Reply::Granted { .. }) => {
                    self.unanswered.remove(&(node, call));
                    let index = self.launch_of[&(node, call)];
                    self.launches[index].granted += 1;
                    self.last_grant = now;
                    if self.launches[index].granted == self.launches[index].ranks.len() {
                        let at = self.after_up_to(Duration::from_secs(3));
                        self.started.push(index);
                        self.plan(
                            self.launches[index].runs_for.map_or(at, |time| now + time),
                            Happening::Ends(index),
                        );
                    }
                }
                // The launcher ends a launch that has lost a rank.
                Effect::Reply(call, Reply::Refused(refusal)) => {
                    self.unanswered.remove(&(node, call));
                    self.refusals.push(refusal);
                    self.plan(
                        now + Duration::from_millis(100),
                        Happening::Ends(self.launch_of[&(node, call)]),
                    );
                }
                _ => {}
            }
        }
    }

    /// Three launches that each take both nodes for longer than the bounded wait, ten seconds apart.
    fn with_long_launches(seed: u64) -> Self {
        let mut cluster = Self::new(2, seed, Duration::from_millis(300));
        for index in 0..3 {
            cluster.launch(&[0, 1], 3, cluster.now + Duration::from_secs(10 * index), Duration::from_secs(1));
        }
        cluster.launches.iter_mut().for_each(|launch| launch.runs_for = Some(Duration::from_secs(75)));
        cluster
    }

    fn without_a_sequencer(mut self) -> Self {
        self.links.fill(None);
        self.nodes.iter_mut().for_each(|node| node.inputs.push(Input::SequencerLink(false)));
        self
    }

    fn with_drivers(mut self) -> Self {
        self.nodes.iter_mut().for_each(Bench::add_drivers);
        self
    }

    /// 60 launches over a minute, on one to four of the nodes each.
    fn with_random_launches(seed: u64) -> Self {
        let mut cluster = Self::new(6, seed, Duration::from_millis(300));
        for _ in 0..60 {
            let (count, gpus) = (cluster.random.usize(1..=4), cluster.random.u32(0..=4));
            let nodes = cluster.random.choose_multiple(0..6, count);
            let start = cluster.after_up_to(Duration::from_secs(60));
            cluster.launch(&nodes, gpus, start, Duration::from_secs(5));
        }
        cluster
    }
}

#[test]
fn with_a_sequencer_every_launch_finishes() {
    for seed in 0..8 {
        let mut cluster = Cluster::with_random_launches(seed);
        cluster.run();
        assert_eq!(cluster.refusals, []);
    }
}

#[test]
fn without_one_the_same_launches_deadlock_until_the_bounded_wait_ends() {
    let clusters = [Cluster::with_random_launches(0), Cluster::with_random_launches(0).with_drivers()];
    for mut cluster in clusters.map(Cluster::without_a_sequencer) {
        cluster.run();
        assert!(cluster.refusals.iter().any(|refusal| matches!(refusal, Refusal::PossibleDeadlock { .. })));
    }
}

#[test]
fn without_one_a_launch_waits_while_the_driver_shows_the_one_ahead_at_work() {
    let mut cluster = Cluster::with_long_launches(0).with_drivers().without_a_sequencer();
    cluster.run();
    assert_eq!((cluster.started, cluster.refusals), (vec![0, 1, 2], vec![]));

    let mut unseen = Cluster::with_long_launches(0).without_a_sequencer();
    unseen.run();
    assert!(matches!(unseen.refusals[0], Refusal::PossibleDeadlock { .. }));
}

#[test]
fn queued_launches_keep_their_order_through_any_restart() {
    for seed in 0..24 {
        let mut cluster = Cluster::with_long_launches(seed);
        for restart in [Happening::SequencerRestarts, Happening::NodeRestarts(0), Happening::NodeRestarts(1)]
        {
            let at = cluster.after_up_to(Duration::from_secs(150)) + Duration::from_secs(25);
            cluster.plan(at, restart);
        }
        cluster.run();
        assert_eq!((cluster.started, cluster.refusals), (vec![0, 1, 2], vec![]), "seed {seed}");
    }
}

#[test]
fn launches_that_came_while_the_sequencer_was_away_are_ordered_when_it_is_back() {
    let mut cluster = Cluster::with_long_launches(0).without_a_sequencer();
    // The first has started by then, so it can have no turn, and is waited for only so long.
    cluster.launches[0].runs_for = Some(Duration::from_secs(50));
    (0..2).for_each(|node| cluster.plan(cluster.now + Duration::from_secs(30), Happening::LinkReturns(node)));
    cluster.run();
    assert_eq!((cluster.started.len(), cluster.refusals), (3, vec![]));
}

#[test]
fn a_launch_neither_starts_nor_keeps_gpus_while_the_broker_of_a_part_is_silent() {
    let seconds = Duration::from_secs;
    for [fits, frozen] in [[0, 1], [1, 0], [1, 2]] {
        let mut cluster = Cluster::new(3, 0, Duration::from_millis(300));
        let start = cluster.now;
        cluster.launch(&[frozen], 4, start, Duration::ZERO);
        cluster.launches[0].runs_for = Some(seconds(400));
        cluster.launch(&[fits, frozen], 4, start + seconds(1), Duration::ZERO);
        cluster.plan(start + seconds(5), Happening::Freezes(frozen, seconds(300)));
        cluster.launch(&[fits], 4, start + seconds(6), Duration::ZERO);
        cluster.run_until(start + seconds(300));
        assert_eq!((&cluster.started[..], cluster.launches[1].granted), (&[0, 2][..], 0));
        cluster.run();
        assert_eq!((cluster.started, cluster.refusals), (vec![0, 2, 1], vec![]));
    }
}

#[test]
fn a_silent_sequencer_delays_no_launch_on_other_nodes() {
    let mut cluster = Cluster::new(3, 0, Duration::from_millis(300));
    let (start, seconds) = (cluster.now, Duration::from_secs);
    cluster.launch(&[2], 4, start, Duration::ZERO);
    cluster.launches[0].runs_for = Some(seconds(30));
    cluster.launch(&[1, 2], 4, start + seconds(1), Duration::ZERO);
    cluster.plan(start + seconds(5), Happening::Freezes(0, seconds(300)));
    cluster.run_until(start + seconds(60));
    assert_eq!(cluster.started, [0, 1]);
}

#[test]
fn restarts_never_make_a_launch_hang() {
    for seed in 0..16 {
        let mut cluster = Cluster::with_random_launches(seed);
        for _ in 0..4 {
            let (at, node) = (cluster.after_up_to(Duration::from_secs(80)), cluster.random.usize(..8));
            cluster.plan(
                at,
                if node < 6 { Happening::NodeRestarts(node) } else { Happening::SequencerRestarts },
            );
        }
        cluster.run();
    }
}

#[test]
fn broken_links_never_make_a_launch_hang() {
    for seed in 0..8 {
        let mut cluster = Cluster::with_random_launches(seed);
        for _ in 0..4 {
            let (at, node) = (cluster.after_up_to(Duration::from_secs(80)), cluster.random.usize(..6));
            cluster.plan(at, Happening::LinkBreaks(node));
        }
        cluster.run();
    }
}

#[test]
#[ignore = "a measurement"]
fn cost_of_ordering_one_launch() {
    for nodes in [1000, 10_000] {
        let mut cluster = Cluster::new(nodes, 0, Duration::from_millis(1));
        let start = cluster.now;
        cluster.launch(&Vec::from_iter(0..nodes), 4, start, Duration::ZERO);
        cluster.run();
        assert_eq!(cluster.messages, 4 * nodes);
        let (deciding, until_granted) = (cluster.sequencer_time, cluster.last_grant.since(start));
        println!(
            "{nodes} nodes: {} messages, {deciding:.1?} deciding, granted after {until_granted:.1?}",
            cluster.messages
        );
    }
}
