//! Python processes that compute on their GPUs themselves, with a fake driver.

use gpubroker_proto::v1::GpuState;

use crate::{doctor::runtimes, support::*};

const PYTHON: &str = "$GPUBROKER_TEST_TOOLS/engines/bin/python";

fn with_python(mut machine: Machine) -> Machine {
    machine.host.set("PYTHONPATH", python_package(&machine));
    machine
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python")]
fn a_pools_workers_get_the_gpus_of_their_contexts_and_strangers_do_not() {
    for method in ["fork", "spawn"] {
        let mut node = inventory("perlmutter");
        node.gpus.truncate(2);
        node.links.clear();
        let mut machine = with_python(Machine::new(&node, "", |_, _| {}));
        let [first, second] = ["round1", "round2"].map(|tag| machine.gate(tag));
        let script = repository().join("tests/e2e/engines/workers.py");
        let lists = [0, 1].map(|gpu| format!("'{}'", machine.nvml.process_list(gpu).display())).join(" ");
        let pool = machine.start(&format!("{PYTHON} '{}' {method} {lists}", script.display()));
        pool.says("round 1 is done");

        machine.status_when("a GPU to be withheld", |status| status.gpus[0].state() == GpuState::Withheld);
        machine.run("gpubroker run --from 0 --timeout 0 true").fails(124, &["GPU 0"]);
        let stranger = format!("{PYTHON} -c 'import gpubroker; gpubroker.acquire(among=0, timeout=0)'");
        machine.run(&stranger).fails(1, &["TimedOut"]);

        machine.restart_broker();
        let everything = machine.start("gpubroker run --gpus 2 true");
        machine.queued(1);
        drop(first);
        pool.says("round 2 is done");
        drop(second);
        pool.finish().ok();
        [0, 1].into_iter().for_each(|gpu| machine.nvml.set_processes(gpu, &[]));
        everything.finish().ok();
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python")]
fn a_stream_leases_holder_is_no_intruder_on_its_own_gpu_even_when_stopped_through_a_restart() {
    let mut machine = with_python(Machine::like("perlmutter"));
    let program = "import gpubroker, os, signal, sys; gpubroker.acquire(gpus=0.5); \
                   print(\"granted\", file=sys.stderr); os.kill(os.getpid(), signal.SIGSTOP)";
    let holder = machine.start(&format!("exec {PYTHON} -c '{program}'"));
    holder.says("granted");
    machine.nvml.set_processes(0, &[holder.pid()]);
    for _ in 0..2 {
        machine.restart_broker();
        assert_eq!(machine.granted("gpubroker run --gpus 0.5 --from 0 --timeout 0")[0].gpus(), "0");
        machine.status_when("only the holder's lease", |status| status.leases.len() == 1);
    }
    holder.kill();
    machine.becomes_idle();
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python and CUDA's header")]
fn use_steers_cuda_unless_that_has_started_on_other_gpus() {
    let machine = with_python(runtimes::machine(&inventory("perlmutter")));
    // The fake logs to stdout, and never returns from `exit`.
    let run = |variables: &str, steps: &str| {
        let program = format!(
            "import ctypes, gpubroker, os, sys\ncuda = ctypes.CDLL('libcuda.so.1')\n\
             try: {steps}\nexcept gpubroker.AlreadyInitialised as error: print(error, file=sys.stderr)\nos._exit(0)"
        );
        machine.write("program.py", &program);
        let outcome = machine.run(&format!("{variables} {PYTHON} program.py"));
        outcome.ok();
        machine.becomes_idle();
        outcome.stderr.trim().to_owned()
    };
    let show = |lease| format!("print({lease}.gpus, file=sys.stderr)");
    let late = show("gpubroker.use()");
    let in_time =
        format!("gpubroker.use(gpus=2); cuda.cuInit(0); {}", show("gpubroker.use(gpus=2, name='again')"));
    assert_eq!(run("", &in_time), "[0, 1]");
    assert!(run("", &format!("cuda.cuInit(0); {late}")).contains("restart the kernel"));
    assert!(
        run("", &format!("gpubroker.use(gpus=2); cuda.cuInit(0); {late}")).contains("restart the kernel")
    );
    assert_eq!(
        run("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=2", &format!("cuda.cuInit(0); {late}")),
        "[2]"
    );
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python and CUDA's header")]
fn a_worker_waits_for_the_gpu_on_which_it_started_cuda_though_it_has_no_context() {
    let machine = with_python(runtimes::machine(&inventory("perlmutter")));
    machine.write(
        "worker.py",
        "import ctypes, gpubroker, os, sys\n\
         def ask(**options):\n    \
             try:\n        \
                 with gpubroker.lease(timeout=0, **options) as lease: return lease.gpus\n    \
             except gpubroker.TimedOut: return 'waits'\n\
         blocker = gpubroker.acquire(among=0, ttl='1h')\n\
         with gpubroker.lease(among=2) as lease:\n    \
             before = os.environ.copy(); os.environ.update(lease.env)\n    \
             ctypes.CDLL('libcuda.so.1').cuInit(0)\n\
         os.environ.clear(); os.environ.update(before)\n\
         alone = ask()\n\
         gpubroker.acquire(among=2, ttl='1h')\n\
         print(alone, ask(), ask(among='1-3'), ask(among=3), ask(gpus=2), file=sys.stderr)\n\
         os._exit(0)",
    );
    let outcome = machine.run(&format!("{PYTHON} worker.py"));
    assert_eq!(outcome.stderr.trim(), "[2] waits waits [3] [1, 3]");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Python")]
fn the_idle_limit_ends_a_holder_that_is_on_its_gpus_unless_it_has_work_elsewhere() {
    let prepare = |_: &_, nvml: &fake_nvml::FakeNvml| nvml.set_utilization(3, 90);
    let machine = with_python(Machine::new(&inventory("perlmutter"), "--idle-limit 10s", prepare));
    let start = |gpus: &[usize]| {
        let program = format!(
            "import gpubroker, signal, sys; [gpubroker.acquire(among=gpu) for gpu in {gpus:?}]; \
             print(\"granted\", file=sys.stderr); signal.pause()"
        );
        let holder = machine.start(&format!("exec {PYTHON} -c '{program}'"));
        holder.says("granted");
        holder
    };
    let (computing, mut engine, mut busy) = (start(&[0]), start(&[1]), start(&[2, 3]));
    machine.nvml.set_processes(0, &[computing.pid()]);
    machine.nvml.set_processes(2, &[busy.pid()]);
    let [first, second, mut third] =
        [0, 1, 2].map(|gpu| machine.start(&format!("gpubroker run --from {gpu} true")));
    computing.says("it will be ended in 5s");
    assert!(computing.finish().stderr.contains("sending SIGTERM"));
    machine.nvml.set_processes(0, &[]);
    [first, second].into_iter().for_each(|waiter| _ = waiter.finish().ok());
    assert!(!engine.has_ended() && !busy.has_ended() && !third.has_ended());
    assert_eq!(busy.stderr().trim(), "granted");
    machine.status_when("only the busy holder's leases", |status| {
        status.leases.len() == 2 && status.leases.iter().all(|lease| lease.termination.is_none())
    });
}
