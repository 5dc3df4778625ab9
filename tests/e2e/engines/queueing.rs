//! Waiting, cancelling and retrying.

use std::{future::poll_fn, task::Poll};

use gpubroker_client::Request;
use gpubroker_proto::v1::{self, acquire_request::Holder};
use tonic::Code;

use super::wire::*;

fn waiting(engine: &Engine, count: usize) -> Vec<String> {
    engine.host.queued(count).waiters.into_iter().map(|waiter| waiter.name).collect()
}

#[test]
fn a_waiter_hears_its_place_as_the_queue_moves() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4));
    let mut first = engine.ask(&request("first", 4, STREAM));
    assert!(engine.reaches(&mut first, 1).reason.contains("needs 4 GPUs"));
    let mut second = engine.ask(&request("second", 4, STREAM));
    engine.reaches(&mut second, 2);

    drop(blocker);
    engine.outcome(&mut first).unwrap();
    engine.reaches(&mut second, 1);
    drop(first);
    assert_eq!(engine.outcome(&mut second).unwrap().set_environment["CUDA_VISIBLE_DEVICES"], "0,1,2,3");
}

#[test]
fn cancelling_a_call_withdraws_a_waiter_whatever_was_to_hold_it() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4));
    for holder in [STREAM, clock(HOUR), Holder::Pid(std::process::id())] {
        let mut updates = engine.ask(&request("cancelled", 1, holder));
        engine.reaches(&mut updates, 1);
        drop(updates);
        engine.host.queued(0);
    }
    drop(blocker);
    engine.host.becomes_idle();
}

#[test]
fn dropping_the_future_at_any_step_leaves_nothing_held() {
    let engine = Engine::new();
    // Each round lets the future run for one more step, until one gets as far as its grant.
    for steps in 1.. {
        let mut future = Box::pin(engine.client.acquire(Request::gpus(4).time_to_live(HOUR)));
        let mut polls = 0;
        let granted = engine.wait(poll_fn(|context| {
            polls += 1;
            if polls > steps { Poll::Ready(None) } else { future.as_mut().poll(context).map(Some) }
        }));
        engine.wait(async { drop(future) });
        if let Some(lease) = granted {
            assert!(steps > 1);
            engine.wait(lease.unwrap().release()).unwrap();
            break;
        }
        engine.host.becomes_idle();
    }
    engine.host.becomes_idle();
}

#[test]
fn dropping_the_future_releases_a_grant_that_it_has_not_read() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4));
    let (queued, is_queued) = tokio::sync::watch::channel(false);
    let on_wait = |_: &v1::Waiting| queued.send(true).unwrap();
    let mut future = Box::pin(engine.client.acquire_reporting(Request::gpus(4).time_to_live(HOUR), on_wait));
    engine.wait(poll_fn(|context| {
        assert!(future.as_mut().poll(context).is_pending());
        if *is_queued.borrow() { Poll::Ready(()) } else { Poll::Pending }
    }));
    engine.wait(blocker.release()).unwrap();
    engine.host.queued(0);
    engine.seat_becomes(v1::SeatState::HeldByTimeToLive);

    engine.wait(async { drop(future) });
    engine.host.becomes_idle();
}

#[test]
fn a_retry_takes_over_the_same_place_and_then_the_same_grant() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4));
    let retried = request("retried", 3, clock(HOUR));
    let mut original = engine.ask(&retried);
    engine.reaches(&mut original, 1);
    let mut later = engine.ask(&request("later", 3, STREAM));
    engine.reaches(&mut later, 2);

    let mut retry = engine.ask(&retried);
    engine.reaches(&mut retry, 1);
    assert_eq!(engine.outcome(&mut original).unwrap_err().code(), Code::Cancelled);
    assert_eq!(waiting(&engine, 2), ["retried", "later"]);

    drop(blocker);
    let grant = engine.outcome(&mut retry).unwrap();
    for is_restarted in [false, true] {
        if is_restarted {
            engine.restart_broker();
        }
        let again = engine.outcome(&mut engine.ask(&retried)).unwrap();
        assert_eq!((&again.lease_id, &again.set_environment), (&grant.lease_id, &grant.set_environment));
        assert_eq!(engine.leases().len(), 1);
    }
}

#[test]
fn waiters_that_come_back_in_reverse_after_a_crash_keep_their_order() {
    let engine = Engine::new();
    let _blocker = engine.lease(Request::gpus(4).time_to_live(HOUR));
    let names = ["first", "second", "third"];
    let mut calls = Vec::new();
    for (name, position) in names.into_iter().zip(1..) {
        let mut updates = engine.ask(&request(name, 4, STREAM));
        engine.reaches(&mut updates, position);
        calls.push(updates);
    }

    engine.restart_broker();
    calls.extend(names.iter().rev().map(|name| engine.ask(&request(name, 4, STREAM))));
    assert_eq!(waiting(&engine, 3), names);
}

#[test]
fn the_library_keeps_waiting_through_a_crash() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4));
    let client = engine.client.clone();
    let waiter = engine.runtime.spawn(async move { client.acquire(Request::gpus(2)).await });
    engine.host.queued(1);

    engine.restart_broker();
    engine.host.queued(1);
    engine.wait(blocker.release()).unwrap();
    assert_eq!(engine.wait(waiter).unwrap().unwrap().gpus(), [0, 1]);
}

#[test]
fn releasing_by_key_withdraws_a_waiter_and_is_safe_to_repeat() {
    let engine = Engine::new();
    let _blocker = engine.lease(Request::gpus(4));
    let mut updates = engine.ask(&request("unwanted", 1, STREAM));
    engine.reaches(&mut updates, 1);
    for _ in 0..2 {
        assert_eq!(engine.release(key("unwanted"), false).unwrap(), []);
    }
    assert_eq!(engine.outcome(&mut updates).unwrap_err().code(), Code::Cancelled);
}
