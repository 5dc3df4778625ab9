//! The GPUs that the policy hands out: one node's, or a whole allocation's.

use crate::placement::{Demand, Drawbacks, GpuSet, Holding, Node, Resources, Share, Supply};

/// All but `place`, `remove` and `by_gpu` are asked for each waiter or each holding, so they must be quick.
pub trait Pool {
    /// What a job needs.
    type Demand;
    /// What is free of each GPU.
    type Supply: Clone;
    /// A share of one device.
    type Holding: Copy;
    /// The GPUs that a demand may use.
    type Gpus: Copy + Ord;

    fn size(demand: &Self::Demand) -> Share;
    fn gpus(demand: &Self::Demand) -> Self::Gpus;
    fn overlap(a: Self::Gpus, b: Self::Gpus) -> bool;
    /// What part of `a` is also in `b`, from 0 to 1.
    fn part_among(a: Self::Gpus, b: Self::Gpus) -> f64;
    fn total(supply: &Self::Supply) -> Share;
    fn among(supply: &Self::Supply, gpus: Self::Gpus) -> Share;

    fn share(&self, holding: Self::Holding) -> Share;
    /// Whether the supply has some of the holding's GPU.
    fn includes(&self, supply: &Self::Supply, holding: Self::Holding) -> bool;
    fn add(&self, supply: &mut Self::Supply, holding: Self::Holding);
    /// As much as there is, if that is less.
    fn subtract(&self, supply: &mut Self::Supply, holding: Self::Holding);
    fn remove(&self, supply: &mut Self::Supply, gpus: Self::Gpus);
    /// What the supply has of each of these GPUs. Those that a waiter would miss least come first.
    fn by_gpu(
        &self,
        supply: &Self::Supply,
        gpus: Self::Gpus,
    ) -> impl Iterator<Item = impl AsRef<[Self::Holding]>>;

    fn fits(&self, demand: &Self::Demand, supply: &Self::Supply) -> bool;
    /// For a demand that fits: the holdings of each of its parts.
    fn place(&self, demand: &Self::Demand, supply: &Self::Supply) -> Option<Vec<Vec<Self::Holding>>>;
}

/// A node, or the inside of one seat. A demand's parts are its ranks.
pub struct OneNode<'a> {
    pub node: &'a Node,
    pub resources: &'a Resources,
    pub drawbacks: Drawbacks,
}

impl Pool for OneNode<'_> {
    type Demand = Demand;
    type Supply = Supply;
    type Holding = Holding;
    type Gpus = GpuSet;

    fn size(demand: &Demand) -> Share {
        demand.size()
    }

    fn gpus(demand: &Demand) -> GpuSet {
        demand.gpus()
    }

    fn overlap(a: GpuSet, b: GpuSet) -> bool {
        a.overlaps(b)
    }

    fn part_among(a: GpuSet, b: GpuSet) -> f64 {
        (a & b).iter().count() as f64 / a.iter().count().max(1) as f64
    }

    fn total(supply: &Supply) -> Share {
        supply.total()
    }

    fn among(supply: &Supply, gpus: GpuSet) -> Share {
        supply.among(gpus)
    }

    fn share(&self, holding: Holding) -> Share {
        self.node.share_of_gpu(holding.device, holding.share)
    }

    fn includes(&self, supply: &Supply, holding: Holding) -> bool {
        supply.gpus().contains(holding.device.gpu)
    }

    fn add(&self, supply: &mut Supply, holding: Holding) {
        supply.add(self.node, holding);
    }

    fn subtract(&self, supply: &mut Supply, holding: Holding) {
        supply.subtract(self.node, holding);
    }

    fn remove(&self, supply: &mut Supply, gpus: GpuSet) {
        supply.remove(self.node, gpus);
    }

    fn by_gpu(&self, supply: &Supply, gpus: GpuSet) -> impl Iterator<Item = impl AsRef<[Holding]>> {
        (supply.gpus() & gpus).iter().map(|gpu| supply.holdings(self.node, gpu))
    }

    fn fits(&self, demand: &Demand, supply: &Supply) -> bool {
        demand.fits(self.node, self.resources, supply)
    }

    fn place(&self, demand: &Demand, supply: &Supply) -> Option<Vec<Vec<Holding>>> {
        self.drawbacks.choose(self.node, self.resources, supply, demand)
    }
}
