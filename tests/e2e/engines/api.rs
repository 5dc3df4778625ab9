//! Listing, status codes, and the standard services.

use std::time::Duration;

use gpubroker_client::Request;
use gpubroker_proto::v1::{self, acquire_request::Holder};
use tonic::{Code, codegen::tokio_stream};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use super::wire::*;

#[test]
fn the_list_has_the_live_leases_oldest_first() {
    let engine = Engine::new();
    let [old, ended, new] =
        ["old", "ended", "new"].map(|name| engine.lease(Request::fraction(1, 2).name(name)));
    engine.wait(ended.release()).unwrap();
    engine.host.status_when("two leases", |status| status.leases.len() == 2);
    let leases = engine.leases();
    let listed = leases.iter().map(|lease| (&*lease.id, &*lease.name, lease.seats[0].gpus[0].share));
    assert_eq!(Vec::from_iter(listed), [(old.id(), "old", 0.5), (new.id(), "new", 0.5)]);
}

#[test]
fn each_refusal_has_its_documented_code_and_says_why() {
    let engine = Engine::new();
    let blocker = engine.lease(Request::gpus(4).key("taken"));
    for (request, code, words) in [
        (Request::fraction(1, 0), Code::InvalidArgument, "from 0.001 to 1"),
        (Request::gpus(1).among("9"), Code::InvalidArgument, "9"),
        (Request::gpus(1).time_to_live(Duration::ZERO), Code::InvalidArgument, "above zero"),
        (Request::gpus(1).key("taken").time_to_live(HOUR), Code::InvalidArgument, "key is in use"),
        (Request::gpus(5), Code::FailedPrecondition, "only 4"),
        (Request::gpus(1).timeout(Duration::ZERO), Code::DeadlineExceeded, "0 free"),
        (Request::gpus(1).held_by_pid(u32::MAX), Code::NotFound, "no process"),
        (Request::gpus(1).name("x".repeat(257)), Code::ResourceExhausted, "limit is 256"),
        (Request::gpus(1).key("x".repeat(257)), Code::ResourceExhausted, "limit is 256"),
    ] {
        let error = engine.wait(engine.client.acquire(request)).unwrap_err();
        assert!(error.code() == Some(code) && error.to_string().contains(words), "{code:?}: {error:?}");
    }
    assert_eq!(engine.renew(blocker.id(), None).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(engine.renew("unknown", None).unwrap_err().code(), Code::NotFound);
    assert_eq!(engine.release(id("unknown"), false).unwrap_err().code(), Code::NotFound);
    let no_target = engine.wait(engine.stub().release(v1::ReleaseRequest::default()));
    assert_eq!(no_target.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(engine.leases().len(), 1);
}

#[test]
fn stopping_the_broker_aborts_waiters() {
    let engine = Engine::new();
    let _blocker = engine.lease(Request::gpus(4).time_to_live(HOUR));
    let mut updates = engine.ask(&request("waiter", 1, Holder::Pid(std::process::id())));
    engine.reaches(&mut updates, 1);
    engine.host.run("gpubroker stop").ok();
    assert_eq!(engine.outcome(&mut updates).unwrap_err().code(), Code::Aborted);
}

#[test]
fn the_health_service_says_that_it_serves() {
    let engine = Engine::new();
    let mut health = HealthClient::new(engine.channel());
    for service in ["", "gpubroker.v1.Broker"] {
        let answer = engine.wait(health.check(HealthCheckRequest { service: service.into() })).unwrap();
        assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
    }
}

#[test]
fn reflection_lists_and_describes_the_service() {
    let engine = Engine::new();
    let mut reflection = ServerReflectionClient::new(engine.channel());
    let mut ask = |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let mut answers =
            engine.wait(reflection.server_reflection_info(tokio_stream::once(request))).unwrap();
        engine.wait(answers.get_mut().message()).unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) = ask(MessageRequest::ListServices(String::new())) else {
        panic!("no list")
    };
    assert!(list.service.iter().any(|service| service.name == "gpubroker.v1.Broker"));
    let described = ask(MessageRequest::FileContainingSymbol("gpubroker.v1.Broker.Acquire".into()));
    assert!(matches!(described, MessageResponse::FileDescriptorResponse(_)), "{described:?}");
}
