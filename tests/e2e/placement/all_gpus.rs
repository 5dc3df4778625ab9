//! `--gpus all`, and `-g`.

use crate::support::*;

fn gpus(host: &Host, prefix: &str) -> String {
    column(&host.granted(prefix), "GPUBROKER_LEASE_GPUS").join(" ")
}

#[test]
fn all_is_all_that_the_request_may_use_through_each_command() {
    let host = Host::simulating("perlmutter");
    for (prefix, expected) in [
        ("gpubroker run -g all", "0,1,2,3"),
        ("gpubroker run -g2", "0,1"),
        ("gpubroker-shim --gpus ' ALL '", "0,1,2,3"),
        ("GPUBROKER_GPUS=all gpubroker run", "0,1,2,3"),
        ("eval \"$(gpubroker acquire -g all --pid $$)\";", "0,1,2,3"),
        ("gpubroker run -g all --from 1-2", "1,2"),
        ("gpubroker run -g all --gpu-memory 30G", "0,1,2,3"),
        ("CUDA_VISIBLE_DEVICES=1,3 gpubroker run -g all", "1,3"),
        ("gpubroker run -g 3 gpubroker run -g all", "0,1,2"),
        ("gpubroker run -g 0.5 gpubroker run -g all", "0"),
        (&ranks(2, "-g all"), "0,1 2,3"),
        (&ranks(3, "-g all"), "0 1 2"),
        (&ranks(8, "-g all"), "0 0 1 1 2 2 3 3"),
    ] {
        assert_eq!(gpus(&host, prefix), expected, "{prefix}");
        host.becomes_idle();
    }
    assert!(host.run("gpubroker plan -g all").ok().contains("0-3"));
    host.run("gpubroker run -g all --gpu-memory 1T true").fails(125, &["largest allowed GPU"]);
    host.run("CUDA_VISIBLE_DEVICES= gpubroker run -g all true").fails(125, &["no GPU is allowed"]);
}

#[test]
fn it_waits_for_busy_gpus_but_not_for_drained_ones() {
    let host = Host::simulating("perlmutter");
    let (gate, _busy) = host.holding("gpubroker run", "busy");
    host.seat("busy");
    host.run("gpubroker drain 1").ok();
    let waiter = host.start("gpubroker run -g all hold all");
    host.queued(1);
    host.run("gpubroker resume 1 && gpubroker drain 3").ok();
    drop(gate);
    waiter.finish().ok();
    assert_eq!(host.seat("all").gpus(), "0,1,2");
}

#[test]
fn it_keeps_to_the_pool_and_to_the_limit_for_one_user() {
    for (options, expected) in [("--pool 2-3", "2,3"), ("--max-gpus-per-user 3", "0,1,2")] {
        let host = Host::simulating("perlmutter");
        let _broker = host.serve(options);
        assert_eq!(gpus(&host, "gpubroker run -g all"), expected);
    }
}

#[test]
fn it_leaves_out_what_one_process_cannot_use_together() {
    let mut node = inventory("perlmutter");
    node.links.clear();
    fake_nvml::split_into_mig(&mut node, 0, &[1, 2]);
    let machine = Machine::new(&node, "", |_, _| {});
    assert_eq!(gpus(&machine, "gpubroker run -g all"), "2,3,4");
    assert_eq!(gpus(&machine, "gpubroker run -g all --from 0-1"), "0");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPICH")]
fn launch_asks_for_a_count_instead() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker launch --launcher mpirun.mpich -n 1 -g all true").fails(125, &["give a count"]);
}
