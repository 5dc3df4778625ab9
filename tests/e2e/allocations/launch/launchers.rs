//! Each launcher starts exactly the reserved ranks on each host.

use super::*;

const TO_NODES: &str = "OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_plm_rsh_agent=on-node OMPI_MCA_rtc=^hwloc \
                        PRTE_MCA_plm_ssh_agent=on-node";

const START_DVM: &str = "PATH=$PATH:$GPUBROKER_TEST_TOOLS/prrte/bin\n\
    prte --allow-run-as-root --prtemca plm_ssh_agent on-node --host node1:1,node2:1 --report-uri uri &> dvm &\n\
    until grep -qs ready dvm; do sleep 0.05; done";
const PRUN: &str = "prun --allow-run-as-root --dvm-uri file:uri";

fn spans_nodes_with(before: &str, launcher: &str) {
    let cluster = Cluster::without_brokers(2);
    let lines = format!(
        "{before}\nexport {TO_NODES} GPUBROKER_LAUNCHER=\"{launcher}\" FROM_THE_SCRIPT='a \"b'\n\
         gpubroker launch -n 4 --ranks-per-node 3 {WHERE}\n\
         gpubroker launch -n 5 sh -c 'exit 3' || exit"
    );
    let outcome = cluster.script("job", &lines).finish();
    assert_eq!(layout(&outcome.fails(3, &[]).stdout), [3, 1]);
    assert!(outcome.stdout.lines().all(|line| line.ends_with(" a \"b")), "{outcome:#?}");
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn hydra_spans_nodes() {
    spans_nodes_with("", MPICH);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn open_mpi_4_spans_nodes() {
    spans_nodes_with("", "mpirun.openmpi");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn open_mpi_5_spans_nodes() {
    spans_nodes_with("", "$GPUBROKER_TEST_TOOLS/openmpi5/bin/mpirun");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn open_mpi_passes_on_the_users_choice_of_variables_beside_ours() {
    for mpirun in ["mpirun.openmpi", "$GPUBROKER_TEST_TOOLS/openmpi5/bin/mpirun"] {
        let cluster = Cluster::without_brokers(2);
        let job = "-n 2 --ranks-per-node 1 sh -c 'echo $CHOSEN $INHERITED'";
        let lines = format!(
            "export {TO_NODES} CHOSEN=outer INHERITED=too
             OMPI_MCA_mca_base_env_list=CHOSEN=mine gpubroker launch --launcher {mpirun} {job}
             gpubroker launch --launcher \"{mpirun} --mca mca_base_env_list CHOSEN=mine\" {job}
             gpubroker launch --launcher \"{mpirun} -x CHOSEN=mine\" {job}"
        );
        assert_eq!(cluster.script("job", &lines).finish().ok(), ["mine too"; 6].join("\n"), "{mpirun}");
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn a_program_is_found_in_the_directory_that_the_launcher_changes_to() {
    let host = Host::simulating("perlmutter");
    host.write("case/solver", "#!/bin/sh\necho solved\n");
    let line = format!("sleep 600 | (gpubroker launch --launcher '{HYDRA} -wdir case' -n 1 ./solver >&2)");
    host.start(&line).says("solved");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_host_that_cannot_be_reached_is_left_out() {
    for launcher in [MPICH, "mpirun.openmpi", "$GPUBROKER_TEST_TOOLS/openmpi5/bin/mpirun"] {
        let cluster = Cluster::without_brokers(2);
        let lines = format!(
            "echo '10.77.0.9 node9' >> /etc/hosts; echo node9 >> hosts\n\
             export {TO_NODES} GPUBROKER_LAUNCHER=\"{launcher}\"\n\
             gpubroker launch -n 8 {WHERE}\n\
             gpubroker status --all-nodes &> status\n\
             ! gpubroker launch -n 12 true 2> refusal"
        );
        let outcome = cluster.script("job", &lines).finish();
        assert_eq!(layout(&outcome.fails(0, &["left out", "without reaching node9"]).stdout), [4, 4]);
        for file in ["status", "refusal"] {
            let said = std::fs::read_to_string(cluster.path(file)).unwrap();
            assert!(said.contains("without reaching node9"), "{said}");
        }
        cluster.is_left_clean();
    }
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn prun_spans_the_nodes_of_a_dvm() {
    spans_nodes_with(START_DVM, PRUN);
}

#[test]
#[cfg_attr(not(all(have_prrte, have_root)), ignore = "needs PRRTE and root")]
fn a_signal_to_launch_ends_the_ranks_of_prun() {
    let cluster = Cluster::without_brokers(2);
    let lines = format!(
        "{START_DVM}\nexport {TO_NODES} GPUBROKER_LAUNCHER=\"{PRUN}\"\n\
         gpubroker launch -n 8 sh -c 'touch rank-$(hostname)-$CUDA_VISIBLE_DEVICES; exec sleep 600' &\n\
         until [ $(ls | grep -c ^rank-) = 8 ]; do sleep 0.05; done\n\
         kill $!; wait $! || true\n\
         gpubroker launch -n 8 {WHERE}"
    );
    assert_eq!(layout(cluster.script("job", &lines).finish().ok()), [4, 4]);
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn a_dry_run_prints_a_line_for_the_launcher_on_path_and_takes_nothing() {
    let host = Host::simulating("perlmutter");
    host.write("bin/mpirun", "#!/bin/sh\nexec mpirun.mpich \"$@\"\n");
    let options = "--dry-run -n 2 --gpus 2 --time 5m --priority 1 -v touch 'a b'";
    let outcome = host.run(&format!("PATH=$PWD/bin:$PATH gpubroker launch {options}"));
    let (line, here) = (outcome.ok(), host.run("uname -n").ok().to_owned());
    assert!(line.starts_with("mpirun ") && line.contains(&format!(" -hosts {here}:2 -n 2 ")), "{line}");
    assert!(line.ends_with("/gpubroker-shim --simulate=perlmutter --verbose --gpus=2 touch 'a b'"), "{line}");
    assert!(host.status().leases.is_empty() && !host.path("a b").exists());
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs launchers")]
fn what_cannot_work_fails_before_it_waits() {
    let host = Host::simulating("perlmutter");
    let (_gate, _holder) = host.holding("gpubroker run --gpus 4", "holder");
    host.seat("holder");
    host.write("ranges", "node1\nnode[2-3]\n");
    host.write("empty", "# none\n");
    for (options, code, words) in [
        ("-n 5 true", 125, &["5", "4"][..]),
        ("-n 0 true", 125, &["--ranks"]),
        ("-n 1 no-such-program", 127, &["no-such-program"]),
        ("-n 2 mpirun ./solver", 125, &["runs mpirun itself", "--launcher"]),
        ("-n 2 /usr/bin/mpiexec.hydra ./solver", 125, &["runs mpiexec.hydra itself"]),
        ("-n 1 true : false", 125, &["script"]),
        ("-n 1 --timeout 0 true", 124, &[]),
        ("-n 1 --launcher '' true", 125, &["empty"]),
        ("-n 1 --launcher cat true", 125, &["cannot tell", "--launcher"]),
        ("-n 1 --launcher no-such-launcher true", 125, &["no-such-launcher"]),
        ("-n 1 --launcher 'mpirun.mpich -np 2' true", 125, &["-np", "drop it"]),
        ("-n 1 --launcher 'srun --gpus-per-task=1' true", 125, &["--gpus-per-task", "give launch --gpus"]),
        ("-n 1 --hostfile missing true", 125, &["missing"]),
        ("-n 1 --hostfile ranges true", 125, &["line 2", "node[2-3]"]),
        ("-n 1 --hostfile empty true", 125, &["no host"]),
    ] {
        host.run(&format!("GPUBROKER_LAUNCHER={HYDRA} gpubroker launch {options}")).fails(code, words);
    }
    host.run("PATH=/nowhere $(command -v gpubroker) launch -n 1 /bin/true").fails(125, &["MPI module"]);
}
