//! The text of `gpubroker status`: the GPUs, then the queue, then the leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use comfy_table::Color;
use gpubroker_proto::v1::{self, GpuState, SeatState};
use prost_types::Timestamp;

use super::table::{Screen, Sheet};
use crate::text;
pub(super) use crate::view::user;

/// How many holders or processes one cell names.
const NAMED: usize = 3;
/// `--json` lists more.
const QUEUE_ROWS: usize = 50;

pub(super) fn render(status: &v1::Status, screen: Screen) -> String {
    render_within(status, screen, usize::MAX)
}

/// Shortens the longer of the queue and the leases until the view has at most this many lines.
/// The leases' table goes altogether before the queue's first row does.
pub(super) fn render_within(status: &v1::Status, screen: Screen, lines: usize) -> String {
    let gpus = match status.gpus.is_empty() {
        true => screen.paragraph("This node has no GPUs. To try a pretend one, pass --simulate p4d."),
        false => gpu_table(status, screen).render(screen),
    };
    let top = screen.paragraph(&headline(status)) + "\n" + &gpus + &unavailable_checks(status, screen);
    let runs: Vec<_> = status.waiters.chunk_by(wait_alike).take(QUEUE_ROWS.min(lines)).collect();
    let (mut queue, mut leases) = (queue_table(&runs, screen), lease_table(status, screen, lines));
    let section = |sheet: &Sheet, unlisted: usize| match (sheet.len(), unlisted) {
        (0, _) => String::new(),
        (_, 0) => format!("\n{}", sheet.render(screen)),
        _ => format!("\n{}and {unlisted} more\n", sheet.render(screen)),
    };
    loop {
        let listed: usize = runs.iter().take(queue.len()).map(|run| run.len()).sum();
        let view = top.clone()
            + &section(&queue, (status.waiter_count as usize).saturating_sub(listed))
            + &section(&leases, status.leases.len() - leases.len());
        if view.lines().count() <= lines || queue.len() <= 1 && leases.len() == 0 {
            return view;
        }
        let longer = if queue.len() > leases.len().max(1) { &mut queue } else { &mut leases };
        longer.truncate(longer.len() - 1);
    }
}

/// An allocation's one queue.
pub(super) fn render_queue(queue: &v1::Queue, screen: Screen) -> String {
    let runs: Vec<_> = queue.waiters.chunk_by(wait_alike).take(QUEUE_ROWS).collect();
    let (count, keeper) = (queue.waiter_count as usize, &queue.coordinator);
    let headline = screen.paragraph(&format!("The allocation's queue, kept by {keeper}: {count} waiting"));
    match (runs.len(), count.saturating_sub(runs.iter().map(|run| run.len()).sum())) {
        (0, _) => headline,
        (_, 0) => format!("{headline}\n{}", queue_table(&runs, screen).render(screen)),
        (_, unlisted) => {
            format!("{headline}\n{}and {unlisted} more\n", queue_table(&runs, screen).render(screen))
        }
    }
}

fn headline(status: &v1::Status) -> String {
    let in_state = |state| status.gpus.iter().filter(|gpu| gpu.state() == state).count();
    let pool = text::count(status.gpus.len() - in_state(GpuState::NotInPool), "GPU");
    let node = match status.simulated.rsplit('/').next() {
        Some("") | None => status.host.clone(),
        Some(name) => format!("{} (simulated {name})", status.host),
    };
    let leases = text::count(status.leases.len(), "lease");
    format!("{node}: {} of {pool} free, {leases}, {} waiting", in_state(GpuState::Free), status.waiter_count)
}

