//! Rules that hold for any launch on any node.

use std::collections::BTreeSet;

use fastrand::Rng;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{generated, *};
use crate::inventory::{CpuSet, GpuIndex, GpuLink};

/// One launch that was placed, and the room as it was before.
struct Step {
    asks: Vec<Ask>,
    before: Room,
    seats: Vec<Placement>,
}

fn random_ask(node: &Node, random: &mut Rng) -> Ask {
    let amount = match random.u8(..8) {
        0 => Amount::Whole(random.u32(..4)),
        1 => Amount::Part(Share::from_fraction(1, random.u64(2..8)).unwrap()),
        2 => Amount::Memory { bytes: random.u64(1..12) << 30 },
        3 => Amount::RanksPerGpu(random.u32(1..5)),
        _ => Amount::Default,
    };
    let mut ask = Ask::unrestricted(node, amount);
    if random.u8(..4) == 0 {
        ask.allowed.retain(|_| random.bool());
    }
    if random.u8(..4) == 0 {
        ask.allowed = ask.allowed.iter().flat_map(|&device| node.tiles(device)).collect();
    }
    ask
}

/// Places random launches on a random node, and ends some on the way.
fn history(seed: u64) -> (Node, Vec<Step>) {
    let mut random = Rng::with_seed(seed);
    let node = generated::node(&mut random);
    let mut room = Room::of_node(&node);
    let (mut steps, mut running) = (Vec::new(), Vec::new());
    for _ in 0..8 {
        let shared = random_ask(&node, &mut random);
        let asks: Vec<Ask> = (0..random.usize(1..7))
            .map(|_| if random.u8(..4) == 0 { random_ask(&node, &mut random) } else { shared.clone() })
            .collect();
        let by_reference: Vec<&Ask> = asks.iter().collect();
        let demand = Demand::new(&node, &room, &BTreeSet::new(), &by_reference).ok();
        if let Some(holdings) = demand.and_then(|demand| choose_gpus(&node, &room, &room.free(), &demand)) {
            let seats = furnish(&node, &room, &by_reference, holdings);
            steps.push(Step { asks, before: room.clone(), seats: seats.clone() });
            seats.iter().for_each(|seat| room.take(&node, seat));
            running.extend(seats);
        }
        running.extract_if(.., |_| random.u8(..3) == 0).for_each(|seat| room.give_back(&node, &seat));
    }
    (node, steps)
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_gpu_is_over_committed(seed: u64) {
        let (node, steps) = history(seed);
        for Step { mut before, seats, .. } in steps {
            seats.iter().for_each(|seat| before.take(&node, seat));
            prop_assert!(before.taken.minus(&before.capacity).is_empty());
        }
    }

    #[test]
    fn a_rank_gets_what_it_asked_for_among_the_gpus_that_it_may_use(seed: u64) {
        let (node, steps) = history(seed);
        for (ask, seat) in steps.iter().flat_map(|step| step.asks.iter().zip(&step.seats)) {
            let wanted = if let Amount::Whole(count) = ask.amount { count as usize } else { 1 };
            prop_assert_eq!(seat.holdings.len(), wanted);
            let vendors: BTreeSet<_> = seat.holdings.iter().map(|holding| node.inventory.gpu(holding.device.gpu).vendor).collect();
            prop_assert!(vendors.len() <= 1);
            for Holding { device, share } in &seat.holdings {
                prop_assert!(*share > Share::NONE && (ask.allowed.contains(device) || ask.allowed.contains(&device.gpu.into())));
            }
        }
    }

    #[test]
    fn seats_share_no_core_while_there_are_enough(seed: u64) {
        let (node, steps) = history(seed);
        let cores = &node.inventory.cpus.cores;
        for Step { before, seats, .. } in steps {
            let unused: Vec<&CpuSet> = cores.iter().filter(|core| before.core_load(core) == 0).collect();
            prop_assert!(seats.iter().all(|seat| !seat.cpus.is_empty()));
            for core in cores {
                let users = seats.iter().filter(|seat| seat.cpus.intersects(core));
                prop_assert!(users.clone().all(|seat| core.is_subset(&seat.cpus)), "cores are whole");
                prop_assert!(unused.len() < seats.len() || users.count() <= usize::from(unused.contains(&core)));
            }
        }
    }

    #[test]
    fn no_nearer_usable_nic_is_passed_over(seed: u64) {
        let (node, steps) = history(seed);
        let inventory = &node.inventory;
        for seat in steps.iter().flat_map(|step| &step.seats) {
            prop_assert!(seat.nics.iter().all(|&nic| inventory.nic(nic).is_up()));
            for holding in &seat.holdings {
                let distance = |nic: &crate::inventory::Nic| inventory.distance(&inventory.gpu(holding.device.gpu).locality, &nic.locality);
                let nearest_given = seat.nics.iter().map(|&nic| distance(inventory.nic(nic))).min();
                prop_assert_eq!(nearest_given, preferred_nics(inventory, node.nics_in_service()).into_iter().map(|nic| distance(inventory.nic(nic))).min());
            }
        }
    }

    #[test]
    fn ranks_with_different_gpus_fit_whenever_each_could_have_its_own(seed: u64) {
        let mut random = Rng::with_seed(seed);
        let node = generated::plain_node(8);
        let mut own: Vec<u16> = (0..8).collect();
        random.shuffle(&mut own);
        let restricted = |own: u16| {
            let mut ask = Ask::unrestricted(&node, Amount::Whole(1));
            ask.allowed.retain(|device| device.gpu.0 == own || random.u8(..4) == 0);
            ask
        };
        let asks: Vec<Ask> = own.into_iter().map(restricted).collect();
        prop_assert!(Demand::new(&node, &Room::of_node(&node), &BTreeSet::new(), &Vec::from_iter(&asks)).is_ok());
    }
}

/// There are four billion subsets, so this ends only if they are not enumerated.
#[test]
fn eight_linked_gpus_are_found_among_sixty_four() {
    let mut inventory = generated::plain_node(64).inventory;
    let island = [3, 11, 19, 20, 38, 47, 55, 62].map(GpuIndex);
    let pairs = island.iter().flat_map(|&a| island.iter().filter(move |&&b| a < b).map(move |&b| (a, b)));
    inventory.links = pairs.map(|ends| GpuLink { ends, strength: 1 }).collect();
    let node = Node::new(inventory, None);
    let room = Room::of_node(&node);
    let demand =
        Demand::new(&node, &room, &BTreeSet::new(), &[&Ask::unrestricted(&node, Amount::Whole(8))]).unwrap();
    let holdings = choose_gpus(&node, &room, &room.capacity, &demand).unwrap();
    assert_eq!(Vec::from_iter(holdings[0].iter().map(|holding| holding.device.gpu)), island);
}
