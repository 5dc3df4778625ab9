//! Which of the processes that carry a seat's mark hold it.
//!
//! A helper of the login session does not, and neither does a tmux or screen server: they outlive
//! the job that happened to start them. One that uses the GPU still keeps it, through the driver.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use procfs::process::{Stat, StatFlags};

use super::{command_line, lineage, marks::is_window_in, started};
use crate::{
    clock,
    ids::{Process, Uid},
    ledger::{Search, Window},
};

/// As the kernel cuts them, at 15 bytes.
const HELPERS: &[&str] = &[
    "dbus-broker",
    "dbus-broker-lau",
    "dbus-daemon",
    "dbus-launch",
    "dirmngr",
    "gpg-agent",
    "keyboxd",
    "nvidia-cuda-mps",
    "scdaemon",
    "ssh-agent",
];
const SERVERS: &[&str] = &["screen", "tmux", "tmux: server"];
/// A process that is younger may not yet be what it is going to be.
const STARTS_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Found {
    pub outside_windows: Vec<Process>,
    pub in_windows: Vec<Process>,
    /// The windows that those are in.
    pub windows: BTreeSet<Window>,
    /// A helper or a server may be about to start the job's command, so no answer is safe yet.
    pub is_too_early: bool,
    /// One of them may be about to become a helper.
    pub may_change: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Role {
    Task,
    Helper,
    Server,
}

impl Found {
    pub(super) fn among(marked: &BTreeMap<Process, Stat>, search: &Search) -> Self {
        let is_young = |process: Process| clock::now().since(started(process)) < STARTS_WITHIN;
        let roles =
            BTreeMap::from_iter(marked.iter().map(|(&each, stat)| (each, Role::of(stat, search.uid))));
        let is_server = |process: Process| roles.get(&process) == Some(&Role::Server);
        let servers = Vec::from_iter(roles.keys().copied().filter(|&process| is_server(process)));
        let (mut found, mut told) = (Self::default(), BTreeSet::new());
        for (&process, stat) in marked.iter().filter(|(process, _)| !is_server(**process)) {
            let ancestry = servers.first().into_iter().flat_map(|_| lineage(process.pid));
            let window = Window::around(&Vec::from_iter(ancestry.map(|each| each.process)), is_server);
            let is_inside = window.and_then(|window| {
                [process, window.leader].into_iter().find_map(|each| is_window_in(search.mark, each.pid))
            });
            told.extend(is_inside.and(window).map(|window| window.server));
            // Where the variables do not say whose a window is, its age must.
            match window.filter(|_| is_inside.is_none()) {
                _ if is_inside == Some(false) => {}
                Some(window) if window.is_later_than(&search.windows) => {}
                // `ssh-agent CMD` becomes the command, and its fork is the agent.
                _ if roles[&process] == Role::Helper => {
                    found.is_too_early |= !is_bare_fork(stat) && is_young(process)
                }
                Some(window) => {
                    found.windows.insert(window);
                    found.in_windows.push(process);
                }
                None => {
                    found.may_change |= matches!(stat.state, 'R' | 'D') && is_young(process);
                    found.outside_windows.push(process);
                }
            }
        }
        // `screen -dm` returns before its window is open.
        let has_opened = |server| {
            told.contains(&server)
                || found.windows.iter().chain(&search.windows).any(|window| window.server == server)
        };
        found.is_too_early |= servers.into_iter().any(|server| !has_opened(server) && is_young(server));
        found
    }
}

impl Role {
    /// It can block behind a process of `uid` that is stuck in the kernel.
    pub(super) fn of(stat: &Stat, uid: Uid) -> Self {
        match stat.comm.as_str() {
            name if HELPERS.contains(&name) => Self::Helper,
            name if SERVERS.contains(&name) && is_bare_fork(stat) => Self::Server,
            "ssh" if only_connects(&command_line(stat.pid.unsigned_abs(), uid)) => Self::Helper,
            _ => Self::Task,
        }
    }
}

pub(super) fn is_bare_fork(stat: &Stat) -> bool {
    stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
}

/// Whether an `ssh` runs no command: a control master, a tunnel, or the proxy of one.
fn only_connects(words: &[String]) -> bool {
    let has_the_flag = |flags: &str| {
        !flags.starts_with('o')
            && flags.bytes().all(|flag| flag.is_ascii_alphanumeric())
            && flags.contains(['N', 'W'])
    };
    words.iter().any(|word| word.ends_with("[mux]") || word.strip_prefix('-').is_some_and(has_the_flag))
}