fn gpu_table(status: &v1::Status, screen: Screen) -> Sheet {
    let mut sheet = Sheet::abridged(&[
        ("GPU", 0),
        ("BUS ID", 7),
        ("MODEL", 6),
        ("STATE", 0),
        ("SHARE", 1),
        ("MEMORY", 3),
        ("UTIL", 2),
        ("NIC", 5),
        ("HOLDER", 0),
    ]);
    let leases: BTreeMap<&str, &v1::Lease> =
        status.leases.iter().map(|lease| (lease.id.as_str(), lease)).collect();
    for entry in &status.gpus {
        let gpu = entry.gpu.clone().unwrap_or_default();
        let (state, colour) = match entry.state() {
            GpuState::Free => ("free", Color::DarkGreen),
            GpuState::Leased => ("leased", Color::DarkCyan),
            GpuState::Reserved => ("reserved", Color::DarkYellow),
            GpuState::Withheld => ("withheld", Color::DarkYellow),
            GpuState::Drained => ("drained", Color::DarkRed),
            GpuState::Unresponsive => ("unresponsive", Color::DarkRed),
            GpuState::NotInPool | GpuState::Unspecified => ("not in pool", Color::DarkGrey),
        };
        let holder =
            |id: &String| leases.get(id.as_str()).map_or(id.clone(), |it| holder(it, gpu.index, screen));
        let holders = text::abridge(entry.lease_ids.iter().map(holder), NAMED);
        sheet.row([
            gpu.index.to_string(),
            gpu.bus_id,
            gpu.model,
            state.to_owned(),
            match entry.leased_share * 100.0 {
                0.0 => String::new(),
                ..1.0 => "<1%".to_owned(),
                percent => format!("{percent:.0}%"),
            },
            memory(entry.memory_used_bytes, gpu.memory_bytes),
            entry.utilization_percent.map(|percent| format!("{percent}%")).unwrap_or_default(),
            match entry.nics.as_slice() {
                [first, rest @ ..] if rest.len() > 1 => format!("{first} +{}", rest.len()),
                nics => nics.join(","),
            },
            match entry.reason.as_str() {
                "" => holders,
                reason => format!("{holders} ({reason})").trim_start().to_owned(),
            },
        ]);
        sheet.colour_last_row(3, colour);
        if let Some(first) = entry.lease_ids.first().and_then(|id| leases.get(id.as_str())) {
            sheet.name_last_row(8, &first.name);
        }
    }
    sheet
}

/// Such as `train.py (user1, pid 4312, idle 2h5m)`.
fn holder(lease: &v1::Lease, gpu: u32, screen: Screen) -> String {
    let seats = || live_seats(lease).filter(|seat| seat.gpus.iter().any(|held| held.index == gpu));
    let process = seats().flat_map(|seat| &seat.processes).chain(seats().flat_map(|seat| &seat.asker)).next();
    let idle = lease.activity.as_ref().and_then(|activity| activity.idle_gpus.get(&gpu));
    let notes = [
        Some(user(lease.uid)),
        process.map(|process| format!("pid {}", process.pid)),
        is_left_behind(lease).then(|| "left behind".to_owned()),
        idle.map(|&idle| format!("idle {}", span(idle))),
    ];
    let name = if lease.name.is_empty() { &lease.id } else { &lease.name };
    format!("{} ({})", screen.label(name), Vec::from_iter(notes.into_iter().flatten()).join(", "))
}

/// A line for each, with all the GPUs that lack it.
fn unavailable_checks(status: &v1::Status, screen: Screen) -> String {
    let mut lacking: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for entry in status.gpus.iter().filter(|entry| entry.state() != GpuState::NotInPool) {
        let index = entry.gpu.iter().map(|gpu| gpu.index);
        entry
            .unavailable_checks
            .iter()
            .for_each(|check| lacking.entry(check).or_default().extend(index.clone()));
    }
    let line = |(check, gpus): (&str, Vec<u32>)| {
        screen.paragraph(&format!("Not checked on GPU {}: {check}", text::ranges(gpus)))
    };
    lacking.into_iter().map(line).collect()
}

/// Used and total, with a dash for the one that is unknown.
fn memory(used: Option<u64>, total: Option<u64>) -> String {
    let gibibytes = |bytes: Option<u64>, decimals: usize| {
        bytes.map_or("-".to_owned(), |bytes| format!("{:.decimals$}", bytes as f64 / f64::from(1 << 30)))
    };
    used.or(total).map(|_| format!("{}/{} GiB", gibibytes(used, 1), gibibytes(total, 0))).unwrap_or_default()
}

/// A task farm's waiters differ only in their place, and share a row.
fn wait_alike(a: &v1::Waiter, b: &v1::Waiter) -> bool {
    a.position > 0
        && b.position == a.position + 1
        && (a.uid, a.ranks, a.priority, &a.name, &a.reason, &a.parent_lease_id)
            == (b.uid, b.ranks, b.priority, &b.name, &b.reason, &b.parent_lease_id)
}

