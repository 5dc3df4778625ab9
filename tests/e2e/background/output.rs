//! Where a job's output goes, and who may read it.

use super::*;
use crate::safety::users::{ALICE, BOB, shared_node};

#[test]
fn following_prints_output_as_it_comes_and_ends_with_the_job() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("job");
    let id = detach(&host, "sh -c 'echo out; printf err >&2; hold job; seq 100000 | tail -n +1; exit 1'");
    let mut follower = host.start(&format!("gpubroker logs -f {}", &id[..5]));
    wait_for("the first output", || (follower.stdout() == "out\nerr").then_some(()));
    assert!(!follower.has_ended());
    assert_eq!(host.run(&format!("gpubroker logs {id}")).ok(), "out\nerr");
    drop(gate);
    assert_eq!(follower.finish().ok(), host.run("printf 'out\\nerr'; seq 100000").ok());
    assert_eq!(host.run(&format!("set -o pipefail; gpubroker logs {id} | head -n 1")).ok(), "out");
}

#[test]
fn a_chosen_file_is_replaced_and_found_from_any_directory() {
    let host = Host::simulating("perlmutter");
    host.run("echo a much longer earlier output > 'my run.log'").ok();
    let id = detach(&host, "--output 'my run.log' echo new");
    assert_eq!(host.run(&format!("cd /; gpubroker logs -f {id}")).ok(), "new");
    assert_eq!(host.run("cat 'my run.log'; rm 'my run.log'").ok(), "new");
    host.run(&format!("gpubroker logs {id}")).fails(125, &["my run.log"]);

    let silent = detach(&host, "--output /dev/null echo lost");
    assert_eq!(status_of(&host, &silent), 0);
    host.run(&format!("gpubroker logs {silent}")).fails(125, &["no regular file"]);
}

#[test]
fn a_named_pipes_reader_is_waited_for_aloud_and_an_interruption_leaves_nothing() {
    let host = Host::simulating("perlmutter");
    host.run("mkfifo pipe").ok();
    let start = || {
        let starter = host.start("XDG_STATE_HOME=$PWD/state exec gpubroker run -d -o pipe seq 100000");
        starter.says("waiting for something to read the pipe");
        starter
    };
    start().kill();
    assert_eq!(host.run("find . -name '.new-*'").ok(), "");
    let starter = start();
    assert_eq!(host.run("tail -n 1 pipe").ok(), "100000");
    starter.finish().ok();
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn other_users_see_a_jobs_status_but_can_neither_read_its_output_nor_set_that() {
    let (host, _broker) = shared_node("");
    let [alice, bob] =
        [(ALICE, "alice"), (BOB, "bob")].map(|(user, home)| format!("umask 0; HOME=$PWD/{home} {user}"));
    let ids = ["", "-o chosen"].map(|options| {
        host.run(&format!("{alice} gpubroker run -d {options} sh -c 'echo secret; exit 3'")).ok().to_owned()
    });
    for id in &ids {
        assert_eq!(host.run(&format!("{alice} gpubroker logs -f {id}")).ok(), "secret");
        host.run(&format!("{bob} gpubroker logs {id}")).fails(125, &["no background job"]);
        host.run(&format!("{bob} cat alice/.local/state/gpubroker/jobs/{id}/output")).fails(1, &["denied"]);
    }
    host.run(&format!("{bob} cat chosen")).fails(1, &["denied"]);

    let request = &v1::RecordExitRequest { lease_id: ids[0].clone(), exit: Some(v1::Exit::default()) };
    let as_root =
        async { host.client().call(|mut stub| async move { stub.record_exit(request.clone()).await }).await };
    gpubroker_launcher_shim::block_on(as_root).unwrap().unwrap();
    assert_eq!(recorded_exit(&host, &ids[0]), Some((3, 0)));
    assert!(host.run(&format!("{bob} gpubroker history --json")).ok().contains("\"status\": 3"));
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn one_members_broker_serves_the_others_background_jobs() {
    let mut host = Host::simulating("perlmutter");
    host.share_with_all_users();
    host.set("GPUBROKER_SOCKET", host.path("broker.sock"));
    host.run(&format!("{ALICE} gpubroker serve --detach")).ok();
    let bob = format!("HOME=$PWD/bob {BOB} gpubroker");
    let id =
        host.run(&format!("{bob} run -d -g all sh -c 'echo $CUDA_VISIBLE_DEVICES; exit 5'")).ok().to_owned();
    assert_eq!(host.run(&format!("{bob} logs -f {id}")).ok(), "0,1,2,3");
    assert_eq!(recorded_exit(&host, &id), Some((5, 0)));
}
