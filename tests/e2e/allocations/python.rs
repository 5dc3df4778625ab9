//! A Python engine on one node that leases on another.

use std::fs;

use super::*;

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs protobuf and root")]
fn the_manuals_engine_leases_on_another_node_from_inside_a_lease_on_its_own() {
    let cluster = Cluster::new(2);
    let manual = fs::read_to_string(repository().join("docs/api.md")).unwrap();
    let example = manual.split("```python own-test\n").nth(1).unwrap().split("```").next().unwrap();
    cluster.write("engine.py", example);
    cluster.write("ssh", "#!/bin/sh\nexec on-node \"$@\"\n");
    cluster.write("train", "#!/bin/sh\necho $(hostname) $CUDA_VISIBLE_DEVICES\nexec hold train\n");

    let gate = cluster.gate("train");
    let line = format!(
        "PATH=$PWD:$PATH GPUBROKER_ALLOCATION=shared PYTHONDONTWRITEBYTECODE=1 PYTHONPATH='{}' \
         gpubroker run --from 3 '{}' engine.py",
        python_package(&cluster).display(),
        tools().join("engines/bin/python").display(),
    );
    let engine = cluster.on(1, &line);
    cluster.seat("train");
    for (node, expected) in [(1, vec![3]), (2, vec![0, 1])] {
        let status = cluster.node_when(node, "one lease", |status| status.leases.len() == 1);
        assert_eq!(Vec::from_iter(status.leases[0].seats[0].gpus.iter().map(|gpu| gpu.index)), expected);
    }
    drop(gate);
    assert_eq!(engine.finish().ok().trim(), "node2 0,1");
    cluster.all_become_idle();
}
