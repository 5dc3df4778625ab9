//! Launches that span nodes finish, in one order, whatever is lost or restarted.

mod world;

use std::time::Duration;

use world::{Cluster, Happening};

use crate::ledger::Refusal;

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
fn a_launch_that_comes_during_a_freeze_starts_as_soon_as_that_ends() {
    let seconds = Duration::from_secs;
    // Node 0 is the sequencer. Silence is noticed after 10 seconds.
    for (frozen, comes, lasts) in [(1, 1, 13), (1, 12, 13), (1, 1, 60), (0, 1, 13), (0, 12, 13), (0, 12, 60)]
    {
        let mut cluster = Cluster::new(2, 0, Duration::from_millis(300));
        let start = cluster.now;
        cluster.plan(start, Happening::Freezes(frozen, seconds(lasts)));
        cluster.launch(&[0, 1], 4, start + seconds(comes), Duration::ZERO);
        cluster.run_until(start + seconds(lasts + 3));
        assert_eq!(cluster.started, [0], "node {frozen} for {lasts} s, and the launch after {comes} s");
        cluster.run();
    }
}

#[test]
fn a_woken_node_starts_no_part_of_a_launch_that_does_not_fit_elsewhere() {
    let mut cluster = Cluster::new(2, 0, Duration::from_millis(300));
    let (start, seconds) = (cluster.now, Duration::from_secs);
    cluster.launch(&[0], 4, start, Duration::ZERO);
    cluster.launches[0].runs_for = Some(seconds(100));
    cluster.plan(start, Happening::Freezes(1, seconds(13)));
    cluster.launch(&[0, 1], 4, start + seconds(1), Duration::ZERO);
    cluster.run_until(start + seconds(99));
    assert_eq!(cluster.launches[1].granted, 0);
    cluster.run();
    assert_eq!((cluster.started, cluster.refusals), (vec![0, 1], vec![]));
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
