//! What happens before `run --detach` returns, and what the job no longer depends on afterwards.

use super::*;

#[test]
fn the_id_comes_at_once_while_the_job_waits_and_is_then_its_leases() {
    let host = Host::simulating("perlmutter");
    let (gate, _blocker) = host.holding("gpubroker run -g all", "blocker");
    host.seat("blocker");
    // A substitution returns only once every copy of its pipe is closed.
    let id = host.run("id=$(gpubroker run -d -g 2 hold job 2>&1 3>&1 9>&1) && echo $id").ok().to_owned();
    assert_eq!(host.queued(1).waiters[0].id, id);
    host.run(&format!("gpubroker wait --timeout 0 {id}")).fails(124, &["has not ended"]);
    wait_for("the reason", || {
        host.run(&format!("gpubroker logs {id}")).ok().contains("waiting").then_some(())
    });
    drop(gate);
    assert_eq!(status_of(&host, &id[..4].to_uppercase()), 0);
    assert_eq!((host.seat("job").lease(), host.seat("job").gpus()), (id.as_str(), "0,1"));
}

#[test]
fn what_cannot_start_fails_in_the_foreground_and_costs_no_earlier_output() {
    let host = Host::simulating("perlmutter");
    host.write("broken", "#!/no/such/interpreter\n");
    host.run("echo earlier > kept").ok();
    let _blocker = host.holding("gpubroker run", "blocker");
    host.seat("blocker");
    for (rest, code, words) in [
        ("-o kept no-such-program", 127, "not found"),
        ("-o kept --gpus 5 true", 125, "only 4"),
        ("-o kept --gpus 4 --timeout 0 true", 124, "gave up"),
        ("-o kept --lease ffffffffffff true", 125, "no lease"),
        ("-o absent/log true", 125, "cannot write to absent/log"),
        ("./broken", 126, "interpreter"),
    ] {
        assert_eq!(host.run(&format!("gpubroker run --detach {rest}")).fails(code, &[words]).stdout, "");
    }
    assert_eq!(host.run("cat kept; find .local -name '.new*'").ok(), "earlier");
    host.run("gpubroker run --output kept true").fails(125, &["--detach"]);
    host.run("XDG_STATE_HOME=$PWD/kept gpubroker run -d true").fails(125, &["set XDG_STATE_HOME"]);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn a_closed_terminal_ends_neither_a_job_nor_its_wait() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("first");
    let window = "for job in first second; do gpubroker run -d -g all hold $job >> ids; done; hold terminal";
    let _open = host.gate("terminal");
    host.run(&format!("tmux -S tmux new -d '{window}'")).ok();
    let terminal = host.seat("terminal").pid();
    host.run("tmux -S tmux kill-server").ok();
    wait_for("the hang-up", || (!is_running(terminal)).then_some(()));
    assert!(is_running(host.seat("first").pid()));
    host.queued(1);
    drop(gate);
    assert_eq!(status_of(&host, "\"$(cat ids)\""), 0);
    host.seat("second");
}

#[test]
fn it_starts_with_closed_descriptors_and_an_ignored_sigchld() {
    let host = Host::simulating("perlmutter");
    let line = "env --ignore-signal=CHLD gpubroker run -d sh -c 'cat; echo done >&2; exit 4' <&- 2>&-";
    let id = host.run(line).ok().to_owned();
    assert_eq!(status_of(&host, &id), 4);
    assert_eq!(host.run(&format!("gpubroker logs {id}")).ok(), "done");
}

#[test]
fn jobs_and_their_statuses_outlast_the_broker() {
    let host = Host::simulating("perlmutter");
    let gate = host.gate("job");
    let running = detach(&host, "-g 4 sh -c 'hold job; echo first; exit 3'");
    let waiting = detach(&host, "sh -c 'echo $GPUBROKER_LEASE'");
    host.kill_broker();
    host.queued(1);
    drop(gate);
    assert_eq!(status_of(&host, &format!("{waiting},{running}")), 3);
    host.becomes_idle();
    host.kill_broker();
    assert_eq!(
        [recorded_exit(&host, &running), recorded_exit(&host, &waiting)],
        [Some((3, 0)), Some((0, 0))]
    );

    let without_a_broker = |line: String| host.run(&format!("GPUBROKER_SOCKET=absent gpubroker {line}"));
    without_a_broker(format!("wait {running}")).fails(3, &["ended with status 3"]);
    assert!(without_a_broker(format!("logs -f {waiting}")).ok().ends_with(&waiting));
}
