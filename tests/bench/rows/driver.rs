//! What a grant asks of the driver, and what that costs where each call is slow.

use std::{cell::RefCell, collections::BTreeMap, process::Command, thread::sleep, time::Duration};

use super::hand_over::between_commands;
use crate::{
    Result,
    bench::Bench,
    fake_nvml::Call,
    peers::{Broker, FLOCK, LiveNode},
    process::Running,
    report::{Bound, Unit, Verdict, comparison, table},
    sampling::{Turns, ratio},
    stamp::{Stamps, now},
};

const DELAY: Duration = Duration::from_millis(5);
/// After this long without a call, the broker takes its readings for stale.
const STALE: Duration = Duration::from_millis(120);
const SIZES: [usize; 2] = [1, 4];
const OVERLAPPING: &str = "calls overlap";
const SERIALISED: &str = "calls take turns";

/// The calls until the task's first instruction, and those from then until the node is quiet.
type Calls = [Vec<Call>; 2];

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let (node, stamps) = (&LiveNode::new(bench)?, &Stamps::new(bench)?);
    let broker = &Broker::live(bench, node)?;
    let shim = |options: [&str; 2]| -> Result<Command> {
        let mut shim = broker.command("gpubroker-shim")?;
        shim.args(options);
        Ok(shim)
    };
    let grant = |gpus: usize| start(node, stamps, &mut shim(["--gpus", &gpus.to_string()])?);
    let set = |delay, mode| {
        node.nvml.set_delay(delay);
        node.nvml.set_serialised(mode == SERIALISED);
    };
    let name = |gpus: usize, mode: &str| format!("Start with `--gpus {gpus}`, {mode}");
    let logs = &RefCell::new(BTreeMap::<usize, Vec<Calls>>::new());

    let mut turns = Turns::new(bench.scaled(9), Duration::ZERO);
    for (mode, gpus) in [OVERLAPPING, SERIALISED].into_iter().flat_map(|mode| SIZES.map(|gpus| (mode, gpus)))
    {
        turns.add(&name(gpus, mode), move || {
            set(DELAY, mode);
            let (seconds, calls) = grant(gpus)?;
            logs.borrow_mut().entry(gpus).or_default().push(calls);
            Ok(seconds)
        });
    }
    turns.add(&name(1, "calls take no time"), || {
        set(Duration::ZERO, OVERLAPPING);
        Ok(grant(1)?.0)
    });
    turns.add(&format!("Hand-over of a GPU, {OVERLAPPING}"), || {
        set(DELAY, OVERLAPPING);
        node.nvml.log_calls();
        let seconds = between_commands(stamps, &mut shim(["--from", "0"])?, |_| {
            Ok(broker.status()?["waiter_count"] == 1)
        });
        calls_until_quiet(node);
        seconds
    });
    turns.add(FLOCK, || Ok(start(node, stamps, bench.command("flock")?.args(["--no-fork", "gpu0.lock"]))?.0));
    let all = turns.run()?;
    comparison(&all, Unit::Milliseconds, &[FLOCK]);

    println!();
    let mut verdicts = report_calls(logs.take());
    let [one, four] = SIZES.map(|gpus| name(gpus, OVERLAPPING));
    verdicts.push(Verdict::new(&four, ratio(&all, &four, &one), Bound::AtMost(1.25), "times that with 1"));
    Ok(verdicts)
}

/// Seconds from the spawn to the task's first instruction.
fn start(node: &LiveNode, stamps: &Stamps, command: &mut Command) -> Result<(f64, Calls)> {
    node.nvml.log_calls();
    let spawned = now()?;
    let mut process = Running::start(command.args(&stamps.command))?;
    let task = stamps.next()?;
    let (seconds, before) = ((task.started - spawned).as_secs_f64(), node.nvml.calls());
    drop(task);
    process.wait()?;
    let after = calls_until_quiet(node).split_off(before.len());
    Ok((seconds, [before, after]))
}

fn calls_until_quiet(node: &LiveNode) -> Vec<Call> {
    loop {
        let calls = node.nvml.calls();
        sleep(STALE);
        if node.nvml.calls() == calls {
            return calls;
        }
    }
}

/// Of the grant with the median number of calls, since a periodic reading falls into some.
fn report_calls(logs: BTreeMap<usize, Vec<Calls>>) -> Vec<Verdict> {
    let (mut lines, mut verdicts) = (Vec::new(), Vec::new());
    for (gpus, mut samples) in logs {
        samples.sort_by_key(|[before, after]| (before.len(), after.len()));
        let [before, after] = &samples[samples.len() / 2];
        let asked = |calls| tally(calls, |call| call.card).keys().flatten().count();
        let functions = tally(before, |call| format!("`{}`", call.name));
        let figures = [gpus, before.len(), asked(before), after.len(), asked(after)].map(|it| it.to_string());
        lines.push(figures.into_iter().chain([Vec::from_iter(functions.into_keys()).join(", ")]).collect());

        let work = format!("Before a grant with `--gpus {gpus}`");
        let repeats = tally(before, |call| (call.card, call.name.clone())).into_values().max();
        verdicts.extend([
            Verdict::new(&work, Some(asked(before) as f64), Bound::AtMost(gpus as f64), "GPUs are asked"),
            Verdict::new(&work, repeats.map(f64::from), Bound::AtMost(1.0), "call of a function on a GPU"),
        ]);
    }
    table(&["GPUs granted", "Calls before", "On GPUs", "Calls after", "On GPUs", "Functions before"], lines);
    verdicts
}

fn tally<Key: Ord>(calls: &[Call], key: impl Fn(&Call) -> Key) -> BTreeMap<Key, u32> {
    let mut counts = BTreeMap::new();
    calls.iter().for_each(|call| *counts.entry(key(call)).or_default() += 1);
    counts
}
