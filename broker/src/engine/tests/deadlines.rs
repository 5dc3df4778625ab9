//! Waits that are too long for a test with a real clock.

use std::time::Duration;

use super::bench::{Bench, UID, With};
use crate::{ids::*, ledger::*};

/// Jumps from deadline to deadline for this long. Returns each reply, and after how many seconds.
fn wait(bench: &mut Bench, seconds: u64) -> Vec<(u64, CallId, Reply)> {
    let (start, mut replies) = (bench.now, Vec::new());
    let end = start + Duration::from_secs(seconds);
    loop {
        let effects = bench.step();
        let is_quiet = effects.is_empty();
        for effect in effects {
            match effect {
                Effect::Reply(call, reply) => replies.push((bench.now.since(start).as_secs(), call, reply)),
                Effect::Search(search) => bench.inputs.push(Input::Searched(search.mark, Vec::new())),
                _ => {}
            }
        }
        if is_quiet && bench.now == end {
            return replies;
        } else if is_quiet {
            bench.now = bench.ledger.next_deadline().unwrap_or(end).min(end);
        }
    }
}

fn send(bench: &mut Bench, requests: impl IntoIterator<Item = Request>) {
    requests.into_iter().for_each(|request| _ = bench.acquire(request));
}

fn refusals(replies: Vec<(u64, CallId, Reply)>) -> Vec<(u64, String)> {
    let refusal = |(after, _, reply)| {
        if let Reply::Refused(refusal) = reply { Some((after, refusal.to_string())) } else { None }
    };
    replies.into_iter().filter_map(refusal).collect()
}

fn launch(bench: &mut Bench, size: u32, spans_nodes: bool, timeout: Option<Duration>) -> Vec<Request> {
    let first = bench.request(UID, None).with(|terms| terms.timeout = timeout);
    let span = Span { launch: None, local_size: size, world_size: size + 1, started: None };
    bench.launch(&first, size, spans_nodes.then_some(span))
}

#[test]
fn missing_ranks_are_named_after_5_seconds_and_fail_2_minutes_after_the_last_arrival() {
    let mut bench = Bench::plain(4);
    let ranks = launch(&mut bench, 4, false, None);
    send(&mut bench, [ranks[0].clone()]);
    let notices = wait(&mut bench, 100);
    assert!(
        matches!(&notices[..], [(5, _, Reply::Waiting { announce: true, standing })] if standing.reason.contains("missing: 1-3"))
    );

    send(&mut bench, [ranks[2].clone()]);
    let refusals = refusals(wait(&mut bench, 200));
    assert!(
        matches!(&refusals[..], [(120, message), (120, _)] if message.contains("missing: 1,3") && message.contains("--ranks 2"))
    );
    assert!(bench.ledger.is_idle());
}

#[test]
fn a_wait_is_announced_once_after_a_second_by_one_rank() {
    let mut bench = Bench::plain(2);
    let ranks = [launch(&mut bench, 2, false, None), launch(&mut bench, 2, false, None)].concat();
    send(&mut bench, ranks);
    let announced = wait(&mut bench, 600)
        .into_iter()
        .filter(|(_, _, reply)| matches!(reply, Reply::Waiting { announce: true, .. }));
    assert_eq!(Vec::from_iter(announced.map(|(after, ..)| after)), [1]);
}

#[test]
fn without_an_order_a_launch_that_spans_nodes_waits_a_minute_behind_another() {
    let hour = Some(Duration::from_secs(3600));
    for (holder_spans, waiter_spans, timeout, gives_up) in [
        (true, true, None, true),
        (false, true, None, false),
        (true, false, None, false),
        (true, true, hour, false),
    ] {
        let mut bench = Bench::plain(4);
        let ranks = [launch(&mut bench, 3, holder_spans, None), launch(&mut bench, 3, waiter_spans, timeout)]
            .concat();
        send(&mut bench, ranks);
        let refusals = refusals(wait(&mut bench, 600));
        assert_eq!(refusals.len(), if gives_up { 3 } else { 0 });
        assert!(
            refusals
                .iter()
                .all(|(after, message)| *after == 60 && message.contains("both launches span nodes"))
        );
    }
}

#[test]
fn a_stream_has_30_seconds_to_reattach() {
    for comes_back in [true, false] {
        let mut bench = Bench::plain(1);
        let request = bench.request(UID, None).with(|terms| terms.holder = Holder::Stream(None));
        send(&mut bench, [request.clone()]);
        wait(&mut bench, 100);
        bench.restart();
        wait(&mut bench, if comes_back { 29 } else { 30 });
        send(&mut bench, [Request { reattach: true, ..request }]);
        assert_eq!(matches!(&wait(&mut bench, 100)[..], [(0, _, Reply::Granted { .. })]), comes_back);
        assert_eq!(bench.ledger.is_idle(), !comes_back);
    }
}

