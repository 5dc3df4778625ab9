//! The allocation's GPUs, as the policy counts them. A demand's parts are its hosts.

use super::{
    choice::{self, Offer},
    hosts::{HostId, Hosts},
    shapes::{Demand, Reach, Shape, Shapes},
};
use crate::{
    inventory::GpuIndex,
    placement::Share,
    policy::{OneNode, Pool},
};

pub(super) struct AllHosts<'a> {
    shapes: Vec<Option<&'a Shape>>,
    hosts: usize,
    /// The most GPUs that a host has.
    width: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Holding {
    pub host: HostId,
    pub gpu: GpuIndex,
    pub share: Share,
}

/// It keeps count for each shape, so that no host is looked at to see whether a job fits.
#[derive(Clone)]
pub(super) struct Supply {
    /// By host, then by GPU.
    shares: Vec<Share>,
    counts: Vec<Count>,
    total: Share,
}

#[derive(Clone, Default)]
struct Count {
    /// By host.
    pieces: Vec<u32>,
    room: u64,
    share: Share,
}

impl<'a> AllHosts<'a> {
    pub(super) fn new(hosts: &Hosts, shapes: &'a Shapes) -> Self {
        let widths = hosts.iter().filter_map(|(_, host)| Some(host.node.as_ref()?.inventory.gpus.len()));
        Self { shapes: shapes.in_use(), hosts: hosts.iter().len(), width: widths.max().unwrap_or(0) }
    }

    pub(super) fn empty(&self) -> Supply {
        let count = |shape: &Option<_>| Count {
            pieces: vec![0; shape.map_or(0, |_: &Shape| self.hosts)],
            ..Count::default()
        };
        Supply {
            shares: vec![Share::NONE; self.hosts * self.width],
            counts: self.shapes.iter().map(count).collect(),
            total: Share::NONE,
        }
    }

    /// By GPU.
    pub(super) fn on<'s>(&self, supply: &'s Supply, host: HostId) -> &'s [Share] {
        &supply.shares[host.0 * self.width..][..self.width]
    }

    /// Each host's ranks, the most first.
    pub(super) fn hosts_for(&self, demand: &Demand, supply: &Supply) -> Option<Vec<(HostId, u32)>> {
        let shape = self.shapes[demand.reach.shape]?;
        let offer = |(host, &pieces): (usize, &u32)| {
            let fit = shape.needs[host].as_ref().filter(|_| pieces > 0)?.ranks_in(pieces);
            let (ranks, host) = (shape.room(fit) * shape.ranks_per_node.max(1), HostId(host));
            (ranks > 0).then(|| Offer { ranks, free: self.on(supply, host).iter().copied().sum(), host })
        };
        let offers = supply.counts[demand.reach.shape].pieces.iter().enumerate().filter_map(offer);
        choice::choose(offers.collect(), demand.ranks)
    }

    fn change(
        &self,
        supply: &mut Supply,
        Holding { host, gpu, .. }: Holding,
        change: impl FnOnce(Share) -> Share,
    ) {
        let share = &mut supply.shares[host.0 * self.width + usize::from(gpu.0)];
        let (old, new) = (*share, change(*share));
        *share = new;
        supply.total = supply.total.minus(old) + new;
        for (shape, count) in self.shapes.iter().zip(&mut supply.counts) {
            let Some(shape) = shape else { continue };
            let Some(need) = shape.needs[host.0].as_ref().filter(|need| need.gpus.contains(gpu)) else {
                continue;
            };
            let (pieces, room) =
                (&mut count.pieces[host.0], |pieces| u64::from(shape.room(need.ranks_in(pieces))));
            count.room -= room(*pieces);
            *pieces = *pieces + need.pieces_in(new) - need.pieces_in(old);
            count.room += room(*pieces);
            count.share = count.share.minus(old) + new;
        }
    }

    fn holdings(&self, supply: &Supply, reach: Reach, host: HostId) -> impl Iterator<Item = Holding> {
        let need = self.shapes[reach.shape].and_then(|shape| shape.needs[host.0].as_ref());
        let all = (0..).map(GpuIndex).zip(self.on(supply, host)).map(move |(gpu, &share)| Holding {
            host,
            gpu,
            share,
        });
        all.filter(move |held| {
            held.share > Share::NONE && need.is_some_and(|need| need.gpus.contains(held.gpu))
        })
    }
}

impl Pool for AllHosts<'_> {
    type Demand = Demand;
    type Supply = Supply;
    type Holding = Holding;
    type Gpus = Reach;

    fn size(demand: &Demand) -> Share {
        demand.size
    }

    fn gpus(demand: &Demand) -> Reach {
        demand.reach
    }

    /// Also true of the same indices on different hosts, which only means that GPUs are kept for one of the two.
    fn overlap(a: Reach, b: Reach) -> bool {
        a.shape == b.shape || a.gpus.overlaps(b.gpus)
    }

    fn part_among(a: Reach, b: Reach) -> f64 {
        OneNode::part_among(a.gpus, b.gpus)
    }

    fn total(supply: &Supply) -> Share {
        supply.total
    }

    fn among(supply: &Supply, reach: Reach) -> Share {
        supply.counts[reach.shape].share
    }

    fn share(&self, holding: Holding) -> Share {
        holding.share
    }

    fn includes(&self, supply: &Supply, holding: Holding) -> bool {
        self.on(supply, holding.host)[usize::from(holding.gpu.0)] > Share::NONE
    }

    fn add(&self, supply: &mut Supply, holding: Holding) {
        self.change(supply, holding, |share| (share + holding.share).min(Share::WHOLE));
    }

    fn subtract(&self, supply: &mut Supply, holding: Holding) {
        self.change(supply, holding, |share| share.minus(holding.share));
    }

    fn remove(&self, supply: &mut Supply, reach: Reach) {
        let all = Vec::from_iter((0..self.hosts).flat_map(|host| self.holdings(supply, reach, HostId(host))));
        all.into_iter().for_each(|holding| self.subtract(supply, holding));
    }

    /// The fullest hosts first, so that what is kept for a wide job is on whole ones.
    fn by_gpu(&self, supply: &Supply, reach: Reach) -> impl Iterator<Item = impl AsRef<[Holding]>> {
        let with_free = |host| (self.on(supply, host).iter().copied().sum::<Share>(), host);
        let mut hosts = Vec::from_iter(
            (0..self.hosts).map(HostId).map(with_free).filter(|(free, _)| *free > Share::NONE),
        );
        hosts.sort_unstable();
        hosts
            .into_iter()
            .flat_map(move |(_, host)| self.holdings(supply, reach, host))
            .map(|holding| [holding])
    }

    fn fits(&self, demand: &Demand, supply: &Supply) -> bool {
        supply.counts[demand.reach.shape].room >= u64::from(demand.room)
    }

    fn place(&self, demand: &Demand, supply: &Supply) -> Option<Vec<Vec<Holding>>> {
        let shape = self.shapes[demand.reach.shape]?;
        let part = |(host, ranks): (HostId, u32)| {
            let taken = shape.needs[host.0]?.take(ranks, self.on(supply, host));
            Some(taken.into_iter().map(|(gpu, share)| Holding { host, gpu, share }).collect())
        };
        self.hosts_for(demand, supply)?.into_iter().map(part).collect()
    }
}
