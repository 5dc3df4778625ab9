//! The task prolog, in a real one-node Slurm.

use super::*;

const PROLOG: &str = "deploy/hooks/slurm-task-prolog";

/// `$PROLOG` names the hook.
fn in_slurm(host: &Host, conf: &str, script: &str) -> Outcome {
    host.status();
    host.write("commands", script);
    let line =
        format!("export PROLOG={}; SLURM_EXTRA_CONF=\"{conf}\" with-slurm 4 '. ./commands'", file(PROLOG));
    let outcome = host.run(&line);
    outcome.ok();
    host.becomes_idle();
    outcome
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn the_task_holds_the_seat_and_its_own_request_replaces_it() {
    let host = Host::simulating("perlmutter");
    host.write("script", "#!/bin/sh\ngpubroker-shim --gpus 2 hold script\n");
    host.write("look", "#!/bin/sh\nprlimit --locks --raw --noheadings -o SOFT > mark\ngpubroker status > status\nhold look\n");
    in_slurm(
        &host,
        "",
        "srun --task-prolog=$PROLOG --gres=gpu:4 -n 4 hold four
         export SLURM_TASK_PROLOG=$PROLOG
         srun --gres=gpu:1 ./look
         srun --gpus-per-task=1 -n 2 hold each
         srun --gres=gpu:4 -n 2 ./script
         GPUBROKER_GPUS=8 srun --gres=gpu:4 -n 2 gpubroker-shim --gpus 2 hold shim
         GPUBROKER_HOOK=off srun --gres=gpu:4 hold off",
    );
    let seats = host.seats("four", 4);
    assert_eq!(column(&seats, "CUDA_VISIBLE_DEVICES"), ["0", "1", "2", "3"]);
    assert_eq!(column(&seats, "GPUBROKER_LEASE"), [seats[0].lease(); 4]);
    let look = host.seat("look");
    assert_eq!(read(&host, "mark").trim(), look.get("GPUBROKER_LEASE_MARK"));
    assert!(read(&host, "status").contains(look.lease()), "the lease outlives the prolog");
    assert_eq!(gpus(&host.seats("each", 2)), ["0", "1"]);
    assert!(are_disjoint(&host.seats("script", 2), &[2, 2]));
    assert!(are_disjoint(&host.seats("shim", 2), &[2, 2]));
    assert_eq!(host.seat("off").lease(), "unset");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn the_sites_prolog_skips_scripts_shells_launchers_and_steps_without_gpus() {
    let host = Host::simulating("perlmutter");
    host.write(
        "job",
        &format!(
            "#!/bin/bash\nset -e\nhold skipped\n{HYDRA} -n 1 hold skipped\nsrun -n 1 {OPEN_MPI_4} -n 1 hold skipped\n\
             srun -n 1 --gres=none hold skipped\nsrun --task-prolog=$PROLOG -n 2 hold twice\n"
        ),
    );
    host.write("bin/bash", "#!/bin/sh\nexec hold skipped\n");
    in_slurm(
        &host,
        "TaskProlog=$PROLOG\nLaunchParameters=use_interactive_step",
        &format!(
            "SLURM_STEP_ID=0 sbatch --wait -n 2 --gres=gpu:4 -o job.out job || {{ cat job.out; exit 1; }}
             SHELL=$PWD/bin/bash salloc --gres=gpu:4
             script -qec 'srun --gres=gpu:4 --pty bin/bash' /dev/null
             . {}
             srun {OPEN_MPI_4} -n 1 hold skipped
             srun --gres=gpu:4 sh -c '{OPEN_MPI_4} -n 4 hold nested'",
            file("deploy/hooks/openmpi.sh")
        ),
    );
    assert_eq!(column(&host.seats("skipped", 7), "GPUBROKER_LEASE"), ["unset"; 7]);
    assert!(are_disjoint(&host.seats("twice", 2), &[2, 2]));
    assert_eq!(gpus(&host.seats("nested", 4)), ["0", "1", "2", "3"], "they divide the prolog's seat");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn the_task_is_bound_and_a_refusal_reaches_the_user() {
    let machine = Machine::like("perlmutter");
    let outcome = in_slurm(
        &machine,
        "",
        "export SLURM_TASK_PROLOG=$PROLOG
         GPUBROKER_CORES=1 srun --gres=gpu:4 hold bound
         GPUBROKER_GPUS=3 srun --gres=gpu:2 hold never || echo \"exit $?\"",
    );
    let bound = machine.seat("bound");
    assert_eq!(bound.get("AFFINITY"), bound.get("GPUBROKER_LEASE_CPUS"));
    assert!(
        outcome.stdout.contains("gpubroker: 3 GPUs wanted") && outcome.stdout.contains("exit 125"),
        "{outcome:?}"
    );
    assert!(machine.seats_so_far("never").is_empty());
}

#[test]
fn users_text_never_becomes_a_directive() {
    let host = Host::simulating("perlmutter");
    host.write("bin/squeue", "#!/bin/sh\necho app\n");
    let prolog = |variable: &str| {
        let task = "SLURM_TASK_PID=$$ SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_LOCALID=0 SLURM_GTIDS=0";
        host.run(&format!("PATH=bin:$PATH {task} {variable} {}; exit $?", file(PROLOG)))
    };
    assert!(prolog("").ok().lines().any(|line| line == "export CUDA_VISIBLE_DEVICES=0"));
    let long = format!("GPUBROKER_BIND=\"{}export A=b\"", "x".repeat(5000));
    for variable in ["GPUBROKER_SYSFS_ROOT=$'/\\nexport A=b'", "GPUBROKER_BIND=$'\\nexport A=b'", &long] {
        let outcome = prolog(variable);
        assert!(outcome.fails(125, &[]).stdout.starts_with("print gpubroker: "), "{outcome:?}");
        assert!(
            outcome.stdout.lines().all(|line| line.starts_with("print ") && line.len() < 4094),
            "{outcome:?}"
        );
    }
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn an_ordinary_users_task_is_marked_and_bound_too() {
    let machine = Machine::like("perlmutter");
    // The checkout may be closed to other users.
    machine.run(&format!("cp {} $(command -v gpubroker-shim) . && chmod -R a+rwX root", file(PROLOG))).ok();
    let outcome = in_slurm(
        &machine,
        "",
        "PATH=$PWD:$PATH GPUBROKER_CORES=1 setpriv --reuid=65534 --regid=65534 --clear-groups \\
         srun --task-prolog=$PWD/slurm-task-prolog --gres=gpu:4 sh -c '
           grep \"locks *$GPUBROKER_LEASE_MARK \" /proc/self/limits
           grep \"Cpus_allowed_list:.$GPUBROKER_LEASE_CPUS$\" /proc/self/status
           echo $(id -u) on $GPUBROKER_LEASE_GPUS'",
    );
    let lines: Vec<&str> = outcome.ok().lines().collect();
    assert!(matches!(lines[..], [_, _, "65534 on 0,1,2,3"]), "{outcome:?}");
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn tasks_keep_the_gpus_that_slurm_gave_them() {
    let host = Host::simulating("perlmutter");
    in_slurm(
        &host,
        "",
        "export SLURM_TASK_PROLOG=$PROLOG
         srun --gpus-per-task=2 -n 2 hold each
         srun --gres=gpu:4 -n 1 hold all
         srun --gres=gpu:3 -n 2 hold uneven
         srun --gres=gpu:1 -n 2 hold shared
         srun --gres=gpu:4 -n 2 --gpu-bind=map_gpu:1,3 hold mapped
         GPUBROKER_GPUS=1 srun --gres=gpu:4 -n 1 hold one",
    );
    assert_eq!(column(&host.seats("each", 2), "CUDA_VISIBLE_DEVICES"), ["0,1", "2,3"]);
    assert_eq!(host.seat("all").get("CUDA_VISIBLE_DEVICES"), "0,1,2,3");
    assert!(are_disjoint(&host.seats("uneven", 2), &[2, 1]));
    assert_eq!(gpus(&host.seats("shared", 2)), ["0", "0"]);
    assert_eq!(gpus(&host.seats("mapped", 2)), ["1", "3"]);
    assert!(are_disjoint(&host.seats("one", 1), &[1]));
}