#[test]
fn a_stream_lease_lasts_through_a_restart_for_as_long_as_its_process() {
    let mut bench = Bench::plain(1);
    let process = bench.process();
    let request = bench.request(UID, None).with(|terms| {
        terms.holder = Holder::Stream(None);
        terms.origin.asker = Some(Asker { process, shell: None });
    });
    send(&mut bench, [request]);
    wait(&mut bench, 100);
    bench.restart();
    wait(&mut bench, 1000);
    assert!(!bench.ledger.is_idle());
    bench.inputs.push(Input::ProcessEnded(process));
    wait(&mut bench, 1);
    assert!(bench.ledger.is_idle());
}

#[test]
fn a_time_to_live_runs_from_the_last_renewal_and_through_a_restart() {
    let mut bench = Bench::plain(1);
    let holder = Holder::Clock { time_to_live: Duration::from_secs(60), expires: Moment::default() };
    let request = bench.request(UID, None).with(|terms| terms.holder = holder);
    send(&mut bench, [request]);
    wait(&mut bench, 50);
    let lease = bench.ledger.leases().all().next().unwrap().id;
    let actor = crate::ledger::Actor { uid: UID, is_admin: false, lineage: Vec::new(), started: bench.now };
    bench.call(Command::Renew { actor, lease, time_to_live: None });
    assert!(matches!(wait(&mut bench, 30)[..], [(0, _, Reply::Renewed(left))] if left.as_secs() == 60));
    bench.restart();
    wait(&mut bench, 29);
    assert!(!bench.ledger.is_idle());
    wait(&mut bench, 1);
    assert!(bench.ledger.is_idle());
}

#[test]
fn a_timeout_keeps_running_across_a_restart() {
    let mut bench = Bench::plain(1);
    let holder = bench.request(UID, None);
    let waiter = bench.request(UID, None).with(|terms| terms.timeout = Some(Duration::from_secs(100)));
    send(&mut bench, [holder, waiter.clone()]);
    wait(&mut bench, 70);
    bench.restart();
    send(&mut bench, [waiter]);
    assert!(
        matches!(&refusals(wait(&mut bench, 100))[..], [(30, message)] if message.contains("gave up after 1m 40s"))
    );
}

#[test]
fn a_rank_without_a_number_takes_one_that_is_left() {
    let mut bench = Bench::plain(4);
    let mut ranks = launch(&mut bench, 3, false, None);
    ranks[0].candidates[0].rank.as_mut().unwrap().0.rank = None;
    send(&mut bench, [1, 0, 2].map(|rank| ranks[rank].clone()));
    let rank = |(_, _, reply)| if let Reply::Granted { grant, .. } = reply { Some(grant.rank) } else { None };
    assert_eq!(Vec::from_iter(wait(&mut bench, 1).into_iter().map(rank)), [0, 1, 2].map(Some));
}

#[test]
fn leases_nest_64_deep() {
    let (mut bench, mut mark) = (Bench::plain(1), None);
    for depth in 1..=65 {
        let mut request = bench.request(UID, None);
        request.caller.inherited_mark = mark;
        send(&mut bench, [request]);
        match wait(&mut bench, 0).remove(0).2 {
            Reply::Granted { grant, .. } if depth <= 64 => mark = Some(grant.mark),
            reply => assert!(
                depth == 65 && matches!(reply, Reply::Refused(Refusal::TooDeep)),
                "{depth}: {reply:?}"
            ),
        }
    }
}

#[test]
fn without_an_order_launches_that_span_nodes_start_in_the_order_of_their_arrival() {
    let mut bench = Bench::plain(4);
    let holder = bench.request(UID, None);
    let ranks = [vec![holder], launch(&mut bench, 4, true, None), launch(&mut bench, 2, true, None)].concat();
    send(&mut bench, ranks);
    let replies = wait(&mut bench, 10);
    assert_eq!(replies.iter().filter(|(.., reply)| matches!(reply, Reply::Granted { .. })).count(), 1);
    assert!(replies.iter().any(|(.., reply)| {
        matches!(reply, Reply::Waiting { standing, .. } if standing.reason.contains("an earlier launch that spans nodes"))
    }));
}

#[test]
fn a_launch_that_spans_nodes_waits_a_minute_behind_another_brokers_too() {
    for spans_nodes in [true, false] {
        let mut bench = Bench::plain(4);
        let hold = Hold { since: Stamp(0), uid: Uid(7), broker: 9, spans_nodes };
        let theirs = Locks { held: [(crate::inventory::GpuIndex(0), hold)].into(), ..Locks::default() };
        bench.inputs.push(Input::Locks(Box::new([Locks::default(), theirs])));
        let ranks = launch(&mut bench, 4, true, None);
        send(&mut bench, ranks);
        let refusals = refusals(wait(&mut bench, 100));
        assert_eq!(refusals.len(), if spans_nodes { 4 } else { 0 });
        assert!(
            refusals
                .iter()
                .all(|(after, message)| *after == 60 && message.contains("another broker's launch"))
        );
    }
}
