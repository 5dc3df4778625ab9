//! `run --fence`, on the device files of a generated tree and the real kernel's Landlock.

use crate::support::*;

/// A script that prints the node index of each GPU whose file it can open.
fn write_probe(machine: &Machine, gpus: u16) {
    let attempt = |gpu| {
        format!(
            "if (: <> '{}') 2> /dev/null; then printf {gpu}; fi\n",
            machine.tree.device_file(gpu).display()
        )
    };
    machine.write("probe", &format!("#!/bin/sh\n{}", (0..gpus).map(attempt).collect::<String>()));
}

#[test]
#[cfg_attr(not(have_landlock), ignore = "needs Landlock")]
fn a_fenced_command_and_its_children_can_open_only_their_gpus() {
    let node = inventory("perlmutter");
    let machine = Machine::new(&node, "", |_, _| {});
    write_probe(&machine, 4);
    assert_eq!(machine.run("gpubroker run --from 1 ./probe").ok(), "0123");
    assert_eq!(
        machine.run("gpubroker run --fence --gpus 2 --from 1,3 env -i sh -c './probe & wait'").ok(),
        "13"
    );

    let seats = machine
        .granted(&format!("gpubroker run --fence --gpus 2 --from 1,3 sh -c '{} \"$@\"' -", ranks(2, "")));
    let uuids = [1, 3].map(|gpu| node.gpus[gpu].uuid.as_deref().unwrap());
    assert_eq!(column(&seats, "CUDA_VISIBLE_DEVICES"), uuids);
}

#[test]
#[cfg_attr(not(have_landlock), ignore = "needs Landlock")]
fn a_fence_leaves_other_files_alone() {
    let machine = Machine::like("perlmutter");
    machine.run("mkdir -p work/a work/b").ok();
    let work = "echo kept > work/a/file && ln work/a/file work/b/link && cat work/b/link /dev/null";
    assert_eq!(machine.run(&format!("gpubroker run --fence sh -c '{work}'")).ok(), "kept");
}

#[test]
#[cfg_attr(not(have_landlock), ignore = "needs Landlock")]
fn behind_a_fence_amd_gpus_are_numbered_from_those_that_can_be_opened() {
    let machine = Machine::like("frontier");
    write_probe(&machine, 8);
    assert_eq!(machine.run("gpubroker run --fence --gpus 2 --from 4-5 ./probe").ok(), "45");
    let seats = machine
        .granted(&format!("gpubroker run --fence --gpus 2 --from 4-5 sh -c '{} \"$@\"' -", ranks(2, "")));
    assert_eq!(
        (column(&seats, "GPUBROKER_LEASE_GPUS"), column(&seats, "ROCR_VISIBLE_DEVICES")),
        (vec!["4", "5"], vec!["0", "1"])
    );
}

#[test]
#[cfg_attr(not(all(have_landlock, have_tools)), ignore = "needs Landlock and MPI")]
fn a_whole_mpi_launch_runs_inside_one_fence() {
    let machine = Machine::like("perlmutter");
    machine
        .run(&format!(
            "mkdir work; mpicc.mpich {}/tests/support/barrier.c -o work/barrier",
            repository().display()
        ))
        .ok();
    let launch =
        format!("cd work; TMPDIR=$PWD gpubroker run --fence --gpus 2 {HYDRA} -n 2 gpubroker-shim ./barrier");
    assert_eq!(machine.run(&launch).ok(), "2 ranks met");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs strace")]
fn a_kernel_without_landlock_is_refused_before_anything_is_held() {
    let machine = Machine::like("perlmutter");
    let outcome = machine.run(
        "strace -o /dev/null -e inject=landlock_create_ruleset:error=ENOSYS gpubroker run --fence hold never",
    );
    outcome.fails(125, &["cannot fence", "Landlock", "drop --fence"]);
    assert!(
        machine.seats_so_far("never").is_empty()
            && machine.run("gpubroker history").ok().contains("no lease")
    );
}
