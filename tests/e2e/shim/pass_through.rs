//! The command runs as if the shim were not there.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

const WRAPPERS: [&str; 2] = ["gpubroker-shim", "gpubroker run"];

#[test]
fn exit_code_signal_stdin_and_pid_are_the_commands_own() {
    let host = Host::simulating("p4d");
    for wrapper in WRAPPERS {
        assert_eq!(host.run(&format!("{wrapper} sh -c 'exit 42'")).status.code(), Some(42));
        assert_eq!(host.run(&format!("{wrapper} sh -c 'kill -USR1 $$'")).status.signal(), Some(10));
        let piped = host.run(&format!("echo hello | {wrapper} cat"));
        assert_eq!((piped.stdout.as_str(), piped.stderr.as_str()), ("hello\n", ""));
        let job = host.start(&format!("{wrapper} sh -c 'echo $$'"));
        assert_eq!(job.pid().to_string(), job.finish().ok());
    }
}

#[test]
fn descriptors_and_signal_state_are_inherited_unchanged() {
    let host = Host::simulating("p4d");
    // What glibc calls RTMIN, musl keeps for itself.
    let set_ups =
        ["", "exec 7< /dev/null <&-; env --ignore-signal=PIPE,CHLD,HUP,RTMIN --block-signal=USR2,RTMIN"];
    for (wrapper, set_up) in WRAPPERS.into_iter().flat_map(|wrapper| set_ups.map(|set_up| (wrapper, set_up)))
    {
        for probe in ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"] {
            // The first pass also starts the broker.
            let wrapped = host.run(&format!("{set_up} {wrapper} {probe}"));
            assert_eq!(wrapped.ok(), host.run(&format!("{set_up} {probe}")).ok());
        }
        host.run("gpubroker stop").ok();
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPI")]
fn hydras_pmi_socket_still_works() {
    let host = Host::simulating("p4d");
    let talk = "echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD; head -n 1 <&$PMI_FD; echo cmd=finalize >&$PMI_FD; head -n 1 <&$PMI_FD";
    let outcome = host.run(&format!("{HYDRA} -n 1 gpubroker-shim bash -c '{talk}'"));
    assert!(outcome.ok().starts_with("cmd=response_to_init"), "{outcome:?}");
}

#[test]
fn options_end_at_the_command_and_its_words_stay_as_typed() {
    let host = Host::simulating("p4d");
    for wrapper in WRAPPERS {
        let printed = host
            .run(&format!("{wrapper} --gpus 2 printf '[%s]' --gpus -v --help --socket -- '' 'a b' $'\\xff'"));
        assert_eq!(printed.ok(), "[--gpus][-v][--help][--socket][--][][a b][\u{fffd}]");
        assert_eq!(host.run(&format!("{wrapper} -- sh -c 'echo $0'")).ok(), "sh");
    }
}

#[test]
fn a_script_without_an_interpreter_line_is_run_by_the_shell() {
    let host = Host::simulating("p4d");
    host.write("script", "echo \"$0 $# $1 $GPUBROKER_LEASE_GPUS\"; grep SigIgn /proc/self/status\n");
    let untouched = host.run("GPUBROKER_LEASE_GPUS=3 env ./script 'a b' c");
    assert!(untouched.ok().starts_with("./script 2 a b 3\n"));
    for wrapper in WRAPPERS.into_iter().chain(["gpubroker-shim --hook"]) {
        assert_eq!(host.run(&format!("GPUBROKER_FROM=3 {wrapper} ./script 'a b' c")).ok(), untouched.ok());
    }
}

#[test]
fn each_option_has_a_variable_and_the_flag_wins() {
    let host = Host::simulating("p4d");
    let gpus = |prefix: &str| host.granted(prefix)[0].gpus().to_owned();
    assert_eq!(gpus("GPUBROKER_GPUS=2 GPUBROKER_FROM=6-7 gpubroker-shim"), "6,7");
    assert_eq!(gpus("GPUBROKER_GPUS=2 GPUBROKER_FROM=6-7 gpubroker-shim --ranks-per-gpu 2 --from 3"), "3");
    assert_eq!(
        gpus("GPUBROKER_GPUS= GPUBROKER_FROM= GPUBROKER_TIMEOUT= GPUBROKER_SOCKET= gpubroker run --from 1"),
        "1"
    );
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs MPICH")]
fn launch_takes_mpiruns_np_and_leaves_the_commands_own_alone() {
    let host = Host::simulating("p4d");
    for ranks in ["-np 2", "-n2", "--ranks=2", "--ranks-per-gpu 2 -np 2"] {
        let outcome = host.run(&format!("gpubroker launch --launcher {HYDRA} {ranks} echo -np 3"));
        assert_eq!(outcome.ok(), "-np 3\n-np 3");
    }
    assert_eq!(host.run("gpubroker plan -np 2").ok(), host.run("gpubroker plan -n 2").ok());
}

#[test]
fn a_missing_command_is_127_and_one_that_cannot_run_is_126() {
    let host = Host::simulating("p4d");
    host.write("orphan", "#!/no/such/interpreter\n");
    host.run("touch plain").ok();
    for wrapper in WRAPPERS {
        host.run(&format!("{wrapper} no-such-command"))
            .fails(127, &["\"no-such-command\": command not found"]);
        host.run(&format!("{wrapper} 'python train.py'")).fails(127, &["leave out the quotes"]);
        host.run(&format!("{wrapper} SEED=1 python train.py")).fails(127, &["put `env` before it"]);
        host.run(&format!("{wrapper} ./plain")).fails(126, &["cannot run \"./plain\""]);
        host.run(&format!("{wrapper} ./orphan")).fails(126, &["interpreter"]);
    }
    host.run("gpubroker run orphan").fails(127, &["not found"]);
    host.becomes_idle();
}

#[test]
fn verbose_gives_the_placement_and_name_labels_the_lease() {
    let host = Host::simulating("p4d");
    let (_gate, job) = host.holding("gpubroker-shim --verbose --name 'my solver'", "named");
    job.says("rank 0: GPU 0 at 0000:10:1c.0, NIC ");
    assert_eq!(job.stdout(), "");
    assert_eq!(host.status().leases[0].name, "my solver");
}
