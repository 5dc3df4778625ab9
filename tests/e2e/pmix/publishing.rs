//! What a real PMIx client reads under `--pmix`.

use super::*;

const KEYS: [(&str, &str); 8] = [
    ("PMIX_DEVICE_ID", "GPUBROKER_LEASE_UUIDS"),
    ("gpubroker.gpu.uuid", "GPUBROKER_LEASE_UUIDS"),
    ("gpubroker.lease", "GPUBROKER_LEASE"),
    ("gpubroker.gpus", "GPUBROKER_LEASE_GPUS"),
    ("gpubroker.gpu.pci", "GPUBROKER_LEASE_GPU_PCI"),
    ("gpubroker.nics", "GPUBROKER_LEASE_NICS"),
    ("gpubroker.nic.pci", "GPUBROKER_LEASE_NIC_PCI"),
    ("gpubroker.cpus", "GPUBROKER_LEASE_CPUS"),
];
/// Makes a client load Open MPI 5's own libpmix.
const PMIX_5: &str = "env LD_LIBRARY_PATH=$GPUBROKER_TEST_TOOLS/openmpi5/lib/openmpi";

fn with_client(node: &str) -> Host {
    let host = Host::simulating(node);
    let flags = "-Wall -Werror -isystem /usr/lib/$(cc -dumpmachine)/pmix2/include";
    host.run(&format!("cc {flags} {} -lpmix -o client", source("e2e/pmix/client.c"))).ok();
    // A wrapper that forks, as users' do.
    host.write("rank", "#!/bin/sh\nhold rank && ./client \"$@\" && true\n");
    host
}

/// `run` is given the command, and runs it as `count` ranks.
#[track_caller]
fn every_rank_reads_every_seat(host: &Host, count: usize, run: impl Fn(&str) -> Outcome) -> Vec<Seat> {
    host.run("rm -rf seats/rank").ok();
    let outcome = run(&format!("./rank {}", KEYS.map(|(key, _)| key).join(" ")));
    outcome.ok();
    let seats = host.seats("rank", count);
    let line =
        |seat: &Seat| format!("{} {}", seat.get("PMIX_RANK"), KEYS.map(|key| seat.get(key.1)).join(" "));
    let mut expected: Vec<String> = seats.iter().flat_map(|seat| vec![line(seat); count]).collect();
    expected.sort();
    assert_eq!(sorted_lines(&outcome), expected);
    seats
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI and PMIx")]
fn a_client_reads_its_own_and_its_peers_seats() {
    let host = with_client("p4d");
    let uuids: Vec<String> = host.status().gpus.into_iter().map(|gpu| gpu.gpu.unwrap().uuid).collect();
    for (mpirun, library) in [(OPEN_MPI_4, ""), (OPEN_MPI_5, PMIX_5)] {
        for fence in ["", "TEST_LAZY=1"] {
            let launch = format!("{fence} {mpirun} -n 3 gpubroker-shim --pmix --gpus 2 {library}");
            let seats = every_rank_reads_every_seat(&host, 3, |rank| host.run(&format!("{launch} {rank}")));
            assert_eq!(seats[1].get("GPUBROKER_LEASE_UUIDS"), uuids[2..4].join(","));
            host.becomes_idle();
        }
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI and PMIx")]
fn the_hook_publishes_too() {
    let host = with_client("p4d");
    let launch = format!(". {}; GPUBROKER_PMIX=1 {OPEN_MPI_4} -n 2", source("../deploy/hooks/openmpi.sh"));
    every_rank_reads_every_seat(&host, 2, |rank| host.run(&format!("{launch} {rank}")));
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_client_under_prun_reads_them_too() {
    let host = with_client("p4d");
    let _dvm = host.dvm();
    let launch = format!("{PRUN} -n 3 gpubroker-shim --pmix {PMIX_5}");
    every_rank_reads_every_seat(&host, 3, |rank| host.run(&format!("{launch} {rank}")));
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs MPI, PMIx and root")]
fn a_client_reads_the_seats_on_other_nodes() {
    let mut host = with_client("perlmutter");
    let nodes = host.start("with-nodes 2");
    nodes.says("ready");
    host.set("TEST_NODES_PID", nodes.pid().to_string());
    // The nodes share their processes, which a broker that started later would take for its own jobs.
    host.run("on-node node1 gpubroker status").ok();
    // So that the nodes' seats differ.
    let _other = host.holding("on-node node2 gpubroker run --gpus 2", "other");
    host.seat("other");
    let version_4 = "--mca plm_rsh_agent on-node --mca oob_tcp_if_include eth0 --mca rtc ^hwloc";
    for (mpirun, library) in [
        (format!("{OPEN_MPI_4} {version_4}"), ""),
        (format!("{OPEN_MPI_5} --prtemca plm_ssh_agent on-node"), PMIX_5),
    ] {
        for fence in ["", "TEST_LAZY=1"] {
            let launch =
                format!("{mpirun} -H node1:2,node2:2 -N 2 gpubroker-shim --pmix env {fence} {library}");
            let run = |rank: &str| host.run(&format!("on-node node1 '{launch} {rank}'"));
            let seats = every_rank_reads_every_seat(&host, 4, run);
            assert_eq!(column(&seats, "GPUBROKER_LEASE_GPUS"), ["0", "2", "1", "3"]);
        }
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI and PMIx")]
fn mpi_init_publishes_the_seat_and_still_works() {
    let host = with_client("p4d");
    for (mpirun, mpicc) in
        [(OPEN_MPI_4, "mpicc.openmpi"), (OPEN_MPI_5, "OMPI_CC=cc $GPUBROKER_TEST_TOOLS/openmpi5/bin/mpicc")]
    {
        let pmix = "-isystem /usr/lib/$(cc -dumpmachine)/pmix2/include";
        host.run(&format!("{mpicc} {pmix} {} -o app", source("e2e/pmix/mpi.c"))).ok();
        // With the second, a rank asks for a peer's addresses when it needs them, and our early commit
        // must not pass for the peer's own.
        for exchange in ["", "OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0"] {
            let outcome = host.run(&format!("{exchange} {mpirun} -n 3 gpubroker-shim --pmix ./app"));
            assert_eq!(sorted_lines(&outcome), ["0 is 0", "1 is 1", "2 is 2"]);
            host.becomes_idle();
        }
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI and PMIx")]
fn nothing_is_published_without_the_option_or_by_a_launch_inside_the_rank() {
    let host = with_client("p4d");
    let client = "env TEST_OPTIONAL=1 ./client gpubroker.gpus";
    assert_eq!(host.run(&format!("{OPEN_MPI_4} -n 1 gpubroker-shim {client}")).ok(), "0 missing");
    let inner = format!("{OPEN_MPI_5} -n 1 {PMIX_5} {client}");
    assert_eq!(host.run(&format!("{OPEN_MPI_5} -n 1 gpubroker-shim --pmix {inner}")).ok(), "0 missing");
}
