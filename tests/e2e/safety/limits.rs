//! Each limit holds, and past it the refusal names it. The broker runs under a memory cap.

use gpubroker_client::{Client, Request};
use gpubroker_proto::v1;
use tokio::task::JoinSet;
use tonic::Code;

use crate::support::*;

const CAPPED: &str = "prlimit --data=600000000 gpubroker";

fn capped_broker(node: &str) -> (Host, Job, Client) {
    let host = Host::simulating(node);
    let broker = host.start(&format!("{CAPPED} serve --log warn"));
    wait_for("the socket", || host.socket().exists().then_some(()));
    let client = host.client();
    (host, broker, client)
}

/// Without this process's environment, which is most of a request.
fn bare(request: v1::AcquireRequest) -> Request {
    v1::AcquireRequest { caller: Some(v1::Caller::default()), ..request }.into()
}

#[tokio::test]
async fn a_launch_may_have_4096_ranks() {
    let (host, mut broker, client) = capped_broker("p4d");
    let mut launch = JoinSet::new();
    for _ in 0..4096 {
        let (client, launch_of_all) =
            (client.clone(), Some(v1::Launch { ranks: 4096, ..Default::default() }));
        launch.spawn(async move {
            client
                .acquire(bare(v1::AcquireRequest { launch: launch_of_all, ..Default::default() }))
                .await
                .unwrap()
                .gpus()[0]
        });
    }
    let gpus = launch.join_all().await;
    assert_eq!([0, 7].map(|gpu| gpus.iter().filter(|&&given| given == gpu).count()), [512, 512]);
    host.run("gpubroker-shim --ranks 4097 true").fails(125, &["4097", "the limit is 4096"]);
    assert!(!broker.has_ended());
}

#[tokio::test]
async fn a_user_may_have_20000_waiters() {
    let (_host, mut broker, client) = capped_broker("p4d");
    let _everything = client.acquire(Request::gpus(8)).await.unwrap();
    let mut waiters = JoinSet::new();
    for _ in 0..20_001 {
        let client = client.clone();
        waiters.spawn(async move { client.acquire(bare(v1::AcquireRequest::default())).await });
    }
    let refusal = waiters.join_next().await.unwrap().unwrap().unwrap_err();
    assert!(
        refusal.code() == Some(Code::ResourceExhausted) && refusal.to_string().contains("20000 waiters"),
        "{refusal}"
    );
    let status = client.status().await.unwrap();
    assert_eq!((status.waiter_count, status.waiters.len()), (20_000, 1000));
    assert!(!broker.has_ended());
}

#[tokio::test]
async fn a_message_may_have_1_mib_and_a_name_256_bytes() {
    let (host, _broker, client) = capped_broker("p4d");
    let of_size = |bytes| bare(v1::AcquireRequest { command: "x".repeat(bytes), ..Default::default() });
    client.acquire(of_size(1_000_000)).await.unwrap();
    assert!(client.acquire(of_size(1 << 20)).await.unwrap_err().to_string().contains("1048576"));
    host.run(&format!("gpubroker run --name {} true", "n".repeat(256))).ok();
    host.run(&format!("gpubroker run --name {} true", "n".repeat(257)))
        .fails(125, &["257", "the limit is 256"]);
}

#[test]
fn a_node_may_have_256_gpus_and_its_file_16_mib() {
    let host = Host::bare();
    let node = |gpus: u32| {
        let gpu =
            |index| format!("<pci busid=\"{index:04x}:01:00.0\" class=\"0x030200\" vendor=\"0x10de\"/>\n");
        format!(
            "<system version=\"1\"><cpu numaid=\"0\" affinity=\"ffff\">\n{}</cpu></system>",
            (0..gpus).map(gpu).collect::<String>()
        )
    };
    host.write("256.xml", &node(256));
    host.write("257.xml", &node(257));
    assert_eq!(
        host.granted(&format!("{CAPPED} run --simulate 256.xml --gpus 200"))[0].gpus().split(',').count(),
        200
    );
    host.run(&format!("{CAPPED} run --simulate 257.xml true")).fails(125, &["257", "256"]);
    host.run(&format!("truncate -s 10G huge.xml; {CAPPED} run --simulate huge.xml true"))
        .fails(125, &["16 MiB"]);
}

#[tokio::test]
async fn a_user_may_have_20000_seats() {
    let (_host, mut broker, client) = capped_broker("p4d");
    let request = || {
        let options = v1::Options { amount: Some(v1::options::Amount::Gpus(0)), ..Default::default() };
        bare(v1::AcquireRequest { options: Some(options), ..Default::default() })
    };
    for _ in 0..20 {
        let batch = JoinSet::from_iter(
            (0..1000)
                .map(|_| client.clone())
                .map(|client| async move { client.acquire(request()).await.map(drop) }),
        );
        assert!(batch.join_all().await.iter().all(Result::is_ok));
    }
    assert!(client.acquire(request()).await.unwrap_err().to_string().contains("20000 seats"));
    assert!(!broker.has_ended());
}

#[tokio::test]
async fn leases_nest_64_deep() {
    let (host, mut broker, _client) = capped_broker("p4d");
    host.run(&format!("{} true", "gpubroker-shim ".repeat(64))).ok();
    host.run(&format!("{} true", "gpubroker-shim ".repeat(65))).fails(125, &["64 deep", "runs itself"]);
    host.becomes_idle();
    assert!(!broker.has_ended());
}

#[test]
fn a_launch_that_meets_the_limit_on_descriptors_fails_whole_with_the_cause() {
    let host = Host::simulating("p4d");
    let broker = host.start("prlimit --nofile=128:128 gpubroker serve");
    broker.says("serving");
    let with_a_launcher =
        "seq 0 63 | xargs -P 0 -I % env PALS_APID=1 PALS_LOCAL_SIZE=64 PALS_LOCAL_RANKID=% gpubroker-shim";
    for launch in [with_a_launcher, &ranks(64, "")] {
        let outcome = host.run(&format!("{launch} hold never"));
        outcome.fails(123, &["connections to the broker, which is the limit", "ulimit -Hn"]);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:#?}");
    }
    assert!(host.seats_so_far("never").is_empty());
    assert_eq!(host.granted(&ranks(8, "")).len(), 8);
}

#[test]
fn a_new_broker_takes_little_memory() {
    let host = Host::simulating("p4d");
    host.run("gpubroker run true").ok();
    let line = format!("awk '/^RssAnon:/ {{ print $2 }}' /proc/{}/status", host.status().broker_pid);
    let kilobytes: u32 = host.run(&line).ok().parse().unwrap();
    assert!(kilobytes < 20_000, "{kilobytes} kB");
}
