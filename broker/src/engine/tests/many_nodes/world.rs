//! Many ledgers and one sequencer, with delayed messages. A launch runs only once all its parts are
//! granted, as at an MPI barrier, so a wrong order shows as a deadlock.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use gpubroker_proto::v1::options::Amount;

use crate::{
    engine::tests::{
        bench::{Bench, UID},
        invariants::{check, check_is_empty},
    },
    ids::*,
    inventory::GpuIndex,
    ledger::*,
    sequencer::{Decision, News, NodeId, PartId, Sequencer},
};

pub(super) enum Happening {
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
pub(super) struct Launch {
    /// Each rank's node, call and process.
    ranks: Vec<(usize, CallId, Process)>,
    pub granted: usize,
    /// Up to three seconds, unless it is set.
    pub runs_for: Option<Duration>,
    has_ended: bool,
}

pub(super) struct Cluster {
    nodes: Vec<Bench>,
    links: Vec<Option<NodeId>>,
    /// When each link's last message arrives, so that none overtakes another.
    link_busy_until: Vec<Moment>,
    frozen_until: Vec<Moment>,
    sequencer: Sequencer,
    agenda: BTreeMap<(Moment, u64), Happening>,
    wake_ups: BTreeSet<(Moment, usize)>,
    pub launches: Vec<Launch>,
    launch_of: BTreeMap<(usize, CallId), usize>,
    /// Their clients send them again after a restart.
    unanswered: BTreeMap<(usize, CallId), Box<Request>>,
    /// The launches, in the order in which they began to run.
    pub started: Vec<usize>,
    pub now: Moment,
    pub random: Rng,
    longest_delay: Duration,
    serial: u64,
    pub refusals: Vec<Refusal>,
    pub last_grant: Moment,
    pub messages: usize,
    pub sequencer_time: Duration,
}

impl Cluster {
    pub fn new(nodes: usize, seed: u64, longest_delay: Duration) -> Self {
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

    pub fn plan(&mut self, at: Moment, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), happening);
    }

    pub fn after_up_to(&mut self, longest: Duration) -> Moment {
        self.now + longest.mul_f64(self.random.f64())
    }

    fn send(&mut self, node: usize, message: Happening) {
        self.link_busy_until[node] = self.after_up_to(self.longest_delay).max(self.link_busy_until[node]);
        self.messages += 1;
        self.plan(self.link_busy_until[node], message);
    }

    /// One rank on each node, which takes `gpus` there. They arrive within `skew` of `start`.
    pub fn launch(&mut self, nodes: &[usize], gpus: u32, start: Moment, skew: Duration) {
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

    pub fn run_until(&mut self, limit: Moment) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 < limit) {
            self.now = next.key().0;
            let happening = next.remove();
            self.happen(happening);
        }
    }

    pub fn run(&mut self) {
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
    pub fn with_long_launches(seed: u64) -> Self {
        let mut cluster = Self::new(2, seed, Duration::from_millis(300));
        for index in 0..3 {
            cluster.launch(&[0, 1], 3, cluster.now + Duration::from_secs(10 * index), Duration::from_secs(1));
        }
        cluster.launches.iter_mut().for_each(|launch| launch.runs_for = Some(Duration::from_secs(75)));
        cluster
    }

    pub fn without_a_sequencer(mut self) -> Self {
        self.links.fill(None);
        self.nodes.iter_mut().for_each(|node| node.inputs.push(Input::SequencerLink(false)));
        self
    }

    pub fn with_drivers(mut self) -> Self {
        self.nodes.iter_mut().for_each(Bench::add_drivers);
        self
    }

    /// 60 launches over a minute, on one to four of the nodes each.
    pub fn with_random_launches(seed: u64) -> Self {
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
