//! What the drivers say while the broker runs.

use std::{fs, thread, time::Duration};

use gpubroker_broker::{
    discovery::Discovered,
    driver::{Fault, GpuProcess, Reading, Sample},
    inventory::ComputeMode,
};

use crate::{
    common::*,
    fake_nvml::{PROCESS_BYTES, Release, UNKNOWN_BYTES, split_into_mig},
    files::sample,
    sysfs_tree::SysfsTree,
};

fn read(found: &Discovered, gpu: usize) -> Reading {
    found.driver.read(&found.inventory.gpus[gpu])
}

fn answer(found: &Discovered, gpu: usize) -> Sample {
    let Reading::Answered(sample) = read(found, gpu) else { panic!("{:?}", read(found, gpu)) };
    sample
}

/// The pids, the memory in use and the utilization.
fn usage(found: &Discovered, gpu: usize) -> (Vec<u32>, u64, Option<u32>) {
    let sample = answer(found, gpu);
    let pids = sample.processes.unwrap().iter().map(|process| process.pid).collect();
    (pids, sample.memory_used_bytes.unwrap(), sample.utilization_percent)
}

fn next_fault(found: &Discovered) -> Fault {
    (0..600).find_map(|_| found.driver.next_fault(Duration::from_millis(100))).expect("a fault")
}

#[test]
fn every_driver_release_lists_processes_with_their_contexts_and_memory() {
    with_fake_nvml(|scratch| {
        let (tree, nvml) = stage(scratch, &simulate("perlmutter"));
        let process = |pid, computes, draws| GpuProcess { pid, memory_bytes: Some(1 << 30), computes, draws };
        for (pid, contexts) in [(30, "C"), (10, "CG"), (20, "MC"), (40, "G"), (50, "M")] {
            nvml.add_process(2, pid, contexts, 1 << 30);
        }
        nvml.set_memory_used(2, 2 << 30);
        nvml.set_utilization(2, 85);
        let crowd = Vec::from_iter(1..=300);
        nvml.set_processes(1, &crowd);
        for release in Release::ALL {
            nvml.set_driver(release);
            let found = live(tree.root());
            let reserved = if release == Release::R470 { 600 << 20 } else { 0 };
            let processes = [
                (10, true, true),
                (20, true, false),
                (30, true, false),
                (40, false, true),
                (50, true, false),
            ];
            let expected = Sample {
                processes: Some(processes.map(|(pid, computes, draws)| process(pid, computes, draws)).into()),
                memory_used_bytes: Some((7 << 30) + reserved),
                unlisted_bytes: (2 << 30) + reserved,
                utilization_percent: Some(85),
            };
            assert_eq!(found.driver.nvidia_version.as_deref(), Some(release.version()));
            assert_eq!(answer(&found, 2), expected);
            assert_eq!(usage(&found, 1).0, crowd);
            assert_eq!(found.driver.unavailable_checks(&found.inventory.gpus[2]), [""; 0]);
        }
    });
}

#[test]
fn the_newest_process_list_serves_when_the_older_is_refused() {
    with_fake_nvml(|scratch| {
        let (tree, nvml) = stage(scratch, &simulate("perlmutter"));
        nvml.refuse(0, "nvmlDeviceGetComputeRunningProcesses_v2");
        nvml.set_processes(0, &[7, 8]);
        assert_eq!(usage(&live(tree.root()), 0).0, [7, 8]);
    });
}

#[test]
fn memory_is_not_called_unlisted_when_a_process_or_the_page_cache_may_hold_it() {
    with_fake_nvml(|scratch| {
        let node = simulate("perlmutter");
        let (tree, nvml) = stage(scratch, &node);
        (0..4).for_each(|gpu| nvml.set_memory_used(gpu, 20 << 30));
        nvml.add_process(0, 7, "C", UNKNOWN_BYTES);
        nvml.make_memory_a_numa_node(1);
        let status = format!("proc/driver/nvidia/gpus/{}/numa_status", node.gpus[2].key.bus_id);
        fs::write(tree.root().join(status), "Node: 1").unwrap();
        let found = live(tree.root());
        let samples = [0, 1, 2, 3].map(|gpu| answer(&found, gpu));
        let gibibytes = samples.map(|it| (it.memory_used_bytes.unwrap() >> 30, it.unlisted_bytes >> 30));
        assert_eq!(gibibytes, [(20, 0), (0, 0), (0, 0), (20, 20)]);
    });
}

#[test]
fn the_gpus_are_held_open_only_while_the_driver_lives() {
    with_fake_nvml(|scratch| {
        let (tree, nvml) = stage(scratch, &simulate("perlmutter"));
        let found = live(tree.root());
        assert!(nvml.is_held_open());
        drop(found);
        assert!(!nvml.is_held_open());
    });
}

#[test]
fn a_mig_instance_has_its_own_processes_and_faults_and_shares_its_cards() {
    with_fake_nvml(|scratch| {
        let mut node = simulate("perlmutter");
        split_into_mig(&mut node, 0, &[0, 1]);
        let (tree, nvml) = stage(scratch, &node);
        let found = live(tree.root());
        nvml.set_processes(1, &[7]);
        assert_eq!([usage(&found, 0), usage(&found, 1)], [(vec![], 0, None), (vec![7], PROCESS_BYTES, None)]);
        nvml.raise_xid(1, 48);
        assert_eq!(next_fault(&found).gpus, [node.gpus[1].key]);
        nvml.raise_xid_on_card(1, 48);
        assert_eq!(next_fault(&found).gpus, [node.gpus[0].key, node.gpus[1].key]);
    });
}

