//! Launchers that give a rank only `PMIX_RANK` and `PMIX_NAMESPACE`.

use super::*;

const MPICC: &str = "OMPI_CC=cc $GPUBROKER_TEST_TOOLS/prrte/bin/mpicc";
/// Open MPI 4 then stands for any launcher on PMIx 4.
const ONLY_PMIX: &str = "env -u OMPI_COMM_WORLD_LOCAL_RANK -u OMPI_COMM_WORLD_LOCAL_SIZE";

fn gpus(seats: &[Seat]) -> Vec<&str> {
    let mut gpus = column(seats, "GPUBROKER_LEASE_GPUS");
    gpus.sort();
    gpus
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_prun_is_granted_whole_or_not_at_all() {
    let host = Host::simulating("p4d");
    let _dvm = host.dvm();
    let (gate, first) = host.holding(&format!("{PRUN} -n 6 gpubroker-shim"), "first");
    assert_eq!(gpus(&host.seats("first", 6)), ["0", "1", "2", "3", "4", "5"]);
    // It inherits the variables of an mpirun and of a step, which describe other launches.
    let outer = "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1 SLURM_LOCALID=0 SLURM_STEP_ID=0";
    let second = host.start(&format!("{PRUN} -n 6 env {outer} gpubroker-shim hold second"));
    second.says("waiting: needs 6 GPUs, with 2 free");
    assert_eq!(host.status().leases.len(), 1);
    drop(gate);
    let seats = host.seats("second", 6);
    assert_eq!(column(&seats, "GPUBROKER_LEASE"), [seats[0].lease(); 6]);
    first.finish().ok();
    second.finish().ok();
    host.becomes_idle();
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn concurrent_pruns_of_an_mpi_program_all_finish() {
    let host = Host::simulating("p4d");
    let _dvm = host.dvm();
    host.run(&format!("{MPICC} {} -o barrier", source("support/barrier.c"))).ok();
    for _ in 0..3 {
        let launches = [(); 2].map(|()| host.start(&format!("{PRUN} -n 6 gpubroker-shim occupy ./barrier")));
        for launch in launches {
            assert_eq!(launch.finish().ok(), "6 ranks met");
        }
    }
    assert_eq!(host.overlaps(), "");
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_dvm_still_aborts_a_job_whose_rank_exits_without_mpi_finalize() {
    let host = Host::simulating("p4d");
    let _dvm = host.dvm();
    host.run(&format!("{MPICC} {} -o deserter", source("e2e/pmix/deserter.c"))).ok();
    // With `--ranks` the server is not asked, and sees for itself.
    for (words, is_ended_by_us) in
        [("./deserter", true), ("--pmix sh -c './deserter; exit $?'", true), ("--ranks 2 ./deserter", false)]
    {
        // The ranks write to a file, since `prun` may exit before the output of an aborted job has reached it.
        let to_file = r#"sh -c 'exec "$@" >> said 2>&1' -"#;
        host.run(&format!(": > said; {PRUN} -n 2 {to_file} gpubroker-shim {words}"));
        let said = std::fs::read_to_string(host.path("said")).unwrap();
        assert!(said.contains("deserting"), "{words}: {said}");
        assert_eq!(said.contains("without MPI_Finalize"), is_ended_by_us, "{words}: {said}");
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_rank_may_finalize_in_a_destructor_or_not_at_all_if_its_dvm_allows() {
    for (is_lenient, ending) in [(false, "late"), (true, "never")] {
        let mut host = Host::simulating("p4d");
        if is_lenient {
            host.set("PRTE_MCA_prte_allowed_exit_without_sync", "1");
        }
        let _dvm = host.dvm();
        host.run(&format!("{MPICC} {} -o late", source("e2e/pmix/late.c"))).ok();
        let outcome =
            host.run(&format!("{PRUN} -n 2 gpubroker-shim sh -c './late {ending}; echo status $?'"));
        assert_eq!(outcome.ok(), "status 0\nstatus 0");
    }
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn the_server_is_asked_only_when_its_answer_is_needed() {
    let host = Host::simulating("p4d");
    let _dvm = host.dvm();
    // This copy of the shim finds a `gpubroker` beside it that keeps count.
    let real = host.run("command -v gpubroker && gpubroker status > /dev/null");
    host.write(
        "bin/gpubroker",
        &format!("#!/bin/sh\necho >> \"$TEST_DIR/asked\"\nexec {} \"$@\"\n", real.ok()),
    );
    host.run("cp \"$(command -v gpubroker-shim)\" bin").ok();
    let shim = "$TEST_DIR/bin/gpubroker-shim";
    for (launch, seats, questions) in [
        (format!("{PRUN} -n 1 {shim}"), 1, "1"),
        (format!("{PRUN} -n 2 {shim} {shim}"), 2, "2"),
        (format!("{PRUN} -n 2 {shim} --ranks 2"), 2, "0"),
        (format!("{PRUN} -n 2 gpubroker run"), 2, "0"),
        (format!("{PRUN} -n 1 {HYDRA} -n 2 {shim}"), 2, "0"),
        (format!("{OPEN_MPI_4} -n 2 {shim}"), 2, "0"),
        (format!("{OPEN_MPI_5} -n 2 {shim}"), 2, "0"),
    ] {
        host.write("asked", "");
        assert_eq!(host.granted(&launch).len(), seats, "{launch}");
        assert_eq!(host.run("wc -l < asked").ok(), questions, "{launch}");
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn the_hook_and_the_c_call_gather_a_pruns_ranks_too() {
    let mut host = Host::simulating("p4d");
    let libraries = packaged("lib").unwrap_or(std::env::current_exe().unwrap().with_file_name(""));
    let link = format!("-L{0} -Wl,-rpath,{0} -lgpubroker", libraries.display());
    let (include, rank) = (source("../client/c/include"), source("e2e/hooks/rank.c"));
    host.run(&format!("{MPICC} -I{include} {rank} {link} -o app")).ok();
    host.set("PRTE_MCA_odls_base_exec_agent", "gpubroker-shim --hook");
    let _dvm = host.dvm();
    let seats = host.granted(&format!("{PRUN} -n 3"));
    assert_eq!(gpus(&seats), ["0", "1", "2"]);
    assert_eq!(column(&seats, "GPUBROKER_LEASE"), [seats[0].lease(); 3]);
    host.becomes_idle();
    let outcome = host.run(&format!("{PRUN} -n 2 ./app '--visibility launch'"));
    assert_eq!(outcome.ok().lines().filter(|line| line.ends_with(" 0,1")).count(), 2, "{outcome:?}");
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_rank_whose_server_is_gone_is_refused_with_the_remedy() {
    let host = Host::simulating("p4d");
    let dvm = host.dvm();
    host.write("copy", "#!/bin/bash\nexport -p | grep -E ' (PMIX|PRTE)_' > copied\n");
    host.run(&format!("{PRUN} -n 1 ./copy")).ok();
    dvm.kill();
    host.status();
    // In a network of its own, nothing else can have the server's port.
    let inherited = ". ./copied; unshare --net";
    host.run(&format!("{inherited} gpubroker-shim hold never")).fails(125, &["PMIx_Init fails", "--ranks"]);
    assert!(host.seats_so_far("never").is_empty());
    for remedy in ["gpubroker-shim --ranks 1", "gpubroker run"] {
        assert_eq!(gpus(&host.granted(&format!("{inherited} {remedy}"))), ["0"]);
        host.becomes_idle();
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI")]
fn mpi_init_still_works_after_a_pmix_4_server_was_asked() {
    let host = Host::simulating("p4d");
    host.run(&format!("mpicc.openmpi {} -o barrier", source("support/barrier.c"))).ok();
    let launch = format!("{OPEN_MPI_4} -n 3 {ONLY_PMIX}");
    assert_eq!(host.run(&format!("{launch} gpubroker-shim ./barrier")).ok(), "3 ranks met");
    host.run(&format!("{launch} sh -c 'gpubroker-shim hold one && for _ in 1 2 3 4 5 6 7 8; do gpubroker-shim true || exit; done && gpubroker-shim hold two'")).ok();
    for seats in ["one", "two"].map(|tag| host.seats(tag, 3)) {
        assert_eq!(column(&seats, "GPUBROKER_LEASE"), [seats[0].lease(); 3]);
    }
}

#[test]
fn a_pmi_rank_of_an_unknown_launcher_is_not_taken_for_a_launch_of_one() {
    let host = Host::simulating("p4d");
    host.run("PMI_RANK=0 PMI_SIZE=2 gpubroker-shim true").fails(125, &["PMI_RANK does not say", "--ranks"]);
    let seats = host.granted("seq 4 5 | xargs -P 0 -I % env PMI_RANK=% PMI_SIZE=6 gpubroker-shim --ranks 2");
    assert_eq!(gpus(&seats), ["0", "1"]);
    for alone in ["PMI_RANK=0 PMI_SIZE=1", "PMIX_RANK=0 PMIX_NAMESPACE=1 OMPI_MCA_ess=singleton"] {
        assert_eq!(host.granted(&format!("{alone} gpubroker-shim")).len(), 1);
    }
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_prun_across_nodes_starts_nowhere_until_it_fits_everywhere() {
    let mut host = Host::simulating("perlmutter");
    let nodes = host.start("with-nodes 2");
    nodes.says("ready");
    host.set("TEST_NODES_PID", nodes.pid().to_string());
    for node in [1, 2] {
        host.run(&format!("on-node node{node} gpubroker serve --detach --allocation shared")).ok();
    }
    host.run("on-node node1 gpubroker wait --allocation shared --nodes 2").ok();
    let (gate, _local) = host.holding("on-node node2 gpubroker run --gpus 3", "local");
    host.seat("local");
    let on_node1 = "on-node node1 $GPUBROKER_TEST_TOOLS/prrte/bin/";
    let options =
        "--allow-run-as-root --prtemca plm_ssh_agent on-node --host node1:3,node2:2 --report-uri uri";
    let dvm = host.start(&format!("{on_node1}prte {options} >&2"));
    dvm.says("DVM ready");
    let options = "--allow-run-as-root --dvm-uri file:uri --bind-to none";
    let launch = host.start(&format!("{on_node1}prun {options} -n 5 gpubroker-shim hold rank"));
    launch.says("does not fit yet on another node");
    assert!(host.seats_so_far("rank").is_empty());
    drop(gate);
    assert_eq!(gpus(&host.seats("rank", 5)), ["0", "0", "1", "1", "2"]);
    launch.finish().ok();
}