fn queue_table(runs: &[&[v1::Waiter]], screen: Screen) -> Sheet {
    let mut sheet = Sheet::abridged(&[
        ("QUEUE", 0),
        ("NAME", 0),
        ("ID", 1),
        ("USER", 2),
        ("PRIORITY", 3),
        ("INSIDE", 3),
        ("WAITED", 1),
        ("EST. START", 2),
        ("REASON", 0),
    ]);
    for run in runs {
        let waiter = &run[0];
        sheet.row([
            match waiter.position {
                0 => "-".to_owned(),
                _ => text::ranges(run.iter().map(|waiter| waiter.position)),
            },
            screen.label(&waiter.name),
            if run.len() > 1 { format!("{} +{}", waiter.id, run.len() - 1) } else { waiter.id.clone() },
            screen.label(&user(waiter.uid)),
            if waiter.priority == 0 { String::new() } else { waiter.priority.to_string() },
            waiter.parent_lease_id.clone(),
            between(waiter.since, Some(SystemTime::now().into())),
            waiter.expected_start.map(gpubroker_launcher_shim::time_until).unwrap_or_default(),
            // On a terminal, the holders are in sight above.
            match waiter.reason.split_once("; in use by ").filter(|_| screen.width.is_some()) {
                Some((shortage, _)) => shortage.to_owned(),
                None => waiter.reason.clone(),
            },
        ]);
        sheet.colour_last_row(0, Color::DarkYellow);
        sheet.name_last_row(1, &waiter.name);
    }
    sheet
}

/// Each lease is followed by those that were served from it.
fn lease_table(status: &v1::Status, screen: Screen, rows: usize) -> Sheet {
    let mut sheet = Sheet::abridged(&[
        ("LEASE", 0),
        ("NAME", 0),
        ("USER", 3),
        ("GPUS", 0),
        ("RANKS", 4),
        ("LAUNCHER", 5),
        ("HELD", 2),
        ("IDLE", 1),
        ("LIMIT", 2),
        ("ENDING", 1),
        ("BY", 1),
    ]);
    let mut children: BTreeMap<&str, Vec<&v1::Lease>> = BTreeMap::new();
    status.leases.iter().for_each(|lease| children.entry(&lease.parent_lease_id).or_default().push(lease));
    let mut children_of = |id: &str, depth: usize| {
        children.remove(id).into_iter().flatten().rev().map(move |lease| (lease, depth))
    };
    let mut pending: Vec<_> = children_of("", 0).collect();
    while sheet.len() < rows
        && let Some((lease, depth)) = pending.pop()
    {
        let others = pending.len();
        pending.extend(children_of(&lease.id, depth + 1));
        let indent = if depth == 0 { String::new() } else { ">".repeat(depth) + " " };
        let (name, gpus) = (indent + &lease.name, gpus_of_seats(live_seats(lease)));
        sheet.row([
            lease.id.clone(),
            screen.label(&name),
            screen.label(&user(lease.uid)),
            screen.label(&gpus),
            lease.reserved_ranks.map_or(live_seats(lease).count(), |ranks| ranks as usize).to_string(),
            lease.launcher.clone(),
            between(lease.granted_at, Some(SystemTime::now().into())),
            lease.activity.as_ref().and_then(|activity| activity.idle_for).map(span).unwrap_or_default(),
            time_limit(lease),
            end_cause(lease),
            held_by(lease, pending.len() > others),
        ]);
        sheet.name_last_row(1, &name);
    }
    sheet
}

fn live_seats(lease: &v1::Lease) -> impl Iterator<Item = &v1::Seat> {
    lease.seats.iter().filter(|seat| seat.state() != SeatState::Ended)
}

/// Its own processes have ended, and some that they started have not.
fn is_left_behind(lease: &v1::Lease) -> bool {
    let any = |state| lease.seats.iter().any(|seat| seat.state() == state);
    any(SeatState::HeldByDescendants) && !any(SeatState::HeldByProcess)
}

