//! What `status` says of each holder.

use super::*;
use crate::safety::users::{ALICE, BOB};

fn gpu_row(host: &Host, gpu: usize) -> String {
    let table = host.run("gpubroker status").stdout;
    table.lines().find(|line| line.trim_start().starts_with(&format!("{gpu}  "))).unwrap().to_owned()
}

#[test]
fn a_holder_has_its_user_its_pid_and_the_end_of_its_command() {
    let host = Host::simulating("p4d");
    let _gate = host.gate("job");
    let flags = "SOME_LONG_SETTING=気候 ".repeat(40);
    let _job = host.start(&format!("gpubroker run env {flags} CONFIG=big.yaml hold job"));
    let (pid, user) = (host.seat("job").pid(), host.run("id -un").ok().to_owned());
    let row = gpu_row(&host, 0);
    assert!(row.contains("env SOME_LONG") && row.matches("...").count() == 1, "{row}");
    assert!(row.ends_with(&format!("CONFIG=big.yaml hold job ({user}, pid {pid})")), "{row}");

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let (client, request) = (host.client(), gpubroker_client::Request::gpus(1).name("engine"));
    let _lease = runtime.block_on(client.acquire(request)).unwrap();
    assert!(gpu_row(&host, 1).ends_with(&format!("engine ({user}, pid {})", std::process::id())));
}

#[test]
fn idle_gpus_and_idle_leases_are_marked_until_they_work() {
    let node = Machine::like("perlmutter");
    node.nvml.set_utilization(0, 90);
    node.nvml.refuse(3, "nvmlDeviceGetUtilizationRates");
    let _jobs = [("0,1 --gpus 2", "half"), ("2", "asleep"), ("3", "unread")].map(|(gpus, name)| {
        (node.holding(&format!("gpubroker run --from {gpus} --name {name}"), name), node.seat(name))
    });
    let idle_leases = || {
        let is_idle =
            |lease: &&gpubroker_proto::v1::Lease| lease.activity.iter().any(|it| it.idle_for.is_some());
        Vec::from_iter(node.status().leases.iter().filter(is_idle).map(|lease| lease.name.clone()))
    };
    assert_eq!(wait_for("an idle lease", || Some(idle_leases()).filter(|all| !all.is_empty())), ["asleep"]);
    assert_eq!([0, 1, 2, 3].map(|gpu| gpu_row(&node, gpu).contains(", idle ")), [false, true, true, false]);
    assert!(node.run("gpubroker status").ok().contains("IDLE"));
    assert!(node.run("gpubroker metrics").ok().contains("gpubroker_gpu_idle_seconds{gpu=\"2\"} "));

    node.nvml.set_utilization(2, 1);
    wait_for("the mark to go", || idle_leases().is_empty().then_some(()));
}

#[test]
fn an_idle_job_that_someone_waits_for_is_warned_and_then_ended() {
    let node =
        Machine::new(&inventory("perlmutter"), "--idle-limit 10s", |_, nvml| nvml.set_utilization(0, 90));
    let [(_gate, mut busy), (_other_gate, mut idle)] = [("busy", "0,1"), ("idle", "2,3")]
        .map(|(tag, gpus)| node.holding(&format!("gpubroker run --gpus 2 --from {gpus}"), tag));
    let _ = (node.seat("busy"), node.seat("idle"));
    let waiter = node.start("gpubroker run true");
    idle.says("it will be ended in 5s");
    assert!(node.run("gpubroker status").ok().contains(", if idle") || idle.has_ended());
    waiter.finish().ok();
    assert!(idle.finish().stderr.contains("has left its GPUs idle while another job waits"));
    assert!(!busy.has_ended() && busy.stderr().is_empty());
    assert!(node.run("gpubroker history").ok().contains("idle limit"));
    node.run("gpubroker serve --idle-limit 30").fails(125, &["--idle-limit"]);
}

/// Alice runs the broker, with these options of `setpriv`.
fn members_node(privileges: &str) -> Machine {
    let mut node = Machine::like("perlmutter");
    node.run("gpubroker stop").ok();
    node.host.share_with_all_users();
    node.host.set("GPUBROKER_SOCKET", node.path("shared.sock"));
    // Other users may not reach the fake where it was built.
    node.run("cp -L nvml/lib/* bin; chmod -R a+rwX nvml root").ok();
    node.host.set("LD_LIBRARY_PATH", node.path("bin"));
    node.broker = node.start(&format!("{ALICE} {privileges} gpubroker serve --idle-limit 10s"));
    node.broker.says("serving");
    node
}

#[test]
#[cfg_attr(not(all(have_root, have_tools)), ignore = "needs root and Python")]
fn the_users_own_processes_deliver_what_the_service_cannot_write() {
    let mut node = members_node("--inh-caps +kill --ambient-caps +kill");
    node.host.set("PYTHONPATH", python_package(&node));
    let _gate = node.gate("job");
    let bob = format!("HOME=$PWD/bob {BOB} gpubroker");
    let id = node.run(&format!("{bob} run -d -g 2 hold job")).ok().to_owned();
    let program = "import gpubroker, signal; gpubroker.use(gpus=2); signal.pause()";
    let script = node.start(&format!("exec $GPUBROKER_TEST_TOOLS/engines/bin/python -c '{program}'"));
    node.status_when("both leases", |status| status.leases.len() == 2);
    node.run("gpubroker run -g 4 true").ok();
    let log = node.run(&format!("{bob} logs -f {id}")).ok().to_owned();
    assert_eq!(log.matches("it will be ended in 5s").count(), 1, "{log}");
    assert!(log.ends_with("sending SIGTERM, and SIGKILL in 30 s"), "{log}");
    assert_eq!(script.finish().stderr.matches("it will be ended in 5s").count(), 1);
}

#[test]
#[cfg_attr(not(have_root), ignore = "needs root")]
fn a_members_broker_leaves_idle_jobs_that_it_cannot_signal() {
    let node = members_node("");
    let _bobs = node.holding(&format!("{BOB} gpubroker run -g 2"), "bob");
    let bobs = node.seat("bob").lease().to_owned();
    let _alices = node.holding(&format!("{ALICE} gpubroker run -g 2"), "alice");
    node.seat("alice");
    // Bob's has been idle for longer, and would be the one to end.
    node.run("gpubroker run -g 2 true").ok();
    let leases = node.status().leases;
    assert!(leases.iter().any(|lease| lease.id == bobs && lease.termination.is_none()));
    node.run(&format!("{BOB} gpubroker run --lease {bobs} true")).ok();
}

#[test]
fn a_long_command_takes_the_width_that_a_table_leaves() {
    let host = Host::simulating("perlmutter");
    let _job = host.holding("gpubroker run env A=configs/experiments/very/long/path/and/more/v2.yaml", "job");
    host.seat("job");
    let screen = host.run("script -qec 'stty cols 80; NO_COLOR=1 gpubroker status' /dev/null").stdout;
    let shown = screen.lines().filter(|line| line.contains("env A=") && line.contains(".yaml hold job"));
    assert_eq!(shown.count(), 2, "{screen}");
    assert!(screen.lines().all(|line| line.trim_end().len() <= 80), "{screen}");
}
