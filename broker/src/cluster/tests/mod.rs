//! The rules of the one queue.

mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use gpubroker_proto::v1::{self, options::Amount};
use world::{USER, World, seconds};

use super::pool;
use crate::{
    ids::{CallId, LeaseId, Moment},
    ledger::{Command, Input},
    placement::Share,
};

#[test]
fn small_jobs_share_a_node_and_leave_whole_ones_for_wide_jobs() {
    let mut world = World::new(&[8, 8, 8]);
    let ids = [2, 4, 1, 16].map(|ranks| world.submit(ranks, 100.0, |_| {}));
    let hosts = ids.map(|id| world.hosts_of(id, 1.0));
    assert_eq!(hosts, [vec![(0, 2)], vec![(0, 4)], vec![(0, 1)], vec![(2, 8), (1, 8)]]);
}

#[test]
fn ranks_per_node_and_shares_are_counted_host_by_host() {
    let mut world = World::new(&[4, 4, 2]);
    let even = world.submit(5, 100.0, |job| job.ranks_per_node = 3);
    assert_eq!(world.hosts_of(even, 1.0), [(1, 3), (0, 2)]);
    let third = Amount::Fraction(v1::Fraction { numerator: 1, denominator: 3 });
    let thirds = world.submit(4, 100.0, |job| job.spec.options.amount = Some(third));
    assert_eq!(world.hosts_of(thirds, 1.0), [(0, 4)]);
    let pairs = world.submit(6, 100.0, |job| job.spec.options.amount = Some(Amount::RanksPerGpu(2)));
    assert_eq!(world.hosts_of(pairs, 1.0), [(2, 4), (1, 2)]);
}

#[test]
fn a_job_that_can_never_fit_fails_at_once_with_both_numbers() {
    let mut world = World::new(&[4, 4]);
    let wide = world.submit(9, 1.0, |_| {});
    let spread = world.submit(6, 1.0, |job| job.ranks_per_node = 2);
    let large = world.submit(1, 1.0, |job| job.spec.options.amount = Some(Amount::Gpus(5)));
    assert!(
        world
            .refusal_of(wide, 0.2)
            .starts_with("9 GPUs for 9 ranks wanted, but the allocation's 2 nodes can give 8 GPUs")
    );
    assert!(
        world
            .refusal_of(spread, 0.0)
            .starts_with("3 nodes with room for 2 ranks each wanted, but the allocation has 2;")
    );
    assert!(world.refusal_of(large, 0.0).contains("5 GPUs wanted, but only 4"), "{:?}", world.refused);
}

#[test]
fn drained_gpus_and_lost_nodes_are_left_out_and_only_a_node_that_stays_lost_fails_a_job() {
    let mut world = World::new(&[4, 4, 4]);
    let drain = Command::Drain { gpus: "0".to_owned(), reason: Some("test".to_owned()) };
    world.machines[1].inputs.push(Input::Call(CallId(u64::MAX - 1), drain));
    world.machines[0].is_lost = true;
    let [fits, needs_the_drained, needs_the_lost] = [7, 8, 9].map(|ranks| world.submit(ranks, 1.0, |_| {}));
    assert_eq!(world.hosts_of(fits, 1.0), [(2, 4), (1, 3)]);
    assert!(
        world.refusal_of(needs_the_lost, 32.0).contains("can give 8 GPUs for 8 ranks (no answer from node0)")
    );
    assert!(world.now >= Moment(seconds(30.0)));
    let reason = &world.cluster.waiters(world.now, 1).0[0].standing.reason;
    assert_eq!(
        reason,
        "needs 8 GPUs, and GPUs are out of service on node1, and there is no answer from node0"
    );
    world.machines[0].is_lost = false;
    assert_eq!(world.hosts_of(needs_the_drained, 1.0), [(2, 4), (0, 4)]);
}

#[test]
fn a_nodes_own_endless_work_and_the_queues_do_not_starve_each_other() {
    let mut world = World::new(&[4, 4]);
    let wide = world.submit(8, 1.0, |_| {});
    let (mut asked, mut own_starts) = (0, 0);
    world.until(120.0, |world| {
        while asked < world.local_starts + 6 {
            world.run_locally(0, 1, 1.0 + 0.3 * (asked % 4) as f64);
            asked += 1;
        }
        while world.cluster.waiting().count() < 8 {
            world.submit(1, 1.3, |_| {});
        }
        own_starts = world.local_starts;
        world.placed.iter().any(|(id, _)| *id == wide)
    });
    assert!(own_starts >= 8, "it was never overtaken");

    let mut world = World::new(&[4]);
    (0..400).for_each(|index| _ = world.submit(1, 1.0 + 0.3 * f64::from(index % 4), |_| {}));
    world.hosts_of(LeaseId(5), 5.0);
    world.run_locally(0, 4, 1.0);
    world.until(20.0, |world| world.local_starts == 1);
}

