//! Getting a seat, and telling the user what they need to know about it.

use std::time::{Duration, SystemTime};

use gpubroker_client::{Client, Lease, Location, NO_ANSWER, acquire_blocking, cpus_of};
use gpubroker_proto::v1;
use rustix::{process::Pid, thread::sched_setaffinity};

use crate::{Failure, failure::let_another_rank_speak, launch, say};

/// How far a task has come.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Waiting(&'a v1::Waiting),
    /// Only the exec is left.
    Starting(&'a v1::Grant),
}

/// Runs a future on this thread, and leaves no other behind.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T, Failure> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::NoRuntime)?;
    Ok(runtime.block_on(future))
}

pub async fn acquire(
    request: v1::AcquireRequest,
    location: Location,
    verbose: bool,
) -> Result<Lease, Failure> {
    let announce = announcer(&request);
    let lease = Client::at(location)?.acquire_reporting(request.into(), announce).await?;
    report(lease.grant(), verbose);
    Ok(lease)
}

/// The quick way, for a caller that has nothing else to ask.
pub(crate) fn acquire_once(
    request: v1::AcquireRequest,
    location: &Location,
    verbose: bool,
    observe: &dyn Fn(Progress<'_>),
) -> Result<v1::Grant, Failure> {
    let mut announce = announcer(&request);
    let on_wait = |waiting: &v1::Waiting| {
        if waiting.reason != NO_ANSWER {
            observe(Progress::Waiting(waiting));
        }
        announce(waiting);
    };
    Ok(acquire_blocking(location, request.into(), on_wait).inspect(|grant| report(grant, verbose))?)
}

/// Speaks once while the ranks gather, once in the queue and once of a frozen broker, however often that restarts.
fn announcer(request: &v1::AcquireRequest) -> impl FnMut(&v1::Waiting) + use<> {
    let is_standalone = request.launch.is_none();
    let (mut announced, mut has_told_of_silence) = ([false; 2], false);
    move |waiting| {
        if waiting.reason == NO_ANSWER {
            // No broker has chosen the rank that speaks.
            let is_first = |claim: &v1::LauncherClaim| claim.local_rank.iter().all(|rank| rank.value == 0);
            if !std::mem::replace(&mut has_told_of_silence, true)
                && (is_standalone || launch::claims().iter().all(is_first))
            {
                say(format_args!("waiting: {NO_ANSWER}"));
            }
        } else if waiting.announce
            && !std::mem::replace(&mut announced[usize::from(waiting.position > 0)], true)
        {
            let is_a_rank = || launch::claims().iter().any(|claim| claim.local_size > 1);
            let advice = match is_standalone && is_a_rank() {
                true => {
                    ". If this is one rank of an MPI launch, use gpubroker-shim, which grants all ranks together"
                }
                false => "",
            };
            let estimate = waiting.expected_start.map(|at| format!("; estimated start {}", time_until(at)));
            // An older broker gives no id.
            let id = if waiting.id.is_empty() { String::new() } else { format!(" (id {})", waiting.id) };
            say(format_args!("waiting: {}{}{id}{advice}", waiting.reason, estimate.unwrap_or_default()));
        }
    }
}

/// Such as `in about 5m`. An estimate deserves only one unit.
pub fn time_until(at: prost_types::Timestamp) -> String {
    let left = SystemTime::try_from(at).ok().and_then(|at| at.duration_since(SystemTime::now()).ok());
    let seconds = left.unwrap_or_default().as_secs_f64();
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("in about {}{unit}", (seconds / length).round().max(1.0))
}

fn report(grant: &v1::Grant, verbose: bool) {
    grant.notices.iter().for_each(say);
    if let Some(seat) = grant.seat.as_ref().filter(|_| verbose) {
        say(format_args!("lease {}, {} ({})", grant.lease_id, describe_seat(seat), grant.reason));
    }
}

/// Binds a task to the grant's CPUs, if it asks for that. `None` is this thread.
pub(crate) fn bind(task: Option<Pid>, grant: &v1::Grant) -> Result<(), Failure> {
    let Some(cpus) = cpus_of(grant) else { return Ok(()) };
    sched_setaffinity(task, &cpus).map_err(|cause| Failure::CannotBind {
        cpus: grant.seat.as_ref().map(|seat| seat.cpus.clone()).unwrap_or_default(),
        cause: cause.into(),
    })
}

/// Tells the broker that this rank cannot run, so that the rest of its launch need not wait for it.
/// Then it tells the user, unless another rank has failed alike.
pub(crate) fn fail_launch(launch: v1::Launch, location: Location, failure: String, tell_user: impl FnOnce()) {
    if launch.ranks > 1 || launch.claims.iter().any(|claim| claim.local_size.max(claim.world_size) > 1) {
        let request =
            v1::AcquireRequest { launch: Some(v1::Launch { failure, ..launch }), ..Default::default() };
        let tell = async { Client::at(location)?.acquire(request.into()).await };
        let answer = block_on(async { tokio::time::timeout(Duration::from_secs(2), tell).await });
        if matches!(answer, Ok(Ok(Err(refusal))) if refusal.is_repeated()) {
            return let_another_rank_speak();
        }
    }
    tell_user();
}

pub fn describe_seat(seat: &v1::Seat) -> String {
    let gpu = |gpu: &v1::SeatGpu| {
        let tile = gpu.tile.map(|tile| format!(".{tile}")).unwrap_or_default();
        let share = if gpu.share < 1.0 { format!("{:.3} of ", gpu.share) } else { String::new() };
        format!("{share}GPU {}{tile} at {}", gpu.index, gpu.bus_id)
    };
    let nic = |nic: &v1::SeatNic| format!("NIC {} at {}", nic.name.escape_debug(), nic.bus_id);
    let mut parts: Vec<String> = seat.gpus.iter().map(gpu).collect();
    parts.extend(seat.gpus.is_empty().then(|| "no GPU".to_owned()));
    parts.extend(seat.nics.iter().map(nic));
    parts.extend((!seat.cpus.is_empty()).then(|| format!("CPUs {}", seat.cpus)));
    format!("rank {}: {}", seat.rank, parts.join(", "))
}
