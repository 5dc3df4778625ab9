//! `--time` and `serve --max-time`.

use std::time::Duration;

use gpubroker_client::Request;

use super::*;

fn limit_in_seconds(host: &Host, prefix: &str) -> Option<i64> {
    let json = host.run(&format!("{prefix} gpubroker status --json"));
    let status: v1::Status = gpubroker_broker::view::json::from_line(json.ok().as_bytes()).unwrap();
    status.leases.last().unwrap().time_limit.map(|limit| limit.seconds)
}

#[test]
fn a_limit_is_taken_with_units_or_in_slurms_forms() {
    let host = Host::simulating("p4d");
    for (spellings, seconds) in [
        (
            &["90m", "90M", " 90min ", "1h30m", "1h 30m", "1.5h", "5400s", "1:30:00", "0:90:00", "0-01:30"][..],
            Some(5400),
        ),
        (&["1-00:00:00", "1-0", "1-00:00", "24:00:00", "1d"], Some(86_400)),
        (&["2-12", "2-12:00:00"], Some(216_000)),
        (&["UNLIMITED", "infinite"], None),
    ] {
        for text in spellings {
            assert_eq!(limit_in_seconds(&host, &format!("gpubroker run --time '{text}'")), seconds, "{text}");
        }
    }
    assert_eq!(limit_in_seconds(&host, "GPUBROKER_TIME=2:00:00 gpubroker run"), Some(7200));
    assert_eq!(limit_in_seconds(&host, "gpubroker run"), None);
}

#[test]
fn a_limit_that_can_be_read_two_ways_is_refused() {
    let host = Host::simulating("p4d");
    for (text, words) in [
        ("90", &["ambiguous", "90s", "90m"][..]),
        ("1.5", &["ambiguous", "1.5m"]),
        ("2:30", &["ambiguous", "2:30:00", "0:2:30"]),
        ("0", &["above zero", "unlimited"]),
        ("0:00:00", &["above zero"]),
        ("99999-0", &["100 years"]),
        ("1:2:3:4", &["90m"]),
        ("1-", &["90m"]),
        ("-5m", &["90m"]),
        ("soon", &["90m"]),
    ] {
        host.run(&format!("gpubroker run --time='{text}' true")).fails(125, words);
    }
}

#[test]
fn at_its_limit_a_job_is_ended_and_told_why_and_the_next_one_starts() {
    let host = Host::simulating("p4d");
    let _neighbour = host.holding("gpubroker run --time 1h", "neighbour");
    let neighbour = host.seat("neighbour");
    let _gate = host.gate("job");
    let job = host.start("gpubroker run --gpus 7 --time 1s hold job");
    let outcome = was_ended_by(job, libc::SIGTERM);
    assert!(outcome.stderr.contains("has reached its time limit of 1s"), "{outcome:#?}");
    host.run("gpubroker run --gpus 7 --time 1h true").ok();

    let causes = Vec::from_iter(history(&host, 2).iter().map(cause));
    assert_eq!(causes, [Some(TerminationCause::TimeLimit), None]);
    assert_eq!(host.run("gpubroker history").ok().matches("time limit").count(), 1);
    assert!(is_running(neighbour.pid()));
}

#[test]
fn a_limit_survives_a_restart() {
    let host = Host::simulating("p4d");
    let (_gate, job) = host.holding("gpubroker run --time 3s", "job");
    host.seat("job");
    host.kill_broker();
    host.status();
    was_ended_by(job, libc::SIGTERM);
    assert_eq!(cause(&history(&host, 1)[0]), Some(TerminationCause::TimeLimit));
}

#[test]
fn a_launch_has_the_shortest_of_its_ranks_limits() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("rank");
    let rank = |number, time| {
        host.start(&format!(
            "PALS_APID=1 PALS_LOCAL_SIZE=2 PALS_LOCAL_RANKID={number} gpubroker-shim --time {time} hold rank"
        ))
    };
    for rank in [rank(0, "1h"), rank(1, "1s")] {
        was_ended_by(rank, libc::SIGTERM);
    }
}

#[tokio::test]
async fn an_engines_tasks_are_ended_and_the_engine_is_not() {
    let host = Host::simulating("p4d");
    let (client, _gate) = (host.client(), host.gate("task"));
    let second = Duration::from_secs(1);
    for request in [
        Request::gpus(8),
        Request::gpus(8).time_to_live(3600 * second),
        Request::gpus(8).held_by_pid(std::process::id()),
    ] {
        let lease = client.acquire(request.time_limit(2 * second)).await.unwrap();
        was_ended_by(Job::start("the task", lease.apply_to(host.command("hold").arg("task"))), libc::SIGTERM);
        host.becomes_idle();
    }
}

#[test]
fn a_job_is_told_whose_limit_ended_it() {
    let host = Host::simulating("p4d");
    host.run("gpubroker serve --detach --max-time 2s").ok();
    let jobs = [("", "2s (serve --max-time)"), ("--time 1s", "1s (--time)")]
        .map(|(options, words)| (host.start(&format!("gpubroker run {options} sleep 300")), words));
    for (job, words) in jobs {
        job.says(words);
    }
}

#[test]
fn max_time_is_the_default_and_the_most_that_may_be_asked() {
    let host = Host::simulating("p4d");
    host.run("gpubroker serve --max-time 90").fails(125, &["ambiguous"]);
    host.run("gpubroker serve --detach --max-time 2:00:00").ok();
    // The next broker is started on demand, with the same settings.
    host.kill_broker();
    for (options, seconds) in
        [("", 7200), ("--time 2h", 7200), ("--time 5m", 300), ("--time unlimited", 7200)]
    {
        assert_eq!(limit_in_seconds(&host, &format!("gpubroker run {options}")), Some(seconds), "{options}");
    }
    host.run("gpubroker run --time 121m true").fails(125, &["--max-time", "give 2h or less"]);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux and zsh")]
fn a_loop_that_was_typed_into_a_shell_ends_with_the_lease() {
    for (shell, outer) in [("bash --norc", ""), ("zsh -f", ""), ("bash --norc", "gpubroker run --gpus 2")] {
        let host = Host::simulating("p4d");
        let _gate = host.gate("step");
        // tmux is only the terminal.
        let type_in = |line: &str| _ = host.run(&format!("tmux -S socket send-keys '{line}' Enter")).ok();
        host.run(&format!("tmux -S socket new -d '{outer} {shell}'")).ok();
        type_in(r#"eval "$(gpubroker acquire --pid $$ --time 1h)"; for i in 1 2 3; do hold step; done"#);
        let step = host.seat("step");
        host.run(&format!("gpubroker cancel {}", step.lease())).ok();
        host.status_when("the lease's end", |status| status.leases.iter().all(|it| it.id != step.lease()));
        type_in("hold prompt; exit");
        host.seat("prompt");
        assert_eq!(host.seats_so_far("step").len(), 1, "{shell}");
    }
}
