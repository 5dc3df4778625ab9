//! The Rust client, with a lease on another node.

use std::process::Command;

use gpubroker_client::{Allocation, Request};

use crate::support::*;

#[test]
fn a_task_keeps_the_users_own_memory_settings_and_not_those_of_a_lease() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker serve --detach --allocation shared --listen 127.0.0.1").ok();
    let allocation = Allocation::open(host.path("shared")).unwrap();
    let undo = ("GPUBROKER_LEASE_UNDO", r#"{"XLA_PYTHON_CLIENT_MEM_FRACTION": [null, "0.25"]}"#);
    let show = "echo ${XLA_PYTHON_CLIENT_MEM_FRACTION-unset} $TF_FORCE_GPU_ALLOW_GROWTH";
    let run = async {
        let client = allocation.client(&allocation.nodes().unwrap()[0]);
        let lease = client.acquire(Request::fraction(1, 2).uuids()).await.unwrap();
        assert!(lease.grant().set_environment["CUDA_VISIBLE_DEVICES"].starts_with("GPU-"));
        for (variables, expected) in [
            (&[][..], "0.5 true"),
            (&[("XLA_PYTHON_CLIENT_MEM_FRACTION", ".1")], ".1 true"),
            (&[("XLA_CLIENT_MEM_FRACTION", ".1")], "unset true"),
            (&[("TF_FORCE_GPU_ALLOW_GROWTH", "false")], "0.5 false"),
            (&[("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.25"), undo], "0.5 true"),
        ] {
            let mut task = Command::new("sh");
            let output = lease.apply_to(task.args(["-c", show]).envs(variables.iter().copied())).output();
            assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout).trim(), expected, "{variables:?}");
        }
        lease.release().await.unwrap();
        assert_eq!(client.acquire(Request::all_gpus()).await.unwrap().gpus(), [0, 1, 2, 3]);
    };
    gpubroker_launcher_shim::block_on(run).unwrap();
}
