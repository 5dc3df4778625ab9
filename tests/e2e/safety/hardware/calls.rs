//! What a grant asks of the driver.

use std::collections::BTreeSet;

use super::*;

/// The cards that were asked about, and the most that one was asked the same.
fn asked_for(options: &str) -> (Vec<u16>, usize) {
    let machine = Machine::new(&cards(4), "", |_, _| {});
    machine.nvml.log_calls();
    let seen = machine.run(&format!("gpubroker run {options} wc -l < nvml/calls")).ok().parse().unwrap();
    let calls =
        Vec::from_iter(machine.nvml.calls().into_iter().take(seen).filter(|call| call.card.is_some()));
    let repeats = calls.iter().map(|call| calls.iter().filter(|other| *other == call).count()).max();
    (Vec::from_iter(BTreeSet::from_iter(calls.iter().filter_map(|call| call.card))), repeats.unwrap())
}

#[test]
fn a_grant_asks_once_about_its_own_gpus_and_the_unused_ones_that_could_renumber_them() {
    assert_eq!(asked_for("--from 0"), (vec![0], 1));
    assert_eq!(asked_for("--from 0,1 --gpus 2"), (vec![0, 1], 1));
    assert_eq!(asked_for("--from 2"), (vec![0, 1, 2], 1));
}

#[test]
fn a_request_that_must_not_wait_gets_the_gpu_that_an_outsider_has_left() {
    let machine = Machine::new(&cards(1), "", |_, _| {});
    let outsider = program(&machine, "python");
    machine.nvml.set_processes(0, &[outsider.pid()]);
    assert!(must_wait(&machine, ""));
    machine.nvml.set_processes(0, &[]);
    wait_for("a new reading", || (!must_wait(&machine, "")).then_some(()));
}
