//! The one queue: reservations, and the ranks that take them up.

use std::time::Duration;

use gpubroker_client::{Allocation, Client, Job as Wanted, Reservation};
use tonic::Code;

use super::*;

/// For a command line whose ranks are to take it up.
fn variables(reservation: &Reservation) -> String {
    reservation.environment().iter().map(|(name, value)| format!("export {name}={value}; ")).collect()
}

fn with(change: impl FnOnce(&mut v1::Options)) -> v1::Options {
    let mut options = v1::Options::default();
    change(&mut options);
    options
}

/// A node of 8 GPUs by itself, and one that is a whole allocation. The same holds on both.
fn both() -> [(Host, Client); 2] {
    [false, true].map(|is_member| {
        let host = Host::simulating("p4d");
        if is_member {
            host.run("gpubroker serve --detach --allocation shared --listen 127.0.0.1").ok();
        }
        let client = host.client();
        (host, client)
    })
}

/// Returns once the job has heard its id.
async fn queued(
    client: &Client,
    job: Wanted,
) -> (String, tokio::task::JoinHandle<Result<Reservation, gpubroker_client::Error>>) {
    let (client, (sender, mut ids)) = (client.clone(), tokio::sync::mpsc::unbounded_channel());
    let job =
        tokio::spawn(async move { client.reserve_reporting(job, |it| _ = sender.send(it.id.clone())).await });
    (ids.recv().await.expect("it did not wait"), job)
}

/// The runtime must go on meanwhile, as it carries the calls.
async fn beside<T: Send + 'static>(host: Host, act: impl FnOnce(&Host) -> T + Send + 'static) -> (Host, T) {
    tokio::task::spawn_blocking(move || {
        let outcome = act(&host);
        (host, outcome)
    })
    .await
    .unwrap()
}

#[tokio::test]
async fn ranks_are_served_from_their_reservation_which_then_lasts_exactly_as_long_as_they_do() {
    for (host, client) in both() {
        let halves = with(|it| {
            it.amount = Some(v1::options::Amount::Fraction(v1::Fraction { numerator: 1, denominator: 2 }))
        });
        let reservation = client.reserve(Wanted::ranks(3).options(halves)).await.unwrap();
        assert_eq!(Vec::from_iter(reservation.hosts().iter().map(|host| host.ranks)), [3]);
        let (_, waiter) = queued(&client, Wanted::ranks(8)).await;

        let gate = host.gate("job");
        let job = host.start(&(variables(&reservation) + &ranks(3, "--gpus 0.5 --timeout 0 hold job")));
        let seats = host.seats("job", 3);
        let mut gpus = column(&seats, "GPUBROKER_LEASE_GPUS");
        gpus.sort_unstable();
        assert_eq!(gpus, ["0", "0", "1"]);
        assert!(host.run("gpubroker status").ok().contains("the leases inside it"));
        let leases = host.status().leases;
        assert_eq!((&*leases[0].id, &*leases[1].parent_lease_id), (reservation.id(), reservation.id()));
        let shares = Vec::from_iter(leases[0].seats[0].gpus.iter().map(|gpu| gpu.share));
        assert_eq!(shares, [1.0, 0.5]);

        drop(gate);
        job.finish().ok();
        let next = waiter.await.unwrap().unwrap();
        host.run(&(variables(&reservation) + "gpubroker-shim true")).fails(125, &["has no reservation"]);
        drop(next);
        beside(host, Host::becomes_idle).await;
    }
}

#[tokio::test]
async fn nothing_stays_reserved_for_a_client_that_has_gone_or_ranks_that_never_come() {
    for (host, client) in both() {
        let first = client.reserve(Wanted::ranks(8)).await.unwrap();
        let (_, leaves) = queued(&client, Wanted::ranks(8)).await;
        leaves.abort();
        drop(first);
        let _unused =
            client.reserve(Wanted::ranks(8).start_within(Duration::from_millis(200))).await.unwrap();
        beside(host, Host::becomes_idle).await;
    }
}

