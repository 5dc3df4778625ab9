//! A real one-node Slurm with four fake GPUs.

use crate::support::*;

/// The broker runs outside Slurm's pid namespace, as it does beside a container.
fn in_slurm(script: &str) -> Host {
    let host = Host::simulating("perlmutter");
    host.status();
    host.write("script", script);
    host.run("with-slurm 4 '. ./script'").ok();
    host.becomes_idle();
    host
}

fn launchers(host: &Host) -> Vec<(String, usize)> {
    let history: serde_json::Value = serde_json::from_str(host.run("gpubroker history --json").ok()).unwrap();
    let summary = |lease: &serde_json::Value| {
        (lease["launcher"].as_str().unwrap().to_owned(), lease["seats"].as_array().unwrap().len())
    };
    history["leases"].as_array().unwrap().iter().map(summary).collect()
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn srun_tasks_are_one_launch_inside_the_steps_gpus() {
    let host = in_slurm(
        "srun -n 4 --gres=gpu:4 gpubroker-shim hold all\nsrun -n 4 --gres=gpu:2 gpubroker-shim hold two",
    );
    assert_eq!(column(&host.seats("all", 4), "CUDA_VISIBLE_DEVICES"), ["0", "1", "2", "3"]);
    assert_eq!(column(&host.seats("two", 4), "CUDA_VISIBLE_DEVICES"), ["0", "0", "1", "1"]);
    assert_eq!(launchers(&host), [("srun".to_owned(), 4), ("srun".to_owned(), 4)]);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn with_gpus_per_task_each_rank_keeps_the_gpu_that_slurm_shows_it() {
    let host = in_slurm(
        "srun -n 3 --gpus-per-task=1 sh -c 'SHOWN=$CUDA_VISIBLE_DEVICES exec gpubroker-shim hold task'",
    );
    let seats = host.seats("task", 3);
    assert_eq!(column(&seats, "SHOWN"), ["0", "1", "2"]);
    assert_eq!(column(&seats, "CUDA_VISIBLE_DEVICES"), ["0", "1", "2"]);
    assert_eq!(launchers(&host), [("srun".to_owned(), 3)]);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn mpirun_inside_sbatch_is_believed_though_every_rank_has_local_id_0() {
    let launches = [("four", OPEN_MPI_4), ("five", OPEN_MPI_5), ("hydra", HYDRA)];
    let job: String =
        launches.iter().map(|(tag, mpirun)| format!("{mpirun} -n 4 gpubroker-shim hold {tag}\n")).collect();
    let host = in_slurm(&format!(
        "cat > job <<'END'\n#!/bin/bash\nset -e\n{job}gpubroker-shim hold batch\nEND\n\
         sbatch --wait -n 4 --gres=gpu:4 -o job.out job || {{ cat job.out; exit 1; }}"
    ));
    for (tag, _) in launches {
        let seats = host.seats(tag, 4);
        assert_eq!(column(&seats, "SLURM_LOCALID"), ["0"; 4]);
        assert_eq!(column(&seats, "CUDA_VISIBLE_DEVICES"), ["0", "1", "2", "3"]);
    }
    // The batch script itself is no launch.
    let expected = [("Open MPI", 4), ("Open MPI", 4), ("Hydra", 4), ("", 1)];
    assert_eq!(launchers(&host), expected.map(|(name, ranks)| (name.to_owned(), ranks)));
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn overlapping_steps_that_slurm_gives_the_same_gpus_do_not_collide() {
    let step = "srun --overlap -n 2 gpubroker-shim occupy sh -c 'hold step; until [ $(ls seats/step | wc -l) = 4 ]; do sleep 0.02; done'";
    let host = in_slurm(&format!(
        "cat > job <<'END'\n{step} &\n{step}\nwait\nEND\nsalloc -n 2 --gres=gpu:4 bash job"
    ));
    let mut gpus: Vec<String> = host.seats("step", 4).iter().map(|seat| seat.gpus().to_owned()).collect();
    gpus.sort();
    assert_eq!(gpus, ["0", "1", "2", "3"]);
    assert_eq!(host.overlaps(), "");
}
