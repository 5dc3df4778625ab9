//! The queue among real ledgers, on a virtual clock. Reports arrive late, and nodes have work of their own.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use gpubroker_proto::v1::{self, options::Amount};

use crate::{
    cluster::{Cluster, Effect, HostId, HostLease, Job, Part, Report},
    engine::{Nowhere, step},
    environment::Spec,
    ids::{BrokerTag, CallId, LeaseId, Moment, Process, RequestKey, Ticket, Uid},
    ledger::{self, Command, Input, Ledger, Recovered, Reply, Request, Reservation, Setup},
    placement::uniform_node,
};

const TICK: Duration = Duration::from_millis(100);
pub(super) const USER: Uid = Uid(1000);

pub(super) struct Machine {
    pub ledger: Ledger,
    pub inputs: Vec<Input>,
    /// Reports on their way.
    reports: VecDeque<Report>,
    pub is_lost: bool,
}

/// Each request has a call, and a process of the same number that holds its lease.
enum Asked {
    Part(LeaseId, u64),
    Local(Duration),
}

/// Each with its host and its call.
type Requests = Vec<(usize, usize)>;

#[derive(Default)]
pub(super) struct World {
    pub now: Moment,
    pub cluster: Cluster,
    pub machines: Vec<Machine>,
    /// In ticks.
    pub delay: usize,
    pub jobs: Vec<(Job, Duration)>,
    asked: Vec<Asked>,
    /// Each job's requests, and how many are not granted yet.
    attempts: BTreeMap<LeaseId, (u64, Requests, usize)>,
    ends: BTreeSet<(Moment, usize, usize)>,
    pub placed: Vec<(LeaseId, Vec<(usize, u32)>)>,
    pub refused: BTreeMap<LeaseId, String>,
    pub local_starts: usize,
}

pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn process(call: usize) -> Process {
    Process { pid: call as u32, start_time: 0 }
}

impl World {
    pub fn new(sizes: &[usize]) -> Self {
        let machine = |&gpus: &usize| {
            let setup = Setup::new(uniform_node(gpus), BrokerTag::new(0));
            let ledger = Ledger::new(Moment::default(), setup, Recovered::default());
            Machine { ledger, inputs: Vec::new(), reports: VecDeque::new(), is_lost: false }
        };
        let mut world = Self { machines: sizes.iter().map(machine).collect(), ..Self::default() };
        world.new_coordinator(Duration::ZERO);
        world
    }

    pub fn new_coordinator(&mut self, pause: Duration) {
        self.cluster = Cluster::new(self.now + pause, []);
        (0..self.machines.len()).for_each(|index| _ = self.cluster.add_host(format!("node{index}")));
    }

    pub fn submit(&mut self, ranks: u32, run: f64, change: impl FnOnce(&mut Job)) -> LeaseId {
        let number = self.jobs.len() as u64;
        let options = v1::Options { amount: Some(Amount::Gpus(1)), ..Default::default() };
        let mut job = Job {
            id: LeaseId(number),
            ticket: Ticket(number),
            since: self.now,
            uid: USER,
            name: String::new(),
            label: "solver".to_owned(),
            ranks,
            ranks_per_node: 0,
            spec: Spec { options, ..Spec::default() },
            is_dry_run: false,
        };
        change(&mut job);
        self.cluster.submit(job.clone());
        self.jobs.push((job, seconds(run)));
        LeaseId(number)
    }

    fn ask(&mut self, host: usize, asked: Asked, change: impl FnOnce(&mut ledger::Terms)) -> usize {
        let call = self.asked.len();
        let request = Request::standalone(
            RequestKey { uid: USER, text: call.to_string().into() },
            process(call),
            change,
        );
        self.machines[host]
            .inputs
            .push(Input::Call(CallId(call as u64), Command::Acquire(Box::new(request))));
        self.asked.push(asked);
        call
    }

    pub fn run_locally(&mut self, host: usize, gpus: u32, run: f64) {
        self.ask(host, Asked::Local(seconds(run)), |terms| {
            terms.spec.options.amount = Some(Amount::Gpus(gpus))
        });
    }

    pub fn give_up(&mut self, id: LeaseId) {
        let requests = self.attempts.remove(&id).into_iter().flat_map(|(_, requests, _)| requests);
        self.ends.extend(requests.map(|(host, call)| (self.now, host, call)));
    }

