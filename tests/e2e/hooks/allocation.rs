//! The scripts that start and stop a job's broker.

use super::*;

fn job_script(scheduler: &str, options: &str, work: &str) -> String {
    let script = file(&format!("deploy/allocation/{scheduler}"));
    format!("#!/bin/bash\nset -e\n{script} start {options}\ntrap '{script} stop' EXIT\n{work}\n")
}

fn is_serving(host: &Host) -> bool {
    std::os::unix::net::UnixStream::connect(host.socket()).is_ok()
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn a_slurm_job_has_a_broker_with_its_options_until_it_ends() {
    let host = Host::simulating("perlmutter");
    host.write("job", &job_script("slurm", "--pool 2,3", "srun -n 2 gpubroker-shim hold job"));
    let check = "gpubroker stop | grep 'no broker'";
    let commands = format!(
        "sbatch --wait -n 2 --gres=gpu:4 -o job.out job || {{ cat job.out; exit 1; }}\n{check}\n\
         salloc -n 2 --gres=gpu:4 ./job\n{check}"
    );
    host.write("commands", &commands);
    host.run("with-slurm 4 '. ./commands'").ok();
    assert_eq!(gpus(&host.seats("job", 4)), ["2", "2", "3", "3"]);
}

#[test]
fn only_the_last_job_on_a_node_stops_the_broker() {
    let host = Host::simulating("perlmutter");
    host.write("job", &job_script("pbs", "--pool 2,3", "hold $PBS_JOBID"));
    let (gate, first) = (host.gate("1.server"), host.start("PBS_JOBID=1.server ./job"));
    host.seat("1.server");
    let broker = host.status().broker_pid;
    assert!(host.run("PBS_JOBID=2.server ./job").stderr.contains("keeps its own options"));
    assert!(is_running(broker));
    drop(gate);
    first.finish().ok();
    assert!(!is_serving(&host));
}

#[test]
fn a_job_without_the_scripts_keeps_its_broker_and_its_place_in_the_queue() {
    let host = Host::simulating("perlmutter");
    let (gate, holder) = host.holding("gpubroker run --gpus 4", "holder");
    host.seat("holder");
    let waiter = host.start("gpubroker run true");
    host.queued(1);
    host.run("gpubroker stop --if-idle").fails(125, &["keeps running"]);
    host.write("job", &job_script("pbs", "", "true"));
    host.run("PBS_JOBID=1.server ./job").ok();
    assert!(is_serving(&host));
    drop(gate);
    holder.finish().ok();
    waiter.finish().ok();
}

#[test]
fn pbs_reaches_each_other_node_once_with_the_jobs_variables() {
    let host = Host::simulating("perlmutter");
    host.write("nodes", "a\na\nb\nb\nc\n");
    host.write("bin/pbsdsh", "#!/bin/sh\necho pbsdsh $1 $2 $3\nshift 3\nexec env -i \"$@\"\n");
    host.write("job", &job_script("pbs", "", "echo work"));
    let outcome = host.run("PATH=$PWD/bin:$PATH PBS_JOBID=1.server PBS_NODEFILE=nodes ./job");
    let others = "pbsdsh -n 2 --\npbsdsh -n 4 --";
    assert_eq!(outcome.ok(), format!("{others}\nwork\n{others}"));
    assert!(!is_serving(&host));
}

#[test]
fn the_scripts_refuse_bad_input_and_leave_a_named_broker_alone() {
    let host = Host::simulating("perlmutter");
    let pbs = file("deploy/allocation/pbs");
    host.run(&format!("{pbs} start")).fails(125, &["inside a job"]);
    host.run(&format!("PBS_JOBID=1 {pbs} start --pool 9")).fails(125, &["9"]);
    let machine = Machine::like("perlmutter");
    machine.run(&format!("export PBS_JOBID=1; {pbs} start && {pbs} stop")).ok();
    assert!(is_serving(&machine));
}
