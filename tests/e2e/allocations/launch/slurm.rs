//! In a real Slurm job of two nodes.

use super::*;

/// Runs the script as a batch job with these options. Returns its output.
fn batch(cluster: &Cluster, options: &str, lines: &str) -> String {
    let local = "export OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_rtc=^hwloc HYDRA_IFACE=eth0";
    cluster.write("job", &format!("#!/bin/bash\nset -e\n{local}\n{lines}\n"));
    let submit =
        format!("sbatch --wait -N 2 {options} -o out -e err job >&2 || {{ cat err >&2; exit 1; }}; cat out");
    cluster.on(1, &format!("TEST_SLURM_NODES=2 with-slurm 4 '{submit}'")).finish().ok().to_owned()
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn every_launcher_starts_the_reserved_ranks_whatever_the_jobs_slots() {
    let cluster = Cluster::without_brokers(2);
    // With two of its GPUs taken, the first node gets the fewest ranks.
    let lines = format!(
        "gpubroker launch --launcher srun -n 1 true\n\
         gpubroker acquire --gpus 2 --ttl 10m > /dev/null\n\
         for launcher in srun mpirun.mpich mpirun.openmpi $GPUBROKER_TEST_TOOLS/openmpi5/bin/mpirun; do\n\
           gpubroker launch --launcher $launcher -n 6 {WHERE}; echo\n\
         done"
    );
    let printed = batch(&cluster, "--ntasks-per-node=1 --gpus=8", &lines);
    assert_eq!(printed.split("\n\n").map(layout).collect::<Vec<_>>(), [[4, 2]; 4]);
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn jobs_keep_to_the_gpus_that_slurm_gave_and_the_brokers_take_no_slot() {
    let cluster = Cluster::without_brokers(2);
    let lines = format!(
        "export GPUBROKER_LAUNCHER=srun\n\
         for n in 1 4 2 3 1; do gpubroker launch -n $n env -u HOSTNAME occupy {WHERE} & done; wait\n\
         if gpubroker launch -n 5 true; then exit 1; fi\n\
         srun --exact -n 4 --gpus-per-task=1 true"
    );
    let printed = batch(&cluster, "-n 4 --ntasks-per-node=2 --gpus-per-task=1", &lines);
    assert_eq!(printed.lines().filter(|line| line.ends_with(['0', '1'])).count(), 11, "{printed}");
    cluster.is_left_clean();
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn one_queue_lasts_for_the_whole_job_and_serves_all_its_nodes() {
    let cluster = Cluster::without_brokers(2);
    // The brokers' keeper looks five times a second for whether anyone still needs them.
    let lines = "export GPUBROKER_LAUNCHER=srun
                 sh -c 'gpubroker launch -n 1 true; true'; sleep 1
                 gpubroker launch -n 8 sh -c 'touch running; exec sleep 600' 2> /dev/null &
                 until [ -e running ]; do sleep 0.05; done
                 srun --overlap -N 1 -n 1 -w node2 gpubroker launch --timeout 0 -n 1 true || echo $?
                 gpubroker cancel --mine > /dev/null; wait
                 gpubroker report --all-nodes | grep -c true";
    assert_eq!(batch(&cluster, "--gpus-per-node=4", lines), "124\n1");
    cluster.is_left_clean();
}
