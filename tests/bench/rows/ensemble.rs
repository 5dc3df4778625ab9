//! How busy an allocation's GPUs are kept by many MPI jobs that are submitted at once.

use std::{env, fs};

use crate::{
    Result,
    bench::Bench,
    process::{Server, output},
    report::{Bound, Verdict, table},
    sampling::Samples,
};

const GPUS: f64 = 32.0;
const SEEDS: [u64; 3] = [1, 2, 3];
/// The jobs race to the queue, and which long one comes last decides much.
const RUNS: usize = 5;
const IN_SLURM: &str = "TEST_SLURM_NODES=4 with-slurm 8 'salloc --quiet -N 4 -n 32 --gres=gpu:8";
const LAUNCH: &str = "ensemble mix gpubroker launch";
const HYDRA: &str = "mpirun.mpich -iface eth0 -launcher ssh -launcher-exec $(command -v on-node)";

/// Each job's ranks and seconds.
type Mix = Vec<(u32, f64)>;

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    if !rustix::process::geteuid().is_root() {
        return Err("only root can make the nodes".into());
    }
    let methods = [
        ("`launch`, Hydra", format!("{LAUNCH} --hostfile hosts --launcher \"{HYDRA}\"")),
        ("Slurm steps", format!("{IN_SLURM} ensemble mix srun --quiet --exact --gpus-per-task=1'")),
        ("`launch`, `srun`", format!("{IN_SLURM} {LAUNCH} --launcher srun'")),
    ];
    let path = env::var("GPUBROKER_BENCH_MIX").map_err(|_| "GPUBROKER_BENCH_MIX does not name a mix")?;
    let name = path.rsplit('/').next().unwrap_or_default().to_owned();
    let generated = SEEDS.map(|seed| (format!("Seed {seed}"), generate(seed), 88.0, [RUNS, 1, 0]));

    let (mut lines, mut verdicts) = (Vec::new(), Vec::new());
    for (name, mut mix, target, runs) in
        [(name, read(&path)?, 90.0, [RUNS, 3, 1])].into_iter().chain(generated)
    {
        mix.truncate(bench.scaled(mix.len()));
        let ideal = mix.iter().map(|(ranks, seconds)| f64::from(*ranks) * seconds).sum::<f64>() / GPUS;
        let mut all = Vec::new();
        for ((method, line), runs) in methods.iter().zip(runs) {
            let percents = (0..bench.scaled(runs)).map(|_| Ok(100.0 * ideal / makespan(bench, &mix, line)?));
            let mut values = percents.collect::<Result<Vec<f64>>>()?;
            values.sort_by(f64::total_cmp);
            all.push(Samples { name: (*method).to_owned(), values });
        }
        let work = format!("Utilisation, {name}");
        verdicts.push(Verdict::new(&work, all[0].quantile(0.5), Bound::AtLeast(target), "%"));
        lines.push([name, format!("{ideal:.1}")].into_iter().chain(all.iter().map(describe)).collect());
    }
    table(&Vec::from_iter(["Mix", "Ideal, s"].into_iter().chain(methods.map(|(name, _)| name))), lines);
    Ok(verdicts)
}

fn describe(percents: &Samples) -> String {
    match (percents.quantile(0.5), &percents.values[..]) {
        (Some(median), [least, .., most]) => {
            format!("{median:.1}% ({least:.1} to {most:.1}, {} runs)", percents.values.len())
        }
        (only, _) => only.map(|only| format!("{only:.1}%")).unwrap_or_default(),
    }
}

/// On fresh nodes, so that it includes the start of the brokers.
fn makespan(bench: &Bench, mix: &Mix, line: &str) -> Result<f64> {
    let dir = bench.fresh_dir()?;
    fs::write(dir.path().join("hosts"), "node1\nnode2\nnode3\nnode4\n")?;
    let jobs: String = mix.iter().map(|(ranks, seconds)| format!("{ranks} {seconds}\n")).collect();
    fs::write(dir.path().join("mix"), jobs)?;
    let path = bench.full_path()?;
    let command = |program| -> Result<_> {
        let mut command = bench.command(program)?;
        command.current_dir(&dir).env("PATH", &path).env("HOME", dir.path()).env("TEST_DIR", dir.path());
        command.env("GPUBROKER_PRIVATE_DIR", dir.path().join("private")).env("GPUBROKER_SIMULATE", "p4d");
        Ok(command)
    };
    let script = "with-nodes 4 2>&1 & echo $! > nodes; cat; kill -KILL $!";
    let nodes = Server::start(command("bash")?.args(["-c", script]))?;
    nodes.answer()?;
    let pid = fs::read_to_string(dir.path().join("nodes"))?;
    Ok(output(command("on-node")?.env("TEST_NODES_PID", pid.trim()).args(["node1", line]))?.trim().parse()?)
}

/// A job's ranks and seconds are on each line.
fn read(path: &str) -> Result<Mix> {
    let text = fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let job = |line: &str| {
        let (ranks, seconds) = line.split_once(char::is_whitespace)?;
        Some((ranks.parse().ok()?, seconds.trim().parse().ok()?))
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|line| job(line).ok_or_else(|| format!("{path}: {line:?} is not `RANKS SECONDS`").into()))
        .collect()
}

/// Sixty jobs of 0.4 to 4 seconds. The narrow ones are the most common.
fn generate(seed: u64) -> Mix {
    const RANKS: [u32; 10] = [1, 1, 1, 2, 2, 4, 4, 8, 8, 16];
    let mut random = fastrand::Rng::with_seed(seed);
    (0..60).map(|_| (RANKS[random.usize(..RANKS.len())], f64::from(random.u32(40..=400)) / 100.0)).collect()
}
