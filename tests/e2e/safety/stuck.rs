//! Processes whose `/proc` files cannot be read for as long as they are stuck in the kernel.

use crate::support::*;

/// In a mount namespace of its own, a pipe over the file stands in for the stuck process. Opening the
/// pipe's other end waits until the broker reads, and keeping it open keeps that read blocked.
const SCRIPT: &str = r#"
    gpubroker serve --detach
    mkfifo descendant ancestor launcher
    gpubroker run --from 0 sh -c 'hold descendant & mount --bind descendant /proc/$!/environ'
    exec 3> descendant

    sh -c 'mount --bind ancestor /proc/$$/environ
        for rank in $(seq 8); do R=$rank gpubroker-shim --ranks 8 --local-rank-var R --gpus 0 true & done
        wait' 3>&- &
    exec 4> ancestor

    cp "$(command -v sh)" python3
    ./python3 -c 'mount --bind launcher /proc/$$/cmdline
        TORCHELASTIC_RUN_ID=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 gpubroker-shim --gpus 0 true; :' 3>&- 4>&- &
    exec 5> launcher

    for _ in 1 2; do
        R=0 gpubroker-shim --ranks 1 --local-rank-var R --gpus 7 printenv GPUBROKER_LEASE_GPUS
    done
    gpubroker status > /dev/null"#;

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_process_whose_environment_or_command_line_cannot_be_read_holds_up_no_other_job() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("descendant");
    host.write("script", SCRIPT);
    let outcome = host.run("unshare --mount --pid --fork --kill-child --mount-proc bash -e script");
    assert_eq!(outcome.ok(), "1,2,3,4,5,6,7\n1,2,3,4,5,6,7");
}

/// A broker that starts again looks for all that jobs have left behind at once.
const TWO_USERS: &str = r#"
    export GPUBROKER_SOCKET=$PWD/shared.sock
    mkfifo descendant
    serve() {
        gpubroker serve 2> $1 & broker=$!
        until grep -q serving $1; do sleep 0.05; done
    }
    serve first.log
    left=$($ALICE gpubroker run --from 0 sh -c 'hold left > /dev/null & echo $!')
    brief=$($BOB gpubroker run --from 1 sh -c 'hold brief > /dev/null & echo $!')
    until [ $(gpubroker status --json | grep -c DESCENDANTS) = 2 ]; do sleep 0.05; done
    gpubroker run --gpus 0 true
    kill -KILL $broker $brief
    wait $broker || :
    mount --bind descendant /proc/$left/environ
    serve second.log
    exec 3> descendant
    $BOB gpubroker run --from 1 --timeout 10 printenv GPUBROKER_LEASE_GPUS 3>&-"#;

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn nor_does_it_hold_up_another_users_gpus_after_a_restart() {
    let mut host = Host::simulating("p4d");
    host.share_with_all_users();
    host.run("mkdir -m 777 seats/left seats/brief").ok();
    let _gates = ["left", "brief"].map(|tag| host.gate(tag));
    host.set("ALICE", super::users::ALICE);
    host.set("BOB", super::users::BOB);
    host.write("script", TWO_USERS);
    let outcome = host.run("unshare --mount --pid --fork --kill-child --mount-proc bash -e script");
    assert_eq!(outcome.ok(), "1");
}