fn held_by(lease: &v1::Lease, has_children: bool) -> String {
    let any = |state| lease.seats.iter().any(|seat| seat.state() == state);
    let asked = |what: &str| match processes(live_seats(lease).flat_map(|seat| &seat.asker)).as_str() {
        "" => what.to_owned(),
        askers => format!("{what} ({askers})"),
    };
    let running = || processes(live_seats(lease).flat_map(|seat| &seat.processes));
    match () {
        () if any(SeatState::HeldByStream) => asked("an open stream"),
        () if any(SeatState::HeldByTimeToLive) => asked("a time to live"),
        () if any(SeatState::HeldByProcess) => running(),
        () if is_left_behind(lease) => format!("left behind: {}", running()),
        () if has_children => "the leases inside it".to_owned(),
        () => "ending".to_owned(),
    }
}

fn time_limit(lease: &v1::Lease) -> String {
    let limit = lease.time_limit.and_then(|limit| Duration::try_from(limit).ok());
    limit.map(|limit| humantime::format_duration(limit).to_string().replace(' ', "")).unwrap_or_default()
}

/// Empty unless the broker is ending the job, or has, or has warned that it will.
pub(super) fn end_cause(lease: &v1::Lease) -> String {
    let warned = lease.activity.as_ref().and_then(|it| it.ends_at).filter(|_| lease.ended_at.is_none());
    match (lease.termination, warned) {
        (None, None) => String::new(),
        (None, at) => format!("in {}, if idle", between(Some(SystemTime::now().into()), at)),
        (Some(it), _) if it.cancelled_by == Some(lease.uid) => "cancelled".to_owned(),
        (Some(v1::Termination { cancelled_by: Some(uid), .. }), _) => format!("cancelled by {}", user(uid)),
        (Some(it), _) if it.cause() == v1::TerminationCause::Idle => "idle limit".to_owned(),
        (Some(_), _) => "time limit".to_owned(),
    }
}

/// Their own, or else those of the lease that they joined.
pub(super) fn gpus_of_seats<'a>(seats: impl Iterator<Item = &'a v1::Seat>) -> String {
    let seats = Vec::from_iter(seats);
    let joined = BTreeSet::from_iter(seats.iter().flat_map(|seat| &seat.joined_gpus).copied());
    if joined.is_empty() { gpus(seats.iter().flat_map(|seat| &seat.gpus)) } else { text::ranges(joined) }
}

/// Such as `0-3`, `2.1` for a tile, or `4 (0.5)` for a share.
pub(super) fn gpus<'a>(held: impl Iterator<Item = &'a v1::SeatGpu>) -> String {
    let mut shares: BTreeMap<(u32, Option<u32>), f64> = BTreeMap::new();
    held.for_each(|gpu| *shares.entry((gpu.index, gpu.tile)).or_default() += gpu.share);
    let (whole, parts): (Vec<_>, Vec<_>) =
        shares.into_iter().partition(|((_, tile), share)| tile.is_none() && *share > 0.9995);
    let whole =
        Some(text::ranges(whole.into_iter().map(|((index, _), _)| index))).filter(|list| !list.is_empty());
    let parts = parts.into_iter().map(|((index, tile), share)| {
        let tile = tile.map(|tile| format!(".{tile}")).unwrap_or_default();
        let share =
            if share > 0.9995 { String::new() } else { format!(" ({})", (share * 1000.0).round() / 1000.0) };
        format!("{index}{tile}{share}")
    });
    Some(text::comma_list(whole.into_iter().chain(parts)))
        .filter(|list| !list.is_empty())
        .unwrap_or_else(|| "none".to_owned())
}

pub(super) fn processes<'a>(processes: impl Iterator<Item = &'a v1::Process>) -> String {
    text::abridge(processes.map(|process| format!("{} {}", text::plain(&process.name), process.pid)), NAMED)
}

pub(super) fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let time = |timestamp: Option<Timestamp>| SystemTime::try_from(timestamp?).ok();
    let length = time(start).zip(time(end)).and_then(|(start, end)| end.duration_since(start).ok());
    text::duration(length.unwrap_or_default())
}

fn span(length: prost_types::Duration) -> String {
    text::duration(Duration::try_from(length).unwrap_or_default())
}
