//! The Markdown that the benchmark prints.

use std::{fs, thread::available_parallelism};

use crate::{
    Result,
    bench::Bench,
    process::output,
    sampling::{Samples, median, ratio},
};

const NOT_RUN: &str = "not run";

#[derive(Clone, Copy)]
pub enum Unit {
    /// For samples in seconds.
    Milliseconds,
    TasksPerSecond,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    Over(f64),
}

/// A line of the table of targets.
pub struct Verdict([String; 4]);

impl Verdict {
    /// `unit` follows a number, as in "times flock".
    pub fn new(work: &str, measured: Option<f64>, bound: Bound, unit: &str) -> Self {
        let (words, limit, holds): (_, _, fn(&f64, &f64) -> bool) = match bound {
            Bound::AtMost(limit) => ("At most", limit, f64::le),
            Bound::Under(limit) => ("Under", limit, f64::lt),
            Bound::AtLeast(limit) => ("At least", limit, f64::ge),
            Bound::Over(limit) => ("Over", limit, f64::gt),
        };
        let outcome = measured.map_or(NOT_RUN, |value| if holds(&value, &limit) { "yes" } else { "**no**" });
        let measured = measured.map_or(NOT_RUN.to_owned(), |value| format!("{value:.3}"));
        Self([work.to_owned(), format!("{words} {limit} {unit}"), measured, outcome.to_owned()])
    }

    pub fn failed(work: &str) -> Self {
        Self([work, "", "failed", NOT_RUN].map(str::to_owned))
    }
}

pub fn heading(bench: &Bench) -> Result<()> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let system = rustix::system::uname();
    println!("# gpubroker beside its peers\n");
    println!(
        "{}, {} cores, Linux {}, {}. The node is a simulated p4d, or on the live path a fake one.",
        model.unwrap_or(system.machine().to_str()?),
        available_parallelism()?,
        system.release().to_str()?,
        output(bench.command("date")?.args(["--utc", "+%F"]))?.trim(),
    );
    if bench.scale != 1.0 {
        println!("\n**Only a try:** counts and durations are {} times those named.", bench.scale);
    }
    if cfg!(debug_assertions) {
        println!("\n**Only a try:** the benchmark's own client is not optimised.");
    }
    Ok(())
}

/// Each contender's median and spread, and its median as a multiple of each baseline's.
pub fn comparison(all: &[Samples], unit: Unit, baselines: &[&str]) {
    let (label, factor, digits) = match unit {
        Unit::Milliseconds => ("Median, ms", 1e3, 3),
        Unit::TasksPerSecond => ("Median, tasks a second", 1.0, 0),
    };
    let mut header = ["", label, "10th to 90th percentile", "Samples"].map(str::to_owned).to_vec();
    header.extend(baselines.iter().map(|baseline| format!("Ratio to: {baseline}")));
    let line = |samples: &Samples| {
        let at = |share| samples.quantile(share).map(|value| format!("{:.digits$}", value * factor));
        let mut cells = vec![
            samples.name.clone(),
            at(0.5).unwrap_or(NOT_RUN.to_owned()),
            at(0.1).zip(at(0.9)).map(|(low, high)| format!("{low} to {high}")).unwrap_or_default(),
            samples.values.len().to_string(),
        ];
        let ratios = baselines.iter().map(|baseline| ratio(all, &samples.name, baseline));
        cells.extend(ratios.map(|ratio| ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default()));
        cells
    };
    table(&header, all.iter().map(line));
}

/// For contenders that each have a peer of their own.
pub fn pairs(all: &[Samples], compared: &[[impl AsRef<str>; 2]]) {
    let ms = |name| median(all, name).map_or(NOT_RUN.to_owned(), |seconds| format!("{:.3}", seconds * 1e3));
    let lines = compared.iter().map(|[ours, peer]| {
        let (ours, peer) = (ours.as_ref(), peer.as_ref());
        let ratio = ratio(all, ours, peer).map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        vec![ours.to_owned(), ms(ours), peer.to_owned(), ms(peer), ratio]
    });
    table(&["", "Median, ms", "Peer", "Median, ms", "Ratio"], lines);
}

pub fn verdicts(all: &[Verdict]) {
    println!("\n## Targets\n");
    table(&["Work", "Target", "Measured", "Met"], all.iter().map(|verdict| verdict.0.to_vec()));
}

pub fn table(header: &[impl AsRef<str>], lines: impl IntoIterator<Item = Vec<String>>) {
    println!("| {} |", header.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
    println!("{}|", "|---".repeat(header.len()));
    lines.into_iter().for_each(|cells| println!("| {} |", cells.join(" | ")));
}
