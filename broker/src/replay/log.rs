//! Reading a job log: the Standard Workload Format, or what `gpubroker history --json` prints.

use std::{
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use gpubroker_proto::v1;

use crate::{
    ids::{LeaseId, Uid},
    text,
    view::{self, json},
};

/// An SWF line has 18, and the last that matters is the program. More are two lines run together.
const FIELDS: RangeInclusive<usize> = 14..=18;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: String,
    /// On the log's own clock.
    pub submitted: Duration,
    pub run: Duration,
    pub limit: Option<Duration>,
    /// Whole ones, or a part of one.
    pub gpus: f64,
    pub uid: Uid,
    pub label: String,
}

/// Each entry of the log. `None` stands for one that has no run time, size or submission time.
pub type Entries = Vec<Option<Job>>;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("line {line} has {}, but the Standard Workload Format has 18; mend it, or start it with `;`", text::count(*.found, "field"))]
    FieldCount { line: usize, found: usize },
    #[error("line {line}: field {field} is \"{}\", not a number that can be used; mend it, or write -1 for unknown", text::plain(.found))]
    NotANumber { line: usize, field: usize, found: String },
    #[error("{0}; give the whole output of `gpubroker history -n 0 --json`")]
    NotHistory(String),
}

pub fn parse(text: &str) -> Result<Entries, LogError> {
    if text.trim_start().starts_with('{') {
        let history: v1::History =
            json::parse(text.as_bytes()).map_err(|error| LogError::NotHistory(error.to_string()))?;
        // The lease that a nested one was served from has its GPUs already.
        return Ok(history
            .leases
            .iter()
            .filter(|lease| lease.parent_lease_id.is_empty())
            .map(from_history)
            .collect());
    }
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim));
    let is_a_job = |(_, line): &(usize, &str)| !line.is_empty() && !line.starts_with([';', '#']);
    lines.filter(is_a_job).map(|(number, line)| from_swf(number, line)).collect()
}

fn from_swf(line: usize, text: &str) -> Result<Option<Job>, LogError> {
    let fields: Vec<&str> = text.split(';').next().unwrap_or_default().split_whitespace().collect();
    if !FIELDS.contains(&fields.len()) {
        return Err(LogError::FieldCount { line, found: fields.len() });
    }
    let number = |field: usize| {
        let found = fields[field - 1];
        let usable = found.parse::<f64>().ok().filter(|value| value.abs() < 1e12);
        usable.ok_or_else(|| LogError::NotANumber { line, field, found: found.chars().take(40).collect() })
    };
    (1..=fields.len()).try_for_each(|field| number(field).map(drop))?;
    let positive = |field| number(field).ok().filter(|&value| value > 0.0);
    let (submitted, limit) =
        (Duration::try_from_secs_f64(number(2)?), positive(9).map(Duration::from_secs_f64));
    let (id, user, program) = (number(1)?, number(12)?, number(14)?);
    let job = || {
        Some(Job {
            id: id.to_string(),
            submitted: submitted.ok()?,
            run: Duration::from_secs_f64(positive(4)?).min(limit.unwrap_or(Duration::MAX)),
            limit,
            gpus: positive(8).or(positive(5))?,
            uid: Uid(user as i64 as u32),
            label: program.to_string(),
        })
    };
    Ok(job())
}

fn from_history(lease: &v1::Lease) -> Option<Job> {
    let time = |time| SystemTime::try_from(time?).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    Some(Job {
        id: lease.id.parse::<LeaseId>().ok()?.to_string(),
        submitted: time(lease.requested_at)?,
        run: view::lease::run_time(lease).filter(|run| !run.is_zero())?,
        limit: lease.time_limit.and_then(|limit| limit.try_into().ok()),
        gpus: Some(view::lease::size(lease)).filter(|&gpus| gpus > 0.0)?,
        uid: Uid(lease.uid),
        label: lease.label.clone(),
    })
}
