//! Putting a task in a seat.

use std::{collections::BTreeMap, env, ffi::OsStr, io, os::unix::process::CommandExt, process::Command};

use gpubroker_proto::v1;
use rustix::{
    process::{Pid, Resource, Rlimit, getrlimit, prlimit},
    thread::{CpuSet, sched_setaffinity},
};

use crate::{Location, edits_for_another_node};

/// See [`crate::Lease::apply_to`]. `location` is `None` for a grant on another node.
pub fn apply_grant<'a>(
    grant: &v1::Grant,
    location: Option<&Location>,
    task: &'a mut Command,
) -> &'a mut Command {
    if location.is_none() {
        return apply_elsewhere(grant, task);
    }
    environment_edits(grant, location).for_each(|(name, value)| edit(task, name, value));
    let (mark, cpus) = (mark_of(grant), cpus_of(grant));
    let prepare = move || {
        if let Some(mark) = mark {
            mark_process(None, mark);
        }
        cpus.as_ref().map_or(Ok(()), bind_to)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { task.pre_exec(prepare) }
}

/// What the program has set on the task itself is the user's too, and meant for that node.
fn apply_elsewhere<'a>(grant: &v1::Grant, task: &'a mut Command) -> &'a mut Command {
    let text = |text: &OsStr| text.to_string_lossy().into_owned();
    let own = BTreeMap::from_iter(task.get_envs().map(|(name, value)| (text(name), value.map(text))));
    let mut current = BTreeMap::from_iter(env::vars_os().map(|(name, value)| (text(&name), text(&value))));
    current.retain(|name, _| !own.contains_key(name));
    current.extend(own.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
    let granted =
        environment_edits(grant, None).map(|(name, value)| (name.into(), value.map(text))).collect();
    for (name, value) in edits_for_another_node(&granted, &current) {
        if granted.contains_key(&name) || !own.contains_key(&name) {
            edit(task, &name, value.as_deref().map(OsStr::new));
        }
    }
    task
}

fn edit(task: &mut Command, name: &str, value: Option<&OsStr>) {
    match value {
        Some(value) => task.env(name, value),
        None => task.env_remove(name),
    };
}

/// The variables to change for a task, in order. `None` unsets.
pub fn environment_edits<'a>(
    grant: &'a v1::Grant,
    location: Option<&'a Location>,
) -> impl Iterator<Item = (&'a str, Option<&'a OsStr>)> {
    let whereabouts =
        location.into_iter().flat_map(Location::environment).map(|(name, value)| (name, Some(value)));
    let sets = grant.set_environment.iter().map(|(name, value)| (name.as_str(), Some(value.as_ref())));
    whereabouts.chain(sets).chain(grant.unset_environment.iter().map(|name| (name.as_str(), None)))
}

/// The mark to give a task that has this process's limits. A simulation inside a real lease gives
/// none, since that would hide the task from the real broker.
pub fn mark_of(grant: &v1::Grant) -> Option<u64> {
    (!(grant.simulated && has_another_brokers_mark(grant.mark))).then_some(grant.mark)
}

/// Sets the soft `RLIMIT_LOCKS` by which the broker knows a seat's descendants. `None` is this
/// process. If a hard limit is in the way, the mark in the environment still serves.
pub fn mark_process(pid: Option<Pid>, mark: u64) {
    prlimit(pid, Resource::Locks, Rlimit { current: Some(mark), ..getrlimit(Resource::Locks) }).ok();
}

/// A mark's top 24 bits are `01` and the broker's tag.
fn has_another_brokers_mark(mark: u64) -> bool {
    getrlimit(Resource::Locks)
        .current
        .is_some_and(|current| current >> 62 == 1 && current >> 40 != mark >> 40)
}

/// The CPUs that the grant asks a task to be bound to, if it does.
pub fn cpus_of(grant: &v1::Grant) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    grant
        .bind_cpus
        .iter()
        .map(|&cpu| cpu as usize)
        .filter(|&cpu| cpu < CpuSet::MAX_CPU)
        .for_each(|cpu| cpus.set(cpu));
    (cpus.count() > 0).then_some(cpus)
}

/// Binds the calling thread, and so all that it starts.
pub fn bind_to(cpus: &CpuSet) -> io::Result<()> {
    Ok(sched_setaffinity(None, cpus)?)
}
