//! `gpubroker replay`.

use std::fs;

use crate::support::*;

/// On 4 GPUs: one is busy, a wide job waits, and of two more only the short one fits the gap.
const LOG: &str = "; Computer: none
1 1000 -1 100 1 -1 -1  1 100 -1 1 1 1 -1 -1 -1 -1 -1
2 1001 -1  70 4 -1 -1 -1  50 -1 1 2 1 -1 -1 -1 -1 -1
3 1002 -1 200 1 -1 -1  1 200 -1 1 3 1 -1 -1 -1 -1 -1
4 1003 -1  90 2 -1 -1  2  90 -1 1 4 1 -1 -1 -1 -1 -1
5 1004 -1   0 1 -1 -1  1  90 -1 0 4 1 -1 -1 -1 -1 -1
6 1005 -1  10 9 -1 -1  9  90 -1 1 4 1 -1 -1 -1 -1 -1
";

fn host() -> Host {
    let host = Host::bare();
    fs::write(host.path("log.swf"), LOG).unwrap();
    host
}

fn starts(host: &Host, options: &str) -> String {
    host.run(&format!(
        "gpubroker replay {options} --schedule out.csv > /dev/null && cut -d, -f2 out.csv | xargs"
    ))
    .ok()
    .to_owned()
}

#[test]
fn it_prints_the_figures_and_writes_the_schedule() {
    let host = host();
    assert_eq!(
        host.run("gpubroker replay log.swf --gpus 4 --schedule out.csv").ok(),
        "4 jobs on 4 GPUs (left out: 1 with no run time or size, 1 wider than 4 GPUs)\n\
         mean bounded slowdown: 1.68\nmean wait: 61.750 s\nlongest wait: 148 s\nutilisation: 48.6%"
    );
    assert_eq!(
        host.run("cat out.csv").ok(),
        "job,start,gpus\n1,1000,0\n2,1100,0 1 2 3\n3,1150,0\n4,1003,1 2"
    );
    assert!(!host.path("private").exists(), "no broker is started");
}

#[test]
fn the_queue_and_the_limits_can_be_changed() {
    let host = host();
    assert_eq!(starts(&host, "log.swf --gpus 4 --queue strict"), "start 1000 1100 1150 1150");
    assert_eq!(starts(&host, "log.swf --gpus 4 --no-limits"), "start 1000 1202 1002 1003");
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let host = host();
    let expected = starts(&host, "log.swf --gpus 4");
    for (making, file) in [
        ("gzip -c log.swf", "log.swf.gz"),
        ("sed 's/$/\\r/; s/  */\\t/g' log.swf", "windows.swf"),
        ("tr '\\n' '\\r' < log.swf", "mac.swf"),
        ("iconv -t UTF-16 log.swf", "wide.swf"),
        ("tac log.swf", "reversed.swf"),
    ] {
        host.run(&format!("{making} > {file}")).ok();
        assert_eq!(starts(&host, &format!("{file} --gpus 4")), expected, "{file}");
    }
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    let host = host();
    for (change, words) in [
        ("4s/200/soon/", "line 4: field 4 is \"soon\""),
        ("3s/ 50 .*//", "line 3 has 8 fields"),
        ("3{N;s/\\n/ /}", "line 3 has 36 fields"),
        ("2s/1000/1e400/", "line 2"),
    ] {
        host.run(&format!("sed '{change}' log.swf | gpubroker replay - --gpus 4")).fails(125, &[words]);
    }
    host.run("echo '{\"leases\": [' | gpubroker replay - --gpus 4")
        .fails(125, &["line 2", "history -n 0 --json"]);
    host.run("gpubroker replay /dev/null --gpus 4").fails(125, &["no job to replay"]);
    host.run("gpubroker replay log.swf --gpus 4 --schedule ./log.swf").fails(125, &["the log itself"]);
    assert_eq!(fs::read_to_string(host.path("log.swf")).unwrap(), LOG);
}

#[test]
fn a_brokers_own_history_can_be_replayed() {
    let host = Host::simulating("perlmutter");
    host.run("gpubroker run --gpus 2 gpubroker run true; gpubroker run --gpus 0.5 true").ok();
    wait_for("the history", || (host.run("gpubroker history").ok().lines().count() == 4).then_some(()));
    let report = host.run("gpubroker history -n 0 --json | gpubroker replay - --gpus 2 --schedule out.csv");
    assert!(report.ok().starts_with("2 jobs on 2 GPUs\n"), "{report:?}");
    assert_eq!(host.run("cut -d, -f3 out.csv").ok(), "gpus\n0 1\n0");
}
