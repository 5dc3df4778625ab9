//! A seat's record, and the lease and seat that it is read back as.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{from_pair, successors_of, to_pair};
use crate::{
    ids::{LeaseId, Mark, Moment, Process, RequestKey, Ticket, Uid},
    inventory::{CpuSet, GpuKey, Inventory},
    ledger::{
        Activity, Asker, Cause, Holder, Lease, Life, Origin, Reservation, Seat, Stay, Step, Termination,
        Window,
    },
    placement::{Device, Holding, Placement, Share},
    text,
};

/// Each seat repeats its lease, so that one rank's end is one small write.
#[derive(Serialize, Deserialize)]
pub(super) struct SeatRecord {
    pub lease: u64,
    uid: u32,
    name: String,
    label: Option<String>,
    launcher: String,
    parent: Option<u64>,
    ticket: u64,
    is_unordered: bool,
    #[serde(default)]
    had_turn: bool,
    freed_together: bool,
    requested_at: Duration,
    granted_at: Duration,
    time_limit: Option<Duration>,
    /// How often the step has doubled, and each step's measured and used GPU time, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    activity: Option<(u8, Vec<[u64; 2]>)>,
    /// When its job got SIGTERM, and who cancelled it unless its time was up.
    termination: Option<(Duration, Option<u32>)>,
    /// That was for the idle limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_idle: bool,

