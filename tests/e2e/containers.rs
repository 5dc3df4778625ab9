//! Giving a container its lease, and knowing its processes for the lease's.

use std::fs;

use gpubroker_proto::v1::{GpuState, Status};

use crate::{
    safety::users::{ALICE, BOB},
    support::*,
};

/// As under Docker: a pid namespace, and neither the variables nor the limits of the job.
const CONTAINER: &str = "unshare --pid --fork --kill-child";

#[test]
fn uuids_go_into_the_vendors_variable_on_request() {
    for (node, variable) in [("perlmutter", "CUDA_VISIBLE_DEVICES"), ("frontier", "ROCR_VISIBLE_DEVICES")] {
        let host = Host::simulating(node);
        let uuids = Vec::from_iter(inventory(node).gpus[2..4].iter().map(|gpu| gpu.uuid.clone().unwrap()));
        let plain = host.granted("gpubroker run -g 2 --from 2-3").remove(0);
        assert_eq!(plain.get("GPUBROKER_LEASE_UUIDS"), uuids.join(","));
        assert!(!plain.get(variable).contains("GPU-"));
        for prefix in ["gpubroker run --uuids", "GPUBROKER_UUIDS=1 gpubroker-shim"] {
            assert_eq!(host.granted(&format!("{prefix} -g 2 --from 2-3"))[0].get(variable), uuids.join(","));
        }
        assert_eq!(host.granted("gpubroker run --uuids -g 2 --from 2-3 gpubroker run")[0].gpus(), "2");
        assert_eq!(host.run("gpubroker run --uuids true").stderr, "");
    }
}

#[test]
fn gpus_that_have_no_uuid_are_named_by_index_with_a_notice() {
    let mut node = inventory("frontier");
    node.gpus.iter_mut().for_each(|gpu| gpu.uuid = None);
    let outcome =
        Machine::new(&node, "", |_, _| {}).run("gpubroker run --uuids printenv ROCR_VISIBLE_DEVICES");
    assert!(outcome.ok().parse::<u32>().is_ok() && outcome.stderr.contains("cannot be named by UUID"));
}

/// Starts it apart from the job, as a daemon does. Returns it with the pid that the driver would show.
fn container(host: &Host, user: &str, variables: &str) -> (Job, u32) {
    let job = host.start(&format!("exec {CONTAINER} {user} env -i {variables} /bin/sleep 600"));
    let pid = wait_for("the container", || {
        let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).ok()?;
        let pid: u32 = child.trim().parse().ok()?;
        (fs::read_to_string(format!("/proc/{pid}/comm")).ok()? == "sleep\n").then_some(pid)
    });
    (job, pid)
}

fn reported_on_gpu_0(status: &Status) -> impl Iterator<Item = u32> {
    status.gpus[0].intruders.iter().map(|intruder| intruder.process.as_ref().unwrap().pid)
}

/// The pids that are reported on GPU 0 when these are on it. The test itself is always among them.
fn intruders(machine: &Machine, pids: &[u32]) -> Vec<u32> {
    let own = std::process::id();
    machine.nvml.set_processes(0, &[pids, &[own]].concat());
    let status = machine.status_when("a reading", |status| status.gpus[0].state() == GpuState::Withheld);
    reported_on_gpu_0(&status).filter(|&pid| pid != own).collect()
}