#[tokio::test]
async fn a_job_that_cannot_be_served_says_why_and_a_dry_run_takes_nothing() {
    for (host, client) in both() {
        let refusal = async |job| client.reserve(job).await.unwrap_err();
        let wide = refusal(Wanted::ranks(9)).await;
        assert_eq!(wide.code(), Some(Code::FailedPrecondition));
        assert!(
            wide.to_string().contains("9 GPUs for 9 ranks wanted") && wide.to_string().contains(" 8 "),
            "{wide}"
        );
        let spread = refusal(Wanted::ranks(4).ranks_per_node(2)).await.to_string();
        assert!(spread.starts_with("2 nodes") && spread.contains(" 1"), "{spread}");
        assert_eq!(refusal(Wanted::ranks(0)).await.code(), Some(Code::InvalidArgument));

        let _all = client.reserve(Wanted::ranks(8)).await.unwrap();
        let hasty = refusal(Wanted::ranks(1).options(with(|it| it.timeout = Some(Default::default())))).await;
        assert!(hasty.is_timeout() && hasty.to_string().contains("needs 1 GPU, with 0 free"), "{hasty}");
        assert_eq!(client.reserve(Wanted::ranks(5).dry_run()).await.unwrap().hosts()[0].ranks, 5);
        assert_eq!(host.status().leases.len(), 1);
    }
}

#[tokio::test]
async fn cancel_and_time_limits_reach_a_job_that_waits_or_runs() {
    for (host, client) in both() {
        let limited = with(|it| it.time_limit = Duration::from_secs(3).try_into().ok());
        let gate = host.gate("job");
        let running = client.reserve(Wanted::ranks(8)).await.unwrap();
        let job = host.start(&(variables(&running) + "exec gpubroker-shim hold job"));
        host.seat("job");
        let (id, cancelled) = queued(&client, Wanted::ranks(1)).await;
        assert_eq!(host.run(&format!("gpubroker cancel {}", &id[..8])).ok(), format!("withdrew {id}"));
        assert_eq!(cancelled.await.unwrap().unwrap_err().code(), Some(Code::Cancelled));

        host.run(&format!("gpubroker cancel {}", running.id())).ok();
        let next = client.reserve(Wanted::ranks(8).options(limited)).await.unwrap();
        assert!(!job.finish().status.success());
        host.run(&(variables(&next) + "gpubroker-shim sleep 100; exit $?")).fails(143, &[]);
        drop(gate);
    }
}

#[tokio::test]
async fn a_waiting_job_has_an_estimate_takes_a_priority_and_is_cancelled_by_its_programs_name() {
    for (host, client) in both() {
        let limited = with(|it| it.time_limit = Duration::from_secs(3600).try_into().ok());
        let running = client.reserve(Wanted::ranks(8).options(limited)).await.unwrap();
        let (first, cancelled) = queued(&client, Wanted::ranks(8).command("./solver input")).await;
        let (second, _stays) = queued(&client, Wanted::ranks(8).command("./other")).await;
        let queue = client.reservations().get_queue(v1::GetQueueRequest {}).await.unwrap().into_inner();
        let waiter = queue.waiters.into_iter().chain(host.status().waiters).next().unwrap();
        let start = std::time::SystemTime::try_from(waiter.expected_start.unwrap()).unwrap();
        let wait = start.duration_since(std::time::SystemTime::now()).unwrap().as_secs();
        assert!((3400..=3600).contains(&wait), "{wait}");

        let set = host.run(&format!("gpubroker priority {} -3", &second[..8]));
        assert_eq!(set.ok(), format!("{second} has priority -3"));
        host.run(&format!("gpubroker priority {} 1", running.id())).fails(125, &[running.id()]);
        assert_eq!(host.run("gpubroker cancel --name solver").ok(), format!("withdrew {first}"));
        assert_eq!(cancelled.await.unwrap().unwrap_err().code(), Some(Code::Cancelled));
    }
}

#[tokio::test]
async fn a_dry_run_that_needs_a_drained_gpu_says_what_to_do() {
    let [_, (host, client)] = both();
    host.run("gpubroker drain 0").ok();
    let refusal = client.reserve(Wanted::ranks(8).dry_run()).await.unwrap_err().to_string();
    assert!(refusal.contains("out of service") && refusal.contains("drop --dry-run"), "{refusal}");
}

