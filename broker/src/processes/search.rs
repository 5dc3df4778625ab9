//! Finding the processes that carry a mark, without missing one that forks and exits meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use procfs::process::{Stat, StatFlags};

use super::{
    Cursor, belongs_to,
    cursor::Span,
    found::{Found, Role, is_bare_fork},
    limit_mark,
    marks::named_mark,
    marks_of, owner, polling,
    proof::proof_of,
    shell, stat, watch,
};
use crate::{
    ids::{BrokerTag, Process, Uid},
    ledger::{Search, Stray},
};

/// Each search's live processes. Those that it does not know of are in `older`, or were created after `since`.
pub fn find_marked(
    tag: BrokerTag,
    searches: &[Search],
    older: &[u32],
    since: Option<Cursor>,
) -> io::Result<Vec<Found>> {
    let mut marked = vec![BTreeMap::new(); searches.len()];
    let users: BTreeSet<Uid> = searches.iter().map(|search| search.uid).collect();
    sweep(searches.iter().flat_map(older_processes).chain(older.iter().copied()).collect(), since, |pid| {
        let is_a_users = users.iter().any(|&uid| belongs_to(pid, uid));
        // Before the environment is read, or an exec between the two would hide it from both.
        let forked_in = searches.iter().filter(|search| is_a_users && shell::is_subshell(search, pid));
        let forked_in = Vec::from_iter(forked_in.map(|search| search.mark));
        let named = if is_a_users { named_mark(tag, pid)? } else { None };
        let inherited = limit_mark(tag, pid);
        // `su` and `sudo` reset the limit, but only root can use them unseen.
        let may_have_changed_uid = users.contains(&Uid::ROOT) || belongs_to(pid, Uid::ROOT);
        let is_marked = searches.iter().any(|search| [named, inherited].contains(&Some(search.mark)));
        if !is_marked && forked_in.is_empty() && (is_a_users || !may_have_changed_uid) {
            return Ok(());
        }
        let Some(stat) = stat(pid).filter(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() == 0) else {
            return Ok(());
        };
        // The real uid, since anyone can run a set-uid program.
        let Some(uid) = owner(pid) else { return Ok(()) };
        let proof = if searches.iter().any(|search| search.uid != uid) { proof_of(pid)? } else { None };
        let process = Process { pid, start_time: stat.starttime };
        for (search, marked) in searches.iter().zip(&mut marked) {
            let is_in_the_seat = match search.uid == uid {
                true if named == Some(search.mark) || forked_in.contains(&search.mark) => true,
                true => inherited == Some(search.mark) && !is_idle_shell(search, process, &stat),
                false => proof.is_some() && proof == search.proof,
            };
            if is_in_the_seat && !search.spared.contains(&process) && watch::is_running(pid) {
                marked.insert(process, stat.clone());
            }
        }
        Ok(())
    })?;
    for (search, marked) in searches.iter().zip(&mut marked) {
        shell::drop_what_left_with_it(search, marked);
        shell::drop_callers_filters(search, marked);
    }
    Ok(searches.iter().zip(marked).map(|(search, marked)| Found::among(&marked, search)).collect())
}

/// Whether a few system calls that cannot block show that a search would find nothing.
pub fn is_plainly_over(search: &Search, since: Option<Cursor>) -> bool {
    const WORTH_TRYING: u32 = 32;
    let span = Span::since(since);
    let is_gone = |pid: u32| !watch::is_running(pid);
    span.length() <= WORTH_TRYING
        && span.pids().is_ok_and(|pids| older_processes(search).chain(pids).all(is_gone))
        // What has just ended may have forked first.
        && (span.length() == 0 && older_processes(search).next().is_none() || Span::since(span.end).length() == 0)
}

/// Every live process that carries a mark of this broker's.
pub fn find_strays(tag: BrokerTag) -> io::Result<Vec<Stray>> {
    let mut strays = Vec::new();
    sweep(Vec::new(), None, |pid| {
        let marks = marks_of(tag, pid)?;
        if !marks.is_empty()
            && let Some((stat, uid)) = stat(pid).zip(owner(pid))
            && Role::of(&stat, uid) == Role::Task
            && watch::is_running(pid)
        {
            let process = Process { pid, start_time: stat.starttime };
            strays.extend(marks.iter().map(|&mark| Stray { mark, process, uid, name: stat.comm.clone() }));
        }
        Ok(())
    })?;
    Ok(strays)
}

/// Those that may be in the seat though they are older than its grant.
fn older_processes(search: &Search) -> impl Iterator<Item = u32> {
    let all = search.known.iter().chain(search.asker.iter().map(|asker| &asker.process));
    all.filter(|process| !search.spared.contains(process)).map(|process| process.pid)
}

/// The shell that ran `acquire` has the limit only to pass it on, until it execs. A subshell is a job, and
/// so is a holder whose lease another process released.
fn is_idle_shell(search: &Search, process: Process, stat: &Stat) -> bool {
    let asker =
        search.asker.as_ref().filter(|asker| asker.process == process && !search.known.contains(&process));
    asker.is_some_and(|asker| asker.shell.as_ref() == Some(&stat.comm)) && !is_bare_fork(stat)
}

/// Visits the processes in `known` and those created after `since`. If any of a seat's
/// runs, at least one is visited. A child that is still being forked may not be, but then its
/// parent is.
///
/// A process that ends before its turn may have left a child, whose pid is newer. So the sweep goes
/// on until no pid is left.
fn sweep(
    known: Vec<u32>,
    mut since: Option<Cursor>,
    mut visit: impl FnMut(u32) -> io::Result<()>,
) -> io::Result<()> {
    let mut seen = BTreeSet::from([std::process::id()]);
    let mut look_at = |pids: Vec<u32>| -> io::Result<bool> {
        let before = seen.len();
        for pid in pids {
            if seen.insert(pid) && polling::may_be_running(pid) {
                visit(pid)?;
            }
        }
        Ok(seen.len() > before)
    };
    look_at(known)?;
    for _ in 0..1000 {
        let span = Span::since(since);
        let mut found_new = look_at(span.pids()?)?;
        // A listing lacks a child that was being forked, whose parent may have ended since.
        if span.is_listed() {
            found_new |= look_at(span.pids()?)?;
        }
        if !found_new {
            return Ok(());
        }
        since = span.end;
    }
    Err(io::Error::other("processes are being created faster than they can be looked at"))
}