    pub fn tick(&mut self) {
        self.now = self.now + TICK;
        while let Some(&(_, host, call)) = self.ends.first().filter(|(at, ..)| *at <= self.now) {
            self.ends.pop_first();
            self.machines[host]
                .inputs
                .extend([Input::CallEnded(CallId(call as u64)), Input::ProcessEnded(process(call))]);
        }
        (0..self.machines.len()).for_each(|host| self.step_machine(host));
        for effect in self.cluster.advance(self.now) {
            match effect {
                Effect::Ask { id, attempt, parts, wait } => {
                    self.give_up(id);
                    let options = self.jobs[id.0 as usize].0.spec.options.clone();
                    let ask = |part: &Part| {
                        let call = self.ask(part.host.0, Asked::Part(id, attempt), |terms| {
                            (terms.spec.options, terms.timeout) = (options.clone(), Some(wait));
                            terms.origin.reservation = Some(Reservation {
                                ranks: part.ranks,
                                id: Some(id),
                                waited: Default::default(),
                            });
                        });
                        (part.host.0, call)
                    };
                    let requests = parts.iter().map(ask).collect();
                    self.attempts.insert(id, (attempt, requests, parts.len()));
                }
                Effect::Placed(id, parts) => {
                    let (requests, run) =
                        (self.attempts.remove(&id).unwrap_or_default().1, self.jobs[id.0 as usize].1);
                    self.ends.extend(requests.into_iter().map(|(host, call)| (self.now + run, host, call)));
                    self.placed.push((id, parts.into_iter().map(|(host, ranks)| (host.0, ranks)).collect()));
                }
                Effect::NeverFits(id, why) => self.refuse(id, why.to_string()),
                Effect::TimedOut { id, reason, .. } => self.refuse(id, reason),
                Effect::Waiting { .. } | Effect::Release(..) | Effect::Remember(_) => {}
            }
        }
    }

    fn refuse(&mut self, id: LeaseId, why: String) {
        self.give_up(id);
        self.refused.insert(id, why);
    }

    fn step_machine(&mut self, host: usize) {
        let (now, machine) = (self.now, &mut self.machines[host]);
        let inputs = machine.inputs.drain(..).chain([Input::Call(CallId(u64::MAX), Command::Status)]);
        for effect in step(&mut machine.ledger, &mut Nowhere, now, inputs) {
            let ledger::Effect::Reply(CallId(call), reply) = effect else { continue };
            match (reply, self.asked.get(call as usize)) {
                (Reply::Status(status), _) => self.machines[host].reports.push_back(report(&status)),
                (Reply::Granted { .. }, Some(&Asked::Local(run))) => {
                    self.local_starts += 1;
                    self.ends.insert((now + run, host, call as usize));
                }
                (reply @ (Reply::Granted { .. } | Reply::Refused(_)), Some(&Asked::Part(id, attempt))) => {
                    let Some((.., left)) = self.attempts.get_mut(&id).filter(|it| it.0 == attempt) else {
                        continue;
                    };
                    *left -= 1;
                    if matches!(reply, Reply::Refused(_)) {
                        self.give_up(id);
                        self.cluster.answered(now, id, attempt, Err(HostId(host)));
                    } else if *left == 0 {
                        self.cluster.answered(now, id, attempt, Ok(()));
                    }
                }
                _ => {}
            }
        }
        let machine = &mut self.machines[host];
        while machine.reports.len() > self.delay {
            let news = machine.reports.pop_front().map(|report| (Arc::clone(machine.ledger.node()), report));
            self.cluster.report(now, HostId(host), news.filter(|_| !machine.is_lost));
        }
    }

    #[track_caller]
    pub fn until(&mut self, within: f64, mut is_reached: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + seconds(within);
        while !is_reached(self) {
            assert!(self.now < deadline, "not reached: {:#?}", self.cluster.waiters(self.now, 5));
            self.tick();
        }
    }

    #[track_caller]
    pub fn hosts_of(&mut self, id: LeaseId, within: f64) -> Vec<(usize, u32)> {
        let find = |world: &Self| {
            world.placed.iter().find(|(other, _)| *other == id).map(|(_, hosts)| hosts.clone())
        };
        self.until(within, |world| find(world).is_some());
        find(self).unwrap()
    }

    #[track_caller]
    pub fn refusal_of(&mut self, id: LeaseId, within: f64) -> String {
        self.until(within, |world| world.refused.contains_key(&id));
        self.refused[&id].clone()
    }
}

fn report(status: &ledger::Status) -> Report {
    let lease = |lease: &Arc<ledger::Lease>| HostLease {
        id: lease.id,
        name: String::new(),
        label: String::new(),
        profile: lease.profile(&status.listing.node),
        started: lease.granted_at,
        is_reservation: lease.seats[0].origin.reservation.is_some(),
        shares: lease.holdings().map(|holding| (holding.device.gpu, holding.share)).collect(),
    };
    let outages =
        (0..).map(crate::inventory::GpuIndex).zip(&status.gpus).filter(|(_, gpu)| gpu.outage.is_some());
    Report {
        out_of_service: outages.map(|(gpu, _)| gpu).collect(),
        kept: status.kept.keys().copied().collect(),
        leases: status.listing.leases.iter().map(lease).collect(),
    }
}