#[tokio::test]
async fn a_node_offers_only_the_gpus_that_its_brokers_starter_may_use() {
    let host = Host::simulating("p4d");
    host.run("CUDA_VISIBLE_DEVICES=2,5 gpubroker serve --detach --allocation shared --listen 127.0.0.1").ok();
    let allocation = Allocation::open(host.path("shared")).unwrap();
    let refusal = allocation.reserve(Wanted::ranks(3)).await.unwrap_err().to_string();
    assert!(refusal.contains("can give 2 GPUs"), "{refusal}");
    let _both = allocation.reserve(Wanted::ranks(2)).await.unwrap();
    assert_eq!(Vec::from_iter(host.status().leases[0].seats[0].gpus.iter().map(|gpu| gpu.index)), [2, 5]);
}

impl Cluster {
    fn submit(&self, node: usize, arguments: &str) -> Job {
        self.on(
            node,
            &format!("GPUBROKER_ALLOCATION=shared gpubroker launch --launcher \"{MPICH}\" {arguments}"),
        )
    }

    #[track_caller]
    fn queue_when(&self, what: &str, is_reached: impl Fn(&v1::Queue) -> bool) -> v1::Queue {
        wait_for(what, || {
            let printed = self.on(1, "gpubroker status --all-nodes --json").finish().stdout;
            let all: v1::AllocationStatus = gpubroker_broker::view::json::from_line(printed.as_bytes())?;
            all.queue.filter(&is_reached)
        })
    }
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn when_the_coordinator_is_killed_jobs_run_on_and_waiters_keep_their_order() {
    let cluster = Cluster::new(3);
    let gate = cluster.gate("running");
    let running = cluster.submit(3, "-n 12 hold running");
    cluster.seats("running", 12);
    let waiters = [1, 2, 3, 4].map(|number| {
        let job = cluster.submit(1 + number % 2, &format!("-n 8 occupy sh -c 'echo {number} >> order'"));
        cluster.queue_when("one more waiter", |queue| queue.waiters.len() == number);
        job
    });
    let ids = |queue: v1::Queue| Vec::from_iter(queue.waiters.into_iter().map(|waiter| waiter.id));
    let came = ids(cluster.queue_when("the first coordinator", |queue| queue.coordinator == "node3"));
    cluster.on(2, &format!("gpubroker priority {} 5", came[1])).finish().ok();
    let before = ids(cluster.queue_when("the new order", |queue| queue.waiters[0].id == came[1]));
    let shown = cluster.on(2, "gpubroker status --all-nodes").finish();
    assert!(shown.ok().contains("kept by node3: 4 waiting") && shown.ok().contains(&before[3]), "{shown:#?}");

    let coordinator = cluster.node_when(3, "a broker", |_| true).broker_pid;
    cluster.on(3, &format!("kill -9 {coordinator}")).finish().ok();
    assert_eq!(ids(cluster.queue_when("the waiters' return", |queue| queue.waiters.len() == 4)), before);
    cluster.on(2, &format!("gpubroker cancel {}", before[2])).finish().ok();
    drop(gate);
    running.finish().ok();
    assert_eq!(waiters.map(|job| job.finish().status.code()), [0, 0, 125, 0].map(Some));
    assert_eq!(cluster.run("uniq order | xargs").ok(), "2 1 4");
    cluster.on(3, "gpubroker run true").finish().ok();
    cluster.all_become_idle();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI and root")]
fn a_job_gets_a_node_whose_own_queue_is_never_empty() {
    let cluster = Cluster::new(2);
    let stream = "until [ -e done ]; do gpubroker run --gpus 4 occupy sleep 0.2 || exit; done";
    let streams = [0; 3].map(|_| cluster.on(2, stream));
    cluster.node_when(2, "a waiter", |status| status.waiter_count > 0);
    cluster.submit(1, "-n 8 occupy touch done").finish().ok();
    streams.into_iter().for_each(|stream| _ = stream.finish().ok());
    cluster.all_become_idle();
}