    mark: u64,
    rank: u32,
    /// The GPU, the tile, and the share in parts of 720,720,000.
    holdings: Vec<(GpuKey, Option<u8>, u64)>,
    nics: Vec<String>,
    cpus: CpuSet,
    occupies_cpus: bool,
    is_bound: bool,
    from_hook: bool,
    is_fenced: bool,
    command: Option<(u32, u64)>,
    inside: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    joined: Vec<GpuKey>,
    claims: Vec<u64>,
    options: Option<u64>,
    spared: Vec<(u32, u64)>,
    /// With its name, if it is a shell.
    asker: Option<(u32, u64, Option<String>)>,
    /// A shell's stay in the seat.
    #[serde(skip_serializing_if = "Option::is_none")]
    stay: Option<StayRecord>,
    proof: Option<u64>,
    /// For a reservation: its ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    reserved_for: Option<u32>,
    /// Each window's server and leader.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    windows: Vec<[(u32, u64); 2]>,
    /// With the request key. `None` once the holder has let go.
    holder: Option<(HolderRecord, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct StayRecord {
    from: (u32, u64),
    until: Option<(u32, u64)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HolderRecord {
    Process { pid: u32, start_time: u64 },
    Stream,
    Clock { time_to_live: Duration, expires: Duration },
}

impl SeatRecord {
    pub(super) fn new(inventory: &Inventory, lease: &Lease, seat: &Seat) -> Self {
        let holding =
            |holding: &Holding| (inventory.gpu(holding.device.gpu).key, holding.device.tile, holding.share.0);
        let holder = match &seat.life {
            Life::Held(holder, key) => Some((HolderRecord::new(*holder), key.text.to_string())),
            _ => None,
        };
        Self {
            lease: lease.id.0,
            uid: lease.uid.0,
            name: lease.name.clone(),
            label: Some(lease.label.clone()),
            launcher: lease.launcher.clone(),
            parent: lease.scope.map(|mark| mark.0),
            ticket: lease.ticket.0,
            is_unordered: lease.is_unordered,
            had_turn: lease.had_turn,
            freed_together: lease.freed_together,
            requested_at: lease.requested_at.0,
            granted_at: lease.granted_at.0,
            time_limit: lease.time_limit,
            was_idle: lease.termination.is_some_and(|it| it.cause == Cause::Idle),
            activity: Some(&lease.activity).filter(|activity| !activity.steps.is_empty()).map(|activity| {
                let milliseconds =
                    |step: &Step| [step.measured, step.used].map(|time| time.as_millis() as u64);
                (activity.doublings, activity.steps.iter().map(milliseconds).collect())
            }),
            termination: lease.termination.map(|it| (it.since.0, it.cause.canceller().map(|uid| uid.0))),
            mark: seat.mark.0,
            rank: seat.rank,
            holdings: seat.placement.holdings.iter().map(holding).collect(),
            nics: seat.placement.nics.iter().map(|&nic| inventory.nic(nic).name.clone()).collect(),
            cpus: seat.placement.cpus.clone(),
            occupies_cpus: seat.placement.occupies_cpus,
            is_bound: seat.is_bound,
            from_hook: seat.origin.from_hook,
            is_fenced: seat.origin.is_fenced,
            command: seat.origin.command.map(|process| (process.pid, process.start_time)),
            inside: seat.origin.inside.map(|mark| mark.0),
            joined: seat.origin.joined.iter().map(|&gpu| inventory.gpu(gpu).key).collect(),
            claims: seat.origin.claims.clone(),
            options: seat.origin.options,
            spared: seat.spared.iter().copied().map(to_pair).collect(),
            asker: seat
                .origin
                .asker
                .clone()
                .map(|Asker { process, shell }| (process.pid, process.start_time, shell)),
            stay: seat
                .stay
                .map(|Stay { from, until }| StayRecord { from: to_pair(from), until: until.map(to_pair) }),
            proof: seat.origin.proof,
            reserved_for: seat.origin.reservation.map(|reservation| reservation.ranks),
            windows: seat.windows.iter().map(|window| [window.server, window.leader].map(to_pair)).collect(),
            holder,
        }
    }

    pub(super) fn lease(&self) -> Lease {
        Lease {
            id: LeaseId(self.lease),
            uid: Uid(self.uid),
            name: self.name.clone(),
            label: self.label.clone().unwrap_or_else(|| text::program(&self.name).to_owned()),
            launcher: self.launcher.clone(),
            scope: self.parent.map(Mark),
            parent: None,
            ticket: Ticket(self.ticket),
            is_unordered: self.is_unordered,
            had_turn: self.had_turn,
            freed_together: self.freed_together,
            requested_at: Moment(self.requested_at),
            granted_at: Moment(self.granted_at),
            time_limit: self.time_limit,
            activity: self.activity.as_ref().map_or_else(Activity::default, |(doublings, steps)| {
                let steps = steps.iter().map(|step| step.map(Duration::from_millis));
                Activity::resumed(*doublings, steps.map(|[measured, used]| Step { measured, used }).collect())
            }),
            termination: self.termination.map(|(since, by)| Termination {
                cause: by
                    .map(Uid)
                    .map_or(if self.was_idle { Cause::Idle } else { Cause::TimeLimit }, Cause::Cancelled),
                since: Moment(since),
            }),
            seats: Vec::new(),
        }
    }

    pub(super) fn seat(&self, inventory: &Inventory) -> Seat {
        let holdings = self.holdings.iter().flat_map(|&(key, tile, share)| {
            successors_of(inventory, key).into_iter().map(move |gpu| Holding {
                device: Device { gpu, tile: tile.filter(|&tile| tile < inventory.gpu(gpu).tiles) },
                share: Share(share).min(Share::WHOLE),
            })
        });
        let nic = |name: &String| {
            inventory.indexed_nics().find(|(_, nic)| nic.name == *name).map(|(index, _)| index)
        };
        Seat {
            mark: Mark(self.mark),
            rank: self.rank,
            placement: Placement {
                holdings: holdings.collect(),
                nics: self.nics.iter().filter_map(nic).collect(),
                cpus: self.cpus.clone(),
                occupies_cpus: self.occupies_cpus,
            },
            is_bound: self.is_bound,
            origin: Origin {
                from_hook: self.from_hook,
                is_fenced: self.is_fenced,
                command: self.command.map(|(pid, start_time)| Process { pid, start_time }),
                inside: self.inside.map(Mark),
                joined: self.joined.iter().filter_map(|&key| inventory.find_gpu(key)).collect(),
                claims: self.claims.clone(),
                options: self.options,
                asker: self
                    .asker
                    .clone()
                    .map(|(pid, start_time, shell)| Asker { process: Process { pid, start_time }, shell }),
                proof: self.proof,
                reservation: self.reserved_for.map(|ranks| Reservation {
                    ranks,
                    id: None,
                    waited: Duration::ZERO,
                }),
            },
            spared: self.spared.iter().copied().map(from_pair).collect(),
            stay: self.stay.map(|StayRecord { from, until }| Stay {
                from: from_pair(from),
                until: until.map(from_pair),
            }),
            windows: self
                .windows
                .iter()
                .map(|pairs| pairs.map(from_pair))
                .map(|[server, leader]| Window { server, leader })
                .collect(),
            life: match &self.holder {
                Some((holder, key)) => {
                    Life::Held(holder.holder(), RequestKey { uid: Uid(self.uid), text: key.as_str().into() })
                }
                None => Life::Searching(Vec::new()),
            },
        }
    }
}

impl HolderRecord {
    fn new(holder: Holder) -> Self {
        match holder {
            Holder::Process(Process { pid, start_time }) => Self::Process { pid, start_time },
            Holder::Stream(_) => Self::Stream,
            Holder::Clock { time_to_live, expires } => Self::Clock { time_to_live, expires: expires.0 },
        }
    }

    fn holder(&self) -> Holder {
        match *self {
            Self::Process { pid, start_time } => Holder::Process(Process { pid, start_time }),
            Self::Stream => Holder::Stream(None),
            Self::Clock { time_to_live, expires } => Holder::Clock { time_to_live, expires: Moment(expires) },
        }
    }
}
