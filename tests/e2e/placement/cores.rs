//! Binding. The real machine has few CPUs, so tests of many state each rank's binding over gRPC.

use gpubroker_proto::v1;

use crate::support::*;

fn real_cpus() -> String {
    Host::bare().run("sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status").ok().to_owned()
}

/// The seats of a launch whose ranks have these bindings and keep them.
async fn kept(host: &Host, bindings: Vec<Vec<u32>>) -> Vec<v1::Seat> {
    kept_with(host, None, bindings).await
}

async fn kept_with(
    host: &Host,
    amount: Option<v1::options::Amount>,
    bindings: Vec<Vec<u32>>,
) -> Vec<v1::Seat> {
    let (client, size) = (host.client(), bindings.len() as u32);
    let mut requests = tokio::task::JoinSet::new();
    for (rank, affinity) in (0..).zip(bindings) {
        let request = v1::AcquireRequest {
            options: Some(v1::Options { bind: v1::Bind::Keep.into(), amount, ..Default::default() }),
            caller: Some(v1::Caller { affinity, ..Default::default() }),
            launch: Some(v1::Launch {
                ranks: size,
                rank_variable: Some(v1::RankVariable { name: "R".into(), value: rank }),
                ..Default::default()
            }),
            ..Default::default()
        };
        let client = client.clone();
        requests.spawn(async move { client.acquire(request.into()).await.unwrap().grant().clone() });
    }
    let grants = requests.join_all().await;
    assert!(grants.iter().all(|grant| grant.bind_cpus.is_empty()));
    let mut seats: Vec<v1::Seat> = grants.into_iter().filter_map(|grant| grant.seat).collect();
    seats.sort_by_key(|seat| seat.rank);
    seats
}

#[tokio::test]
async fn ranks_kept_on_perlmutters_first_cores_get_its_last_gpu() {
    let in_blocks = |rank: u32| rank;
    let round_the_numa_nodes = |rank: u32| rank % 4 * 16 + rank / 4;
    for core_of in [in_blocks, round_the_numa_nodes] {
        let seats =
            kept(&Host::simulating("perlmutter"), (0..64).map(|rank| vec![core_of(rank)]).collect()).await;
        for seat in seats {
            assert_eq!(
                (seat.gpus[0].index, seat.cpus),
                (3 - core_of(seat.rank) / 16, core_of(seat.rank).to_string())
            );
        }
    }
}

#[tokio::test]
async fn a_rank_kept_on_frontiers_core_1_gets_gpu_4_and_its_nic() {
    let seats = kept(&Host::simulating("frontier"), vec![vec![1]]).await;
    assert_eq!((seats[0].gpus[0].index, seats[0].nics[0].bus_id.as_str()), (4, "0000:d5:00.0"));
}

#[tokio::test]
async fn a_rank_whose_nearest_gpu_is_taken_takes_nobody_elses_nearest() {
    let seats = kept(&Host::simulating("perlmutter"), vec![vec![48], vec![49], vec![32], vec![16]]).await;
    assert_eq!(seats.iter().map(|seat| seat.gpus[0].index).collect::<Vec<_>>(), [0, 3, 1, 2]);
}

#[test]
fn keep_leaves_a_real_binding_alone() {
    let machine = Machine::like("frontier");
    let first = real_cpus().split(['-', ',']).next().unwrap().to_owned();
    let seat = &machine.granted(&format!("taskset -c {first} gpubroker-shim --bind keep"))[0];
    assert_eq!((seat.get("AFFINITY"), seat.get("GPUBROKER_LEASE_CPUS")), (first.as_str(), first.as_str()));
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI")]
fn two_concurrent_one_rank_mpiruns_really_run_on_different_cores() {
    let machine = Machine::like("p4d");
    let _launches =
        ["a", "b"].map(|tag| machine.holding("TMPDIR=$(mktemp -d) mpirun.openmpi -n 1 gpubroker-shim", tag));
    let cpus = ["a", "b"].map(|tag| {
        let seat = machine.seat(tag);
        assert_eq!(seat.get("AFFINITY"), seat.get("GPUBROKER_LEASE_CPUS"));
        seat.get("AFFINITY").parse::<gpubroker_broker::inventory::CpuSet>().unwrap()
    });
    assert!(!cpus[0].intersects(&cpus[1]), "{cpus:?}");
}

#[test]
fn run_binds_only_when_asked_and_a_simulation_never_does() {
    let machine = Machine::like("p4d");
    assert_eq!(machine.granted("gpubroker run")[0].get("AFFINITY"), real_cpus());
    let seat = &machine.granted("gpubroker run --cores 1")[0];
    assert_eq!(seat.get("AFFINITY"), seat.get("GPUBROKER_LEASE_CPUS"));
    assert_ne!(seat.get("AFFINITY"), real_cpus());

    let seat = &Host::simulating("p4d").granted("gpubroker run --cores 2 --from 4")[0];
    assert_eq!(
        (seat.get("AFFINITY"), seat.get("GPUBROKER_LEASE_CPUS")),
        (real_cpus().as_str(), "24-25,72-73")
    );
}

#[test]
fn near_cores_are_split_among_gpus_and_then_by_share() {
    let host = Host::simulating("p4d");
    let _jobs =
        [("--gpus 0.5", "half"), ("--gpus 0.5", "rest"), ("--gpus 2", "pair")].map(|(options, tag)| {
            let job = host.holding(&format!("gpubroker run --bind cores --from 0-3 {options}"), tag);
            host.seat(tag);
            job
        });
    let cpus = ["half", "rest", "pair"].map(|tag| host.seat(tag).get("GPUBROKER_LEASE_CPUS").to_owned());
    assert_eq!(cpus, ["0-2,48-50", "3-5,51-53", "12-23,60-71"]);
}

#[tokio::test]
async fn kept_ranks_with_several_gpus_each_get_their_nearest_among_them() {
    for (node, count, cores, expected) in [
        ("perlmutter", 2, &[1][..], &[&[0, 3][..]][..]),
        ("perlmutter", 2, &[1, 48], &[&[1, 3], &[0, 2]]),
        ("frontier", 3, &[1], &[&[1, 4, 5]]),
        ("frontier", 4, &[1], &[&[4, 5, 6, 7]]),
    ] {
        let bindings = cores.iter().map(|&core| vec![core]).collect();
        let seats =
            kept_with(&Host::simulating(node), Some(v1::options::Amount::Gpus(count)), bindings).await;
        let gpus = seats.iter().map(|seat| Vec::from_iter(seat.gpus.iter().map(|gpu| gpu.index)));
        assert_eq!(Vec::from_iter(gpus), expected, "{node} {count}");
    }
}

#[test]
fn a_gpu_whose_near_cores_are_all_taken_comes_after_its_equals() {
    let host = Host::simulating("p4d");
    let _cpu_job = host.holding("gpubroker run --gpus 0 --cores 24", "cpu");
    assert_eq!(host.seat("cpu").get("GPUBROKER_LEASE_CPUS"), "0-23,48-71");
    for (options, gpus) in [("", "4"), ("--gpus 2", "4,5"), ("--gpus 0.5", "4")] {
        assert_eq!(host.granted(&format!("gpubroker run {options}"))[0].gpus(), gpus);
        host.status_when("one lease", |status| status.leases.len() == 1);
    }
}