fn shared_machine() -> Machine {
    let mut machine = Machine::like("perlmutter");
    machine.host.share_with_all_users();
    machine.run("chmod -R a+rwX root/dev nvml").ok();
    machine
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_container_with_the_leases_variables_is_no_intruder_whatever_its_user() {
    let machine = shared_machine();
    let _job = machine.holding(&format!("{ALICE} gpubroker run"), "job");
    let seat = machine.seat("job");
    let pass = |name: &str| format!("{name}={}", seat.get(name));
    let both = [pass("GPUBROKER_LEASE_MARK"), pass("GPUBROKER_LEASE_PROOF")].join(" ");
    let own = ["", ALICE, BOB].map(|user| container(&machine, user, &both));
    let (_stranger, stranger) = container(&machine, "", "NAME=value");
    let pids = Vec::from_iter(own.iter().map(|(_, pid)| *pid).chain([stranger]));
    assert_eq!(intruders(&machine, &pids), [stranger]);
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_container_that_is_closed_to_the_broker_is_taken_for_the_leases_until_that_ends() {
    let machine = shared_machine();
    machine.kill_broker();
    let broker = machine.start(&format!(
        "rm -r broker.sock*; cp $LD_LIBRARY_PATH/* bin; LD_LIBRARY_PATH=$PWD/bin exec {ALICE} gpubroker serve"
    ));
    broker.says("serving");
    let (gate, _job) = machine.holding(&format!("{ALICE} gpubroker run"), "job");
    machine.seat("job");
    let (_roots, pid) = container(&machine, "", "NAME=value");
    assert!(intruders(&machine, &[pid]).is_empty());

    machine.nvml.set_processes(0, &[pid]);
    drop(gate);
    machine.status_when("the container to be an outsider", |status| reported_on_gpu_0(status).eq([pid]));
}

/// Runs the manual's recipe, whose image has BusyBox and whose `nvidia.com/gpu=all` has no device.
#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Podman and root")]
fn podman_gets_its_lease_by_the_manuals_recipe() {
    let manual = fs::read_to_string(repository().join("docs/reference/containers.md")).unwrap();
    let recipe = manual.split("```sh own-test\n").nth(1).unwrap();
    let recipe = recipe
        .split("```")
        .next()
        .unwrap()
        .replace("IMAGE python train.py", "--rootfs $PWD/image /bin/sh /task");
    let machine = Machine::like("perlmutter");
    machine.write("recipe", &recipe);
    machine
        .write("image/task", "echo $CUDA_VISIBLE_DEVICES $FROM_CDI; trap 'exit 7' TERM; sleep 600 & wait\n");
    machine.write(
        "cdi/nvidia.json",
        r#"{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu",
            "devices": [{"name": "all", "containerEdits": {"env": ["FROM_CDI=yes"]}}]}"#,
    );
    machine.write(
        "containers.conf",
        "[containers]\nnetns = 'none'\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n\
         [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n",
    );
    // Podman keeps its state in these directories, and looks for devices there.
    let mut job = machine.start(
        "install -D /bin/busybox image/bin/sh && ln image/bin/sh image/bin/sleep && \
         CONTAINERS_CONF=$PWD/containers.conf STORAGE_DRIVER=vfs exec unshare --mount sh -c '
             for dir in /run /var/lib /dev/shm; do mount -t tmpfs none $dir || exit; done
             cp -r cdi /run && . ./recipe'",
    );
    let printed = wait_for("the container", || {
        assert!(!job.has_ended());
        Some(job.stdout()).filter(|text| text.ends_with('\n'))
    });
    let lease = machine.status().leases.remove(0);
    let uuids = Vec::from_iter(lease.seats[0].gpus.iter().map(|gpu| gpu.uuid.as_str()));
    assert_eq!((printed, uuids.len()), (format!("{} yes\n", uuids.join(",")), 2));

    let inside = machine
        .run("for pid in /proc/[0-9]*; do [ $pid/root/task -ef image/task ] && echo ${pid##*/}; done; true");
    let pids = Vec::from_iter(inside.ok().lines().map(|pid| pid.parse().unwrap()));
    let reported = intruders(&machine, &pids);
    machine.nvml.set_processes(0, &[]);
    machine.run(&format!("gpubroker cancel {}", lease.id)).ok();
    job.finish();
    machine.becomes_idle();
    assert!(!pids.is_empty() && reported.is_empty(), "{reported:?} of {pids:?}");
}
