//! Xids, lost GPUs and drains.

use super::*;

#[test]
fn a_lost_gpu_is_drained_and_the_others_are_served_by_uuid() {
    let node = inventory("perlmutter");
    let machine = Machine::new(&node, "", |_, _| {});
    machine.nvml.set_lost(0, true);
    let seats = machine.granted(&ranks(6, ""));
    assert_eq!(column(&seats, "GPUBROKER_LEASE_GPUS"), ["1", "1", "2", "2", "3", "3"]);
    assert_eq!(Some(seats[0].get("CUDA_VISIBLE_DEVICES")), node.gpus[1].uuid.as_deref());
    assert!(state_becomes(&machine, 0, GpuState::Drained).contains("lost"));
}

#[test]
fn jobs_keep_their_indices_unless_a_gpu_before_theirs_may_be_missing_from_the_count() {
    let node = cards(4);
    let machine = Machine::new(&node, "", |_, _| {});
    let name_of = |gpu: u16| {
        machine.granted(&format!("gpubroker run --from {gpu}"))[0].get("CUDA_VISIBLE_DEVICES").to_owned()
    };
    machine.nvml.raise_xid(0, 48);
    state_becomes(&machine, 0, GpuState::Drained);
    assert_eq!([name_of(1), name_of(3)], ["1", "3"]);

    machine.nvml.set_failing(2, true);
    state_becomes(&machine, 2, GpuState::Unresponsive);
    assert_eq!([name_of(1), name_of(3)], ["1", node.gpus[3].uuid.as_deref().unwrap()]);
    machine.nvml.set_failing(2, false);
    state_becomes(&machine, 2, GpuState::Free);
    assert_eq!(name_of(3), "3");
}

#[test]
fn a_hardware_xid_drains_until_resumed_and_an_applications_does_not() {
    let mut machine = Machine::like("perlmutter");
    [8, 13, 31, 43, 45, 63, 68, 94, 109].into_iter().for_each(|xid| machine.nvml.raise_xid(0, xid));
    machine.nvml.raise_xid(1, 79);
    assert_eq!(state_becomes(&machine, 1, GpuState::Drained), "Xid 79");
    machine.restart_broker();
    assert_eq!(machine.granted("gpubroker run --gpus 3")[0].gpus(), "0,2,3");
    assert_eq!(machine.run("gpubroker resume 1").ok(), "resumed GPU 1");
    machine.run("gpubroker run --gpus 4 true").ok();
}

#[test]
fn a_mig_instances_fault_leaves_its_siblings_in_service_and_its_cards_does_not() {
    let mut node = cards(2);
    split_into_mig(&mut node, 0, &[0, 1, 2]);
    let machine = Machine::new(&node, "", |_, _| {});
    let drained = || Vec::from_iter(machine.status().gpus.iter().map(|gpu| gpu.state() == GpuState::Drained));
    machine.nvml.raise_xid(1, 48);
    state_becomes(&machine, 1, GpuState::Drained);
    assert_eq!(drained(), [false, true, false, false]);
    machine.nvml.raise_xid_on_card(0, 95);
    state_becomes(&machine, 2, GpuState::Drained);
    assert_eq!(drained(), [true, true, true, false]);
}

#[test]
fn a_fault_does_not_replace_a_drain_by_hand_and_resume_clears_both() {
    let machine = Machine::new(&cards(1), "", |_, _| {});
    machine.run("gpubroker drain 0 --reason 'new fan'").ok();
    machine.nvml.raise_xid(0, 48);
    let status = machine.status_when("the fault", |status| status.gpus[0].reason.contains("Xid 48"));
    assert!(status.gpus[0].reason.contains("new fan"), "{status:#?}");
    machine.run("gpubroker resume 0").ok();
    assert!(!must_wait(&machine, ""));
}

#[test]
fn a_drain_by_hand_spares_running_jobs_and_survives_a_restart() {
    let host = Host::simulating("perlmutter");
    let (gate, job) =
        host.holding("gpubroker run --gpus 2 sh -c '\"$@\"; gpubroker run --gpus 2 true' -", "job");
    host.seat("job");
    assert_eq!(host.run("gpubroker drain 0, 1 --reason 'new fan'").ok(), "drained GPU 0-1");
    host.kill_broker();
    drop(gate);
    job.finish().ok();

    let waiter = host.start("gpubroker run --gpus 3 true");
    waiter.says("GPU 0 is drained (new fan)");
    host.run("gpubroker resume all").ok();
    waiter.finish().ok();
}

#[test]
fn the_loss_of_a_gpu_outside_the_pool_switches_the_others_to_uuids() {
    let node = cards(2);
    let machine = Machine::new(&node, "--pool 1", |_, _| {});
    machine.nvml.set_lost(0, true);
    let seat = machine.granted("gpubroker run").remove(0);
    assert_eq!(Some(seat.get("CUDA_VISIBLE_DEVICES")), node.gpus[1].uuid.as_deref());
    assert_eq!(machine.status().gpus[0].state(), GpuState::NotInPool);
}

#[test]
fn the_loss_of_a_gpu_that_another_brokers_job_is_on_switches_the_others_to_uuids() {
    let node = cards(2);
    let machine = Machine::new(&node, "", |_, _| {});
    let neighbour = machine.neighbour();
    let _job = neighbour.holding("gpubroker run --from 0", "job");
    neighbour.seat("job");
    machine.nvml.set_lost(0, true);
    let seat = machine.granted("gpubroker run").remove(0);
    assert_eq!(Some(seat.get("CUDA_VISIBLE_DEVICES")), node.gpus[1].uuid.as_deref());
}

#[test]
fn a_loss_without_an_xid_is_noticed_though_nothing_asks_about_that_gpu() {
    let machine = Machine::new(&cards(2), "", |_, _| {});
    machine.nvml.set_lost(1, true);
    machine.broker.says("the driver lost it");
}
