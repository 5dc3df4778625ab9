//! What it costs to read the past: reports of the history, and replays of a log.

use std::{env, fs, time::Instant};

use gpubroker_client::Request;

use super::PAUSE;
use crate::{
    Result,
    bench::Bench,
    peers::{Broker, patiently, runtime},
    process::{output, time},
    report::{Bound, Unit, Verdict, comparison, table},
    sampling::Turns,
};

const SCRIPT: &str = "A Python script that parses the history";
const SORT: &str = "`sort` of the log";

pub fn report(bench: &Bench) -> Result<Vec<Verdict>> {
    for leases in [100, 20_000].map(|leases| bench.scaled(leases)) {
        let (broker, runtime) = (&Broker::start(bench)?, runtime()?);
        patiently(&runtime, async {
            let client = broker.client()?;
            for lease in 0..leases {
                let request = Request::gpus(1 + lease as u32 % 4).name(format!("job-{}", lease % 500));
                client.acquire(request).await?.release().await?;
            }
            Ok(())
        })?;
        let script = || -> Result<_> {
            let mut python = bench.command("python3")?;
            python.arg(bench.find("count_leases.py")?).arg(broker.dir());
            Ok(python)
        };
        let mut turns = Turns::new(bench.scaled(5), PAUSE);
        for line in ["report", "report --json", "report --timeline report.svg", "history -n 0 --json"] {
            turns.add(&format!("`gpubroker {line}`"), move || {
                time(broker.command("gpubroker")?.args(line.split(' ')))
            });
        }
        turns.add(SCRIPT, || time(&mut script()?));
        println!("After {leases} leases, with {} in the history:\n", output(&mut script()?)?.trim());
        comparison(&turns.run()?, Unit::Milliseconds, &[SCRIPT]);
        println!();
    }
    Ok(Vec::new())
}

pub fn replay(bench: &Bench) -> Result<Vec<Verdict>> {
    for jobs in [500, 20_000].map(|jobs| bench.scaled(jobs)) {
        fs::write("jobs.swf", generated_log(jobs))?;
        let mut turns = Turns::new(bench.scaled(2), PAUSE);
        for options in ["--gpus=64", "--gpus=64 --timeline=replay.svg", "--gpus=8 --nodes=8"] {
            turns.add(&format!("`gpubroker replay {options}`"), move || {
                time(bench.command("gpubroker")?.args(["replay", "jobs.swf"]).args(options.split(' ')))
            });
        }
        turns.add(SORT, || time(bench.command("sort")?.args(["-n", "-k4", "jobs.swf"])));
        println!("Of {jobs} generated jobs:\n");
        comparison(&turns.run()?, Unit::Milliseconds, &[SORT]);
        println!();
    }
    println!("Of the KTH log, on 100 GPUs:\n");
    replay_kth(bench)
}

/// Twenty users keep 64 GPUs about two thirds busy, with jobs of 10 seconds to 3 hours.
fn generated_log(jobs: usize) -> String {
    let (mut random, mut submitted) = (fastrand::Rng::with_seed(1), 0);
    let line = |job| {
        submitted += random.u32(..420);
        let (gpus, user, run) =
            (1 << random.u8(..5), random.u8(1..=20), 10_f64.powf(1.0 + 3.0 * random.f64()));
        let limit = run * (1.0 + 4.0 * random.f64());
        format!("{job} {submitted} 0 {run:.0} {gpus} -1 -1 {gpus} {limit:.0} -1 1 {user} 1 -1 -1 -1 -1 -1\n")
    };
    (1..=jobs).map(line).collect()
}

fn replay_kth(bench: &Bench) -> Result<Vec<Verdict>> {
    let Ok(log) = env::var("GPUBROKER_BENCH_KTH") else {
        println!("Not run, since GPUBROKER_BENCH_KTH does not name the log.");
        return Ok(vec![Verdict::new("Time to replay, KTH", None, Bound::Under(15.0), "s")]);
    };
    let (mut lines, mut verdicts) = (Vec::new(), Vec::new());
    for (options, targets) in
        [("", Some([46.0, 7e5])), ("--no-limits", Some([55.0, 9.5e5])), ("--queue=strict", None)]
    {
        let start = Instant::now();
        let report = output(
            bench.command("gpubroker")?.args(["replay", &log, "--gpus=100"]).args(options.split_whitespace()),
        )?;
        let seconds = start.elapsed().as_secs_f64();
        let figure = |name: &str| {
            report.lines().find_map(|line| line.strip_prefix(name)?.split(' ').next()?.parse().ok())
        };
        let figures: [Option<f64>; 2] = [figure("mean bounded slowdown: "), figure("longest wait: ")];
        let cells = figures.map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default());
        lines.push([options.to_owned()].into_iter().chain(cells).chain([format!("{seconds:.1}")]).collect());
        let Some(targets) = targets else { continue };
        let work = |what: &str| format!("{what}, KTH {options}");
        verdicts.push(Verdict::new(
            &work("Mean bounded slowdown"),
            figures[0],
            Bound::AtMost(targets[0]),
            "",
        ));
        verdicts.push(Verdict::new(&work("Longest wait"), figures[1], Bound::AtMost(targets[1]), "s"));
        verdicts.push(Verdict::new(&work("Time to replay"), Some(seconds), Bound::Under(15.0), "s"));
    }
    table(&["Options", "Mean bounded slowdown", "Longest wait, s", "Took, s"], lines);
    Ok(verdicts)
}
