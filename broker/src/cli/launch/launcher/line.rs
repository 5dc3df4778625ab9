//! A launcher's whole command line, to run or to print.

use std::{
    ffi::OsStr,
    fmt, io,
    process::{Child, Command},
};

use super::prun::Notes;
use crate::cli::launch::error::LaunchError;

pub(in crate::cli::launch) struct Line {
    pub command: Command,
    notes: Option<Notes>,
}

impl Line {
    pub(super) fn new(command: Command, notes: Option<Notes>) -> Self {
        Self { command, notes }
    }

    pub fn spawn(&mut self) -> Result<Child, LaunchError> {
        let written = self.notes.as_ref().map_or(Ok(()), Notes::write);
        written.and_then(|()| self.command.spawn()).map_err(|source| self.cannot_run(source))
    }

    pub fn cannot_run(&self, source: io::Error) -> LaunchError {
        LaunchError::CannotRun { program: self.command.get_program().to_string_lossy().into_owned(), source }
    }

    /// The ranks of `prun` belong to its DVM, which lets them run on when a signal ends `prun`.
    pub fn leaves_its_ranks(&self) -> bool {
        self.notes.is_some()
    }

    /// Returns a rank's failure that the launcher does not report.
    pub fn finish(self) -> Option<i32> {
        self.notes?.finish()
    }
}

/// As a shell would take it.
impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        let (mut unset, mut set) = (Vec::new(), Vec::new());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => set.push(format!("{}={}", text(name), text(value))),
                None => unset.extend(["-u".to_owned(), text(name)]),
            }
        }
        let env = (unset.len() + set.len() > 0).then(|| "env".to_owned());
        let line = [self.command.get_program()].into_iter().chain(self.command.get_args()).map(text);
        let words: Vec<String> = env.into_iter().chain(unset).chain(set).chain(line).map(quote).collect();
        out.write_str(&words.join(" "))
    }
}

/// shlex alone would also quote every host list and `--option=value`.
fn quote(word: String) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|each| each.is_alphanumeric() || "-_./:,=@+".contains(each));
    if is_plain { word } else { shlex::try_quote(&word).unwrap_or_default().into_owned() }
}
