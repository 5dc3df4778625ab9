//! Which of the processes that a shell started are in the seat that it took with `acquire`, or that a
//! hook took for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use procfs::process::Stat;

use super::{
    found::is_bare_fork,
    lineage,
    marks::{is_struck_out, strike_out, subshell_mark},
    name,
};
use crate::{
    ids::Process,
    ledger::{Asker, Search, branch_of},
};

/// They pass text on, and start nothing.
const FILTERS: &[&str] = &[
    "bzip2", "cat", "cut", "grep", "gzip", "head", "jq", "logger", "sed", "sort", "tee", "tr", "ts", "xz",
    "zstd",
];

/// Whether it is a subshell that was forked in the seat. Its environment does not show the seat's mark.
pub(super) fn is_subshell(search: &Search, pid: u32) -> bool {
    let (Some(stay), Some(Asker { process: shell, shell: Some(name) })) = (search.stay, &search.asker) else {
        return false;
    };
    let forks =
        lineage(pid).take_while(|each| each.is_bare_fork && each.name == *name && each.process != *shell);
    forks.last().is_some_and(|first| {
        stay.includes(first.process) && (first.parent == shell.pid || subshell_mark(pid) == Some(search.mark))
    })
}

/// Once the shell has left the seat, drops what it has started since, and what only takes its output.
pub(super) fn drop_what_left_with_it(search: &Search, marked: &mut BTreeMap<Process, Stat>) {
    let shell = search.asker.as_ref().map(|asker| asker.process).filter(|shell| !marked.contains_key(shell));
    let Some((shell, stay)) = shell.zip(search.stay) else { return };
    if stay.until.is_none() && !search.spared.contains(&shell) {
        return;
    }
    // An orphan's ancestors do not say whether the shell started it, or one of the seat's processes did.
    if stay.until.is_some() && search.asker.iter().any(|asker| asker.shell.is_some() && name(shell).is_some())
    {
        strike_out(shell.pid, search.mark);
    }
    marked.retain(|&process, _| !(stay.ended_before(process) && is_struck_out(process.pid, search.mark)));
    let mut branches: BTreeMap<Process, Vec<Process>> = BTreeMap::new();
    for &process in marked.keys() {
        let ancestry = lineage(process.pid).map(|each| each.process);
        let ancestry = Vec::from_iter(ancestry.take_while(|each| each.start_time >= shell.start_time));
        if let Some(child) = branch_of(shell, &ancestry) {
            branches.entry(child).or_default().push(process);
        }
    }
    for (child, processes) in branches {
        // Another descriptor may as well feed a worker.
        let programs = processes.iter().map(|process| &marked[process]).filter(|stat| !is_bare_fork(stat));
        let programs = BTreeSet::from_iter(programs.map(|stat| stat.comm.as_str()));
        let only_filters = !programs.is_empty() && programs.iter().all(|name| FILTERS.contains(name));
        let logs = |descriptor: &u32| only_filters || [1, 2].contains(descriptor);
        if stay.ended_before(child) || descriptors_that_feed(child, shell).iter().any(logs) {
            processes.iter().for_each(|process| _ = marked.remove(process));
        }
    }
}

/// Drops the filters in the pipeline of a command that gave the seat up, as in `acquire | cat`. They end only
/// with that command.
pub(super) fn drop_callers_filters(search: &Search, marked: &mut BTreeMap<Process, Stat>) {
    // A program that took the seat through the API feeds its own tasks that way.
    if search.stay.is_none() && search.asker.as_ref().is_some_and(|asker| asker.shell.is_none()) {
        return;
    }
    let mut writers = search.spared.clone();
    while let Some(writer) = writers.pop() {
        marked.retain(|&process, stat| {
            let is_fed =
                FILTERS.contains(&stat.comm.as_str()) && !descriptors_that_feed(process, writer).is_empty();
            writers.extend(is_fed.then_some(process));
            !is_fed
        });
    }
}

/// Those of the shell's that write to the reader's input, as after `exec > >(tee log)`. Such a reader ends
/// only with the shell.
fn descriptors_that_feed(reader: Process, shell: Process) -> Vec<u32> {
    let stdin = format!("/proc/{}/fd/0", reader.pid);
    let is_a_pipe = fs::metadata(&stdin).is_ok_and(|file| file.file_type().is_fifo());
    let Some(input) = fs::read_link(stdin).ok().filter(|_| is_a_pipe) else { return Vec::new() };
    // The link's own mode says how the file was opened.
    let feeds = |link: &fs::DirEntry| {
        fs::read_link(link.path()).is_ok_and(|file| file == input)
            && link.metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0)
    };
    let links = fs::read_dir(format!("/proc/{}/fd", shell.pid)).into_iter().flatten().flatten();
    links.filter(feeds).filter_map(|link| link.file_name().to_str()?.parse().ok()).collect()
}
