//! `gpubroker replay`.

use std::{
    fmt::Write,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use flate2::read::MultiGzDecoder;

use super::{
    queue_mode::Queue,
    timeline::{Clock, Node, Timeline},
};
use crate::{
    inventory::MAX_GPUS,
    policy::Rules,
    replay::{self, Figures, Job, LogError, Refused, Start, nodes::Costs},
    text,
    usage::{Piece, Record},
};

const MAX_LOG_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A log in the Standard Workload Format, or the output of `gpubroker history -n 0 --json`. It may end in .gz; - is stdin
    file: PathBuf,
    /// How many equal GPUs the node has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_GPUS as i64))]
    gpus: u16,
    /// Use the queue of an allocation with this many such nodes
    #[arg(long, value_name = "N", conflicts_with = "queue", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Option<u16>,
    /// Hide the jobs' time limits from the queue
    #[arg(long)]
    no_limits: bool,
    /// How the queue is ordered
    #[arg(long, value_name = "MODE", default_value = "backfill", ignore_case = true)]
    queue: Queue,
    /// Also write each job's start and GPUs to this file, with the columns job,start,gpus
    #[arg(long, value_name = "OUT.csv")]
    schedule: Option<PathBuf>,
    /// Also draw the GPUs against time, with each job and the queue's length
    #[arg(long, value_name = "OUT.svg")]
    timeline: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReplayError {
    #[error("cannot read {}: {}; name a job log", text::plain(&.0.to_string_lossy()), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}; name another file", text::plain(&.0.to_string_lossy()), .1)]
    Write(PathBuf, io::Error),
    #[error("{}: {}", text::plain(&.0.to_string_lossy()), .1)]
    Log(PathBuf, LogError),
    #[error("the log is over 1 GiB; replay a part of it")]
    TooLarge,
    #[error("{0} GPUs in all are too many to replay; ask for 65,535 at most")]
    TooManyGpus(usize),
    #[error("{0} names the log itself; give it another file")]
    WouldOverwrite(&'static str),
    #[error("the log has no job to replay{0}; name a log of jobs that ran, and enough --gpus for them")]
    NoJobs(String),
    #[error("{0}; replay a part of the log, or raise --gpus")]
    Refused(#[from] Box<Refused>),
}

pub(super) fn report(args: &Args) -> Result<String, ReplayError> {
    let is_the_log = |path: &PathBuf| {
        fs::canonicalize(path).is_ok_and(|path| Some(path) == fs::canonicalize(&args.file).ok())
    };
    for (option, path) in [("--schedule", &args.schedule), ("--timeline", &args.timeline)] {
        if path.as_ref().is_some_and(is_the_log) {
            return Err(ReplayError::WouldOverwrite(option));
        }
    }
    let nodes = usize::from(args.nodes.unwrap_or(1));
    let all = nodes * usize::from(args.gpus);
    u16::try_from(all).map_err(|_| ReplayError::TooManyGpus(all))?;
    let entries =
        replay::parse(&read(&args.file)?).map_err(|error| ReplayError::Log(args.file.clone(), error))?;
    let unknown = entries.iter().filter(|entry| entry.is_none()).count();
    let (mut jobs, too_wide): (Vec<Job>, Vec<Job>) =
        entries.into_iter().flatten().partition(|job| job.size() <= all as f64);
    let gpus = text::count(all, "GPU");
    let causes =
        [(unknown, "with no run time or size".to_owned()), (too_wide.len(), format!("wider than {gpus}"))];
    let left_out =
        causes.iter().filter(|(count, _)| *count > 0).map(|(count, cause)| format!("{count} {cause}"));
    let left_out = left_out
        .reduce(|a, b| format!("{a}, {b}"))
        .map(|list| format!(" (left out: {list})"))
        .unwrap_or_default();
    if jobs.is_empty() {
        return Err(ReplayError::NoJobs(left_out));
    }
    jobs.sort_by_key(|job| job.submitted);
    jobs.iter_mut().for_each(|job| job.limit = job.limit.filter(|_| !args.no_limits));

    let mut costs = Costs::default();
    let starts = match args.nodes {
        None => replay::run(&jobs, all, Rules { mode: args.queue.into(), ..Rules::default() })?,
        Some(_) => replay::nodes::run(&jobs, (nodes, args.gpus.into()), |waiting, step| {
            let (start, effects) = (Instant::now(), step());
            costs.note(waiting, start.elapsed(), &effects);
            effects
        }),
    };
    let cost = costs.typical().map(|(took, waiting)| {
        format!("median placement: {:.3} ms, with {waiting} or more waiting\n", took.as_secs_f64() * 1e3)
    });
    if let Some(path) = &args.schedule {
        fs::write(path, schedule(&jobs, &starts)).map_err(|error| ReplayError::Write(path.clone(), error))?;
    }
    if let Some(path) = &args.timeline {
        let svg = timeline(&jobs, &starts, all as u16).to_svg();
        fs::write(path, svg).map_err(|error| ReplayError::Write(path.clone(), error))?;
    }
    let figures = Figures::of(&jobs, &starts, all);
    let seconds = |wait: f64| format!("{wait:.*} s", if wait < 100.0 { 3 } else { 0 });
    Ok(format!(
        "{} on {gpus}{left_out}\nmean bounded slowdown: {:.2}\nmean wait: {}\nlongest wait: {}\nutilisation: {:.1}%\n{}",
        text::count(jobs.len(), "job"),
        figures.mean_bounded_slowdown,
        seconds(figures.mean_wait),
        seconds(figures.longest_wait),
        figures.utilisation * 100.0,
        cost.unwrap_or_default(),
    ))
}

fn read(path: &Path) -> Result<String, ReplayError> {
    let mut bytes = Vec::new();
    let mut read = || {
        let source: Box<dyn Read> = match path.extension() {
            _ if path == Path::new("-") => Box::new(io::stdin()),
            Some(extension) if extension == "gz" => Box::new(MultiGzDecoder::new(File::open(path)?)),
            _ => Box::new(File::open(path)?),
        };
        source.take(MAX_LOG_BYTES + 1).read_to_end(&mut bytes)
    };
    if read().map_err(|error| ReplayError::Read(path.to_owned(), error))? as u64 > MAX_LOG_BYTES {
        return Err(ReplayError::TooLarge);
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn schedule(jobs: &[Job], starts: &[Start]) -> String {
    // A float would round a Unix time, and jobs might then seem to overlap.
    let exactly = |at: Duration| {
        format!("{}.{:09}", at.as_secs(), at.subsec_nanos())
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    };
    let mut csv = "job,start,gpus\n".to_owned();
    for (job, start) in jobs.iter().zip(starts) {
        writeln!(csv, "{},{},{}", job.id, exactly(start.at), text::comma_list(&start.gpus).replace(',', " "))
            .ok();
    }
    csv
}

fn timeline(jobs: &[Job], starts: &[Start], gpus: u16) -> Timeline {
    let record = |(job, start): (&Job, &Start)| {
        let (share, until) = (job.size().min(1.0), (start.at + job.run).as_secs_f64());
        // The Standard Workload Format gives programs only numbers.
        let is_named = job.label.parse::<f64>().is_err();
        Record {
            uid: job.uid,
            label: if is_named { job.label.clone() } else { format!("job {}", job.id) },
            requested: job.submitted.as_secs_f64(),
            held: start.at.as_secs_f64()..until,
            pieces: start.gpus.iter().map(|gpu| Piece { gpu: gpu.0.into(), share, until }).collect(),
            stretches: Vec::new(),
        }
    };
    let records = Vec::from_iter(jobs.iter().zip(starts).map(record));
    let end = records.iter().map(|record| record.held.end).fold(0.0, f64::max);
    Timeline {
        title: "Replay".to_owned(),
        span: records.first().map_or(end, |first| first.requested)..end,
        clock: Clock::Elapsed,
        nodes: vec![Node {
            name: String::new(),
            gpus: (0..gpus.into()).collect(),
            records,
            waiting_since: Vec::new(),
        }],
        // The log may be another machine's.
        user: |uid| format!("user {}", uid as i32),
    }
}
