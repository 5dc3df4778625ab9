//! The shell that reads what `acquire` prints, and the commands for it.
//!
//! They mean the same whether or not the `$(...)` is quoted: each ends in `;`, and none has a run of
//! spaces or a character that makes a word a pattern.

mod fish;
mod posix;

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process,
};

use gpubroker_client::{Location, environment_edits, mark_of, mark_process};
use gpubroker_proto::v1;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::processes;

pub(super) struct Shell {
    pub pid: u32,
    is_fish: bool,
}

impl Shell {
    /// The nearest ancestor that reads our output, past wrappers and the subshell of a `$(...)`. Where
    /// none does, it is the parent.
    pub(super) fn find() -> Self {
        let mut pipes = Vec::from_iter(output_pipe(process::id()));
        let is_piped = !pipes.is_empty();
        let ancestors = processes::lineage(process::id()).skip(1).map(|ancestor| ancestor.process.pid);
        let reader = ancestors.take_while(|_| is_piped).find(|&pid| {
            let is_the_reader = reads_any(pid, &pipes);
            pipes.extend(output_pipe(pid));
            is_the_reader
        });
        let pid = reader.unwrap_or_else(std::os::unix::process::parent_id);
        Self { pid, is_fish: processes::program(pid).is_some_and(|program| program == "fish") }
    }

    /// It ends a script. An interactive shell only gets the status. [`Self::disarm`] may follow it.
    pub(super) fn failure(&self, code: u8) -> String {
        if self.is_fish { fish::failure(code) } else { posix::failure(code) }
    }

    /// The rest of a failure's line that makes it do nothing.
    pub(super) fn disarm(&self) -> &'static str {
        if self.is_fish { fish::DISARM } else { posix::DISARM }
    }

    /// The commands that put the shell in the seat.
    pub(super) fn enter(&self, grant: &v1::Grant, location: &Location) -> String {
        // Names can be inherited too, and no quoting stops bash from running the one in `unset 'a[$(b)]'`.
        let is_identifier = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        let edit = if self.is_fish { fish::edit } else { posix::edit };
        let edits = environment_edits(grant, Some(location)).filter(|(name, _)| is_identifier(name)).map(
            |(name, value)| {
                edit(name, value.map(|value| value.to_string_lossy().replace('\0', "")).as_deref())
            },
        );
        // The mark for children that lose their environment. A shell inside another lease keeps that
        // one's mark, which it needs again after a release.
        let mark = mark_of(grant).filter(|_| grant.parent_lease_id.is_empty());
        if !grant.parent_lease_id.is_empty() {
            mark_subshells(self.pid, grant.mark);
        }
        if !self.is_fish {
            return edits.chain(mark.map(posix::mark)).collect();
        }
        // Its `ulimit` does not know this limit.
        if let Some((pid, mark)) = self.pid.try_into().ok().and_then(Pid::from_raw).zip(mark) {
            mark_process(Some(pid), mark);
        }
        edits.collect()
    }
}

/// Marks the shell's later subshells, whose environment shows nothing new. As a limit on real-time scheduling,
/// in microseconds, a mark is as good as none. A lower limit than any mark, even one that is struck out, is the
/// user's, and stays.
fn mark_subshells(shell: u32, mark: u64) {
    let limit = getrlimit(Resource::Rttime);
    let is_unused = limit.current.is_none_or(|number| number >> 61 != 0);
    if let Some(shell) = shell.try_into().ok().and_then(Pid::from_raw).filter(|_| is_unused) {
        prlimit(Some(shell), Resource::Rttime, Rlimit { current: Some(mark), ..limit }).ok();
    }
}

/// Whether no shell gives the character a meaning inside a word.
fn is_plain(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.,:/".contains(letter)
}

fn output_pipe(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/1")).ok().filter(|file| file.to_string_lossy().starts_with("pipe:"))
}

fn reads_any(pid: u32, pipes: &[PathBuf]) -> bool {
    // The link's own mode says how the file was opened.
    let is_read = |link: &Path| link.symlink_metadata().is_ok_and(|link| link.mode() & 0o400 != 0);
    let mut links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.any(|link| {
        fs::read_link(link.path()).is_ok_and(|file| pipes.contains(&file)) && is_read(&link.path())
    })
}
