//! Keyword arguments as a request. The commands' own parser reads them, so both take the same values.

use std::{cell::RefCell, error::Error as _};

use clap::{
    Args, Command, FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use gpubroker_client::v1::{self, acquire_request::Holder};
use gpubroker_launcher_shim::options::{self, SeatArgs};
use prost::Message;
use pyo3::prelude::*;

use crate::errors::InvalidRequest;

const AMOUNTS: [&str; 3] = ["--gpus", "--gpu-memory", "--ranks-per-gpu"];

thread_local! {
    static PARSER: RefCell<Command> = RefCell::new(
        SeatArgs::augment_args(Command::new("gpubroker").no_binary_name(true)).mut_args(|flag| flag.env(None)),
    );
}

/// An option's flag, its value unless it is a switch, and how the program wrote it, as in `gpus=2`.
type Flag = (String, Option<String>, String);

#[pyclass(module = "gpubroker._native")]
pub struct Request {
    options: v1::Options,
    #[pyo3(set)]
    pub command: String,
    #[pyo3(set)]
    key: String,
    #[pyo3(set)]
    reattach: bool,
    #[pyo3(set)]
    pid: Option<u32>,
    #[pyo3(set)]
    holder_is_job: bool,
    #[pyo3(set)]
    ttl: Option<f64>,
    #[pyo3(set)]
    earlier_gpus: String,
    #[pyo3(set)]
    started_gpus: String,
    #[pyo3(set)]
    kept_lease_ids: Vec<String>,
}

#[pymethods]
impl Request {
    #[new]
    fn parse(flags: Vec<Flag>) -> PyResult<Self> {
        let has_amount = flags.iter().any(|(flag, ..)| AMOUNTS.contains(&flag.as_str()));
        let words = flags.iter().map(|(flag, value, _)| match value {
            Some(value) => format!("{flag}={value}"),
            None => flag.clone(),
        });
        // Without an amount, the parser would look for one in the environment.
        let words = words.chain((!has_amount).then(|| "--gpus=1".to_owned()));
        let matches = PARSER.with_borrow_mut(|parser| parser.try_get_matches_from_mut(words));
        let seat = matches.and_then(|matches| SeatArgs::from_arg_matches(&matches));
        let request = seat.map_err(|error| complaint(&error, &flags))?.request();
        let request =
            request.map_err(|failure| InvalidRequest::new_err(in_keywords(&failure.to_string())))?;
        let mut options = request.options.unwrap_or_default();
        options.amount.take_if(|_| !has_amount);
        Ok(Self {
            options,
            command: String::new(),
            key: String::new(),
            reattach: false,
            pid: None,
            holder_is_job: false,
            ttl: None,
            earlier_gpus: String::new(),
            started_gpus: String::new(),
            kept_lease_ids: Vec::new(),
        })
    }

    /// Equal for two requests that ask for the same, however they wrote it and however they wait.
    #[getter]
    fn wanted(&self) -> Vec<u8> {
        let amount = self.options.amount.or(Some(v1::options::Amount::Gpus(1)));
        v1::Options { amount, timeout: None, priority: 0, ..self.options() }.encode_to_vec()
    }
}

impl Request {
    pub fn options(&self) -> v1::Options {
        self.options.clone()
    }

    pub fn message(&self, caller: Option<v1::Caller>) -> v1::AcquireRequest {
        let ttl = self.ttl.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
        let clock = ttl.map(|ttl| Holder::TimeToLive(ttl.try_into().unwrap_or_default()));
        let (earlier_gpus, kept_lease_ids) = (self.earlier_gpus.clone(), self.kept_lease_ids.clone());
        let started_gpus = self.started_gpus.clone();
        v1::AcquireRequest {
            options: Some(self.options()),
            caller: caller.map(|caller| v1::Caller { earlier_gpus, started_gpus, kept_lease_ids, ..caller }),
            request_key: match self.key.as_str() {
                "" => uuid::Uuid::new_v4().to_string(),
                key => key.to_owned(),
            },
            reattach: self.reattach,
            holder: self.pid.map(Holder::Pid).or(clock).or(Some(Holder::Stream(true))),
            holder_is_job: self.holder_is_job,
            command: self.command.clone(),
            ..Default::default()
        }
    }
}

/// `written` is how the program gave the value, as in `ttl='1h'`.
#[pyfunction]
pub fn seconds(text: &str, written: &str) -> PyResult<f64> {
    let duration = options::duration(text).map_err(|remedy| invalid(written, &remedy))?;
    match duration <= gpubroker_proto::LONGEST_TIME_LIMIT {
        true => Ok(duration.as_secs_f64()),
        false => Err(invalid(written, "give at most 100 years")),
    }
}

#[pyfunction]
pub fn priority(text: &str, written: &str) -> PyResult<i32> {
    options::priority(text).map_err(|remedy| invalid(written, &remedy))
}

fn invalid(written: &str, remedy: &str) -> PyErr {
    InvalidRequest::new_err(format!("{written} is not valid; {}", in_keywords(remedy)))
}

fn complaint(error: &clap::Error, flags: &[Flag]) -> PyErr {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (culprit, choices) = (context(ContextKind::InvalidArg), context(ContextKind::ValidValue));
    let flag = flags.iter().find(|(flag, ..)| culprit.split(' ').next() == Some(flag));
    let remedy = match (error.source(), error.kind()) {
        (Some(remedy), _) => remedy.to_string(),
        (_, ErrorKind::InvalidValue) if choices.is_empty() => "it cannot be empty".to_owned(),
        (_, ErrorKind::InvalidValue) => format!("choose from {choices}"),
        (_, kind) => kind.to_string(),
    };
    invalid(flag.map_or(&culprit, |(.., written)| written), &remedy)
}

/// A message of the commands', with Python's names for their flags.
fn in_keywords(message: &str) -> String {
    let rename = |word: &str| match word.strip_prefix("--") {
        Some(flag) => flag.replace("from", "among").replace('-', "_"),
        None => word.to_owned(),
    };
    Vec::from_iter(message.split(' ').map(rename)).join(" ")
}