#[test]
fn a_gpu_with_a_new_mig_layout_or_compute_mode_reads_as_changed() {
    with_fake_nvml(|scratch| {
        let (mut before, mut after) = (simulate("perlmutter"), simulate("perlmutter"));
        split_into_mig(&mut before, 0, &[0]);
        split_into_mig(&mut after, 1, &[0]);
        split_into_mig(&mut after, 0, &[0]);
        after.gpus[2].compute_mode = ComputeMode::Exclusive;
        let (tree, mut nvml) = stage(scratch, &before);
        let found = live(tree.root());
        nvml.set_layout(&after);
        let changed = [0, 1, 2, 3].map(|gpu| read(&found, gpu) == Reading::Changed);
        assert_eq!(changed, [true, true, true, false]);
    });
}

#[test]
fn a_lost_failing_or_hung_gpu_leaves_the_others_readable() {
    with_fake_nvml(|scratch| {
        let (tree, nvml) = stage(scratch, &simulate("perlmutter"));
        let found = live(tree.root());
        let idle = read(&found, 3);
        nvml.set_lost(0, true);
        nvml.set_failing(1, true);
        nvml.set_hung(2, true);
        thread::scope(|scope| {
            let stuck = scope.spawn(|| read(&found, 2));
            let (others, was_stuck) = ([0, 1, 3].map(|gpu| read(&found, gpu)), !stuck.is_finished());
            nvml.set_hung(2, false);
            assert!(
                matches!(others, [Reading::Lost, Reading::Failed(_), Reading::Answered(_)]),
                "{others:?}"
            );
            assert!(was_stuck);
            assert_eq!(stuck.join().unwrap(), idle);
        });
    });
}

#[test]
fn only_hardware_xids_are_faults_and_one_refusal_silences_no_other_gpu() {
    with_fake_nvml(|scratch| {
        let node = simulate("perlmutter");
        let (tree, nvml) = stage(scratch, &node);
        nvml.refuse(1, "nvmlDeviceRegisterEvents");
        let found = live(tree.root());
        [8, 13, 31, 43, 45, 63, 68, 92, 94, 109, 137, 48].into_iter().for_each(|xid| nvml.raise_xid(0, xid));
        nvml.set_lost(3, true);
        nvml.raise_xid(3, 79);
        assert_eq!(next_fault(&found), Fault { gpus: vec![node.gpus[0].key], xid: Some(48), is_lost: false });
        assert_eq!(next_fault(&found), Fault { gpus: vec![node.gpus[3].key], xid: Some(79), is_lost: true });
    });
}

#[test]
fn kfd_lists_a_process_only_on_the_gpus_that_it_uses() {
    with_fake_nvml(|scratch| {
        let tree = SysfsTree::write(scratch, &simulate(sample("hwloc-2")));
        let found = live(scratch);
        tree.add_kfd_process(1, 500, 4096);
        tree.add_kfd_process(1, 60, 0);
        assert_eq!([usage(&found, 0), usage(&found, 1)], [(vec![], 0, None), (vec![60, 500], 4096, None)]);
        tree.remove_kfd_process(500);
        assert_eq!(usage(&found, 1), (vec![60], 0, None));
    });
}

#[test]
fn an_unused_amd_card_is_idle_without_its_firmware_being_asked() {
    with_fake_nvml(|scratch| {
        let node = simulate("frontier");
        let tree = SysfsTree::write(scratch, &node);
        let card = scratch.join("sys/bus/pci/devices").join(node.gpus[0].key.bus_id.to_string());
        let found = live(scratch);
        fs::write(card.join("gpu_busy_percent"), "70\n").unwrap();
        let load_with = |memory_used: u64| {
            fs::write(card.join("mem_info_vram_used"), memory_used.to_string()).unwrap();
            usage(&found, 0).2
        };
        assert_eq!([load_with(10 << 20), load_with(4 << 30)], [Some(0), None]);
        tree.add_kfd_process(0, 500, 4096);
        assert_eq!(load_with(10 << 20), Some(70));
    });
}

#[test]
fn an_amd_gpu_is_lost_when_it_leaves_kfd_and_not_when_it_is_renumbered() {
    with_fake_nvml(|scratch| {
        let tree = SysfsTree::write(scratch, &simulate("frontier"));
        let found = live(scratch);
        fs::remove_dir_all(tree.kfd_node(6)).unwrap();
        fs::rename(tree.kfd_node(7), tree.kfd_node(6)).unwrap();
        assert_eq!((read(&found, 6), usage(&found, 7)), (Reading::Lost, (vec![], 0, None)));
    });
}

#[test]
fn link_state_is_read_afresh() {
    with_fake_nvml(|scratch| {
        for name in ["frontier", "p4d"] {
            let tree = SysfsTree::write(&scratch.join(name), &simulate(name));
            let found = live(tree.root());
            let nic = &found.inventory.nics[1];
            for (up, ports) in [(false, vec![]), (true, vec![1])] {
                tree.set_nic_up(&nic.name, up);
                assert_eq!(found.driver.active_ports(nic), Some(ports));
            }
        }
    });
}