#[test]
fn waiters_that_come_back_in_any_order_keep_their_places() {
    let mut world = World::new(&[4]);
    let ids = [0; 6].map(|_| world.submit(4, 3.0, |_| {}));
    world.hosts_of(ids[0], 1.0);
    world.new_coordinator(seconds(5.0));
    for index in [5, 3, 4, 1, 2] {
        world.cluster.submit(world.jobs[index].0.clone());
        (0..9).for_each(|_| world.tick());
    }
    world.hosts_of(ids[5], 30.0);
    assert_eq!(Vec::from_iter(world.placed.iter().map(|(id, _)| *id)), ids);
}

#[test]
fn in_seeded_mixes_every_job_that_stays_gets_all_its_ranks_and_nothing_is_left_held() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(&[4, 8, 4, 2]);
        let mut left = BTreeSet::new();
        world.delay = random.usize(0..4);
        for _ in 0..200 {
            let (run, host) = (0.1 + 2.0 * random.f64(), random.usize(0..4));
            match random.u32(0..20) {
                0..5 => {
                    let (ranks, kind) = (random.u32(1..=9), random.u32(0..6));
                    world.submit(ranks, run, |job| match kind {
                        0 => job.ranks_per_node = ranks.div_ceil(3),
                        1 => job.spec.options.amount = Some(Amount::Gpus(2)),
                        2 => {
                            job.spec.options.amount =
                                Some(Amount::Fraction(v1::Fraction { numerator: 2, denominator: 5 }))
                        }
                        3 => job.spec.options.amount = Some(Amount::RanksPerGpu(2)),
                        _ => {}
                    });
                }
                5..7 => world.run_locally(host, random.u32(1..=2), run),
                7 if !world.jobs.is_empty() => {
                    let id = LeaseId(random.u64(0..world.jobs.len() as u64));
                    world.cluster.leave(world.now, id);
                    world.give_up(id);
                    left.insert(id);
                }
                8 => world.machines[host].is_lost ^= true,
                _ => {}
            }
            world.tick();
        }
        world.machines.iter_mut().for_each(|machine| machine.is_lost = false);
        world.until(300.0, |world| {
            world.cluster.waiting().count() == 0
                && world.machines.iter().all(|machine| machine.ledger.is_idle())
        });
        (0..=world.delay).for_each(|_| world.tick());

        assert_eq!(world.refused, BTreeMap::new(), "seed {seed}");
        for (job, _) in world.jobs.iter().filter(|(job, _)| !left.contains(&job.id)) {
            let placings = world.placed.iter().filter(|(id, _)| *id == job.id);
            let ranks =
                Vec::from_iter(placings.map(|(_, hosts)| hosts.iter().map(|(_, ranks)| ranks).sum::<u32>()));
            assert_eq!(ranks, [job.ranks], "seed {seed}");
        }
        // As `launch` does when its job has ended.
        world.jobs.iter().for_each(|(job, _)| world.cluster.leave(world.now, job.id));
        let free =
            <pool::AllHosts<'_> as crate::policy::Pool>::total(&world.cluster.state.snapshot(world.now).free);
        assert_eq!((free, world.cluster.running.len()), (Share(18 * Share::WHOLE.0), 0), "seed {seed}");
    }
}

#[test]
fn ensembles_of_mixed_widths_keep_four_nodes_busy() {
    use crate::replay::{self, Figures};
    let utilisation = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let job = |id: u32| replay::Job {
            id: id.to_string(),
            submitted: Duration::ZERO,
            run: seconds(0.4 + 3.6 * random.f64()),
            limit: None,
            gpus: [1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0, 16.0][random.usize(0..8)],
            uid: USER,
            label: "solver".to_owned(),
        };
        let jobs = Vec::from_iter((0..60).map(job));
        Figures::of(&jobs, &replay::nodes::run(&jobs, (4, 8), |_, step| step()), 32).utilisation
    };
    let mean = (0..20).map(utilisation).sum::<f64>() / 20.0;
    assert!(mean >= 0.93, "{mean}");
}

#[test]
fn gpus_are_kept_for_a_wide_job_from_later_jobs_but_not_from_its_own_batch() {
    for (pause, passes) in [(0, true), (30, false)] {
        let mut world = World::new(&[4]);
        // It learns that the wide job takes a second, and the narrow one ten.
        for (ranks, run) in [(4, 1.0), (2, 10.0)] {
            let id = world.submit(ranks, run, |_| {});
            world.hosts_of(id, 1.0);
            world.until(20.0, |world| world.cluster.running.is_empty());
        }
        let limit = seconds(4.5).try_into().ok();
        let in_the_way = world.submit(2, 4.4, |job| job.spec.options.time_limit = limit);
        world.hosts_of(in_the_way, 1.0);
        world.submit(4, 1.0, |_| {});
        (0..pause).for_each(|_| world.tick());
        let narrow = world.submit(2, 10.0, |_| {});
        (0..5).for_each(|_| world.tick());
        assert_eq!(world.placed.iter().any(|(id, _)| *id == narrow), passes);
    }
}
