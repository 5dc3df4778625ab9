//! The text of `gpubroker status`: the GPUs, then the leases, then the queue.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use comfy_table::Color;
use gpubroker_proto::v1::{self, GpuState, SeatState};
use prost_types::Timestamp;

use super::table::{Screen, Sheet};
use crate::text;

/// How many holders or processes one cell names.
const NAMED: usize = 3;
/// `--json` lists more.
const LISTED_WAITERS: usize = 50;

pub(super) fn render(status: &v1::Status, screen: Screen) -> String {
    let mut sections = vec![screen.paragraph(&headline(status))];
    if status.gpus.is_empty() {
        sections.push(screen.paragraph("This node has no GPUs. To try a pretend one, pass --simulate p4d."));
    } else {
        sections.push(gpu_table(status).render(screen));
    }
    if !status.leases.is_empty() {
        sections.push(lease_table(status).render(screen));
    }
    if !status.waiters.is_empty() {
        let unlisted = (status.waiter_count as usize).saturating_sub(LISTED_WAITERS);
        sections.push(
            queue_table(status).render(screen)
                + &if unlisted > 0 { format!("and {unlisted} more\n") } else { String::new() },
        );
    }
    sections.join("\n")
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

fn gpu_table(status: &v1::Status) -> Sheet {
    let mut sheet = Sheet::new(&[
        ("GPU", 0),
        ("BUS ID", 5),
        ("MODEL", 6),
        ("STATE", 0),
        ("SHARE", 1),
        ("MEMORY", 3),
        ("UTIL", 2),
        ("NIC", 4),
        ("HOLDER", 0),
    ]);
    let names: BTreeMap<&str, &str> =
        status.leases.iter().map(|lease| (lease.id.as_str(), lease.name.as_str())).collect();
    for entry in &status.gpus {
        let gpu = entry.gpu.clone().unwrap_or_default();
        let (state, colour) = match entry.state() {
            GpuState::Free => ("free", Color::Green),
            GpuState::Leased => ("leased", Color::Cyan),
            GpuState::Withheld => ("withheld", Color::Yellow),
            GpuState::Drained => ("drained", Color::Red),
            GpuState::NotInPool | GpuState::Unspecified => ("not in pool", Color::DarkGrey),
        };
        let holders = entry.lease_ids.iter().map(|id| {
            names.get(id.as_str()).filter(|name| !name.is_empty()).map_or(id.as_str(), |name| name)
        });
        let holders = [text::abridge(holders.map(str::to_owned), NAMED), entry.reason.clone()];
        let gibibytes = |bytes: u64| format!("{:.0}", bytes as f64 / f64::from(1 << 30));
        sheet.row([
            gpu.index.to_string(),
            gpu.bus_id,
            gpu.model,
            state.to_owned(),
            if entry.leased_share > 0.0 {
                format!("{:.0}%", entry.leased_share * 100.0)
            } else {
                String::new()
            },
            match (entry.memory_used_bytes, gpu.memory_bytes) {
                (Some(used), Some(total)) => format!("{}/{} GiB", gibibytes(used), gibibytes(total)),
                (used, total) => {
                    used.or(total).map(|bytes| format!("{} GiB", gibibytes(bytes))).unwrap_or_default()
                }
            },
            entry.utilization_percent.map(|percent| format!("{percent}%")).unwrap_or_default(),
            match entry.nics.as_slice() {
                [first, rest @ ..] if rest.len() > 1 => format!("{first} +{}", rest.len()),
                nics => nics.join(","),
            },
            holders.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "),
        ]);
        sheet.colour_last_row(3, colour);
    }
    sheet
}

fn lease_table(status: &v1::Status) -> Sheet {
    let mut sheet = Sheet::new(&[
        ("LEASE", 0),
        ("USER", 1),
        ("GPUS", 0),
        ("RANKS", 3),
        ("LAUNCHER", 5),
        ("INSIDE", 4),
        ("FOR", 2),
        ("NAME AND HOLDERS", 0),
    ]);
    for lease in &status.leases {
        let seats = || lease.seats.iter().filter(|seat| seat.state() != SeatState::Ended);
        let any = |state| seats().any(|seat| seat.state() == state);
        let running = processes(seats().flat_map(|seat| &seat.processes));
        let holders = match () {
            () if any(SeatState::HeldByStream) => "an open stream".to_owned(),
            () if any(SeatState::HeldByTimeToLive) => "a time to live".to_owned(),
            () if any(SeatState::HeldByProcess) => running,
            () if any(SeatState::HeldByDescendants) => format!("left behind: {running}"),
            () => "ending".to_owned(),
        };
        sheet.row([
            lease.id.clone(),
            user(lease.uid),
            gpus(seats().flat_map(|seat| &seat.gpus)),
            seats().count().to_string(),
            lease.launcher.clone(),
            lease.parent_lease_id.clone(),
            between(lease.granted_at, Some(SystemTime::now().into())),
            format!("{} [{holders}]", lease.name).trim_start().to_owned(),
        ]);
    }
    sheet
}

fn queue_table(status: &v1::Status) -> Sheet {
    let mut sheet = Sheet::new(&[
        ("QUEUE", 0),
        ("USER", 1),
        ("RANKS", 3),
        ("INSIDE", 4),
        ("FOR", 2),
        ("NAME AND REASON", 0),
    ]);
    for waiter in status.waiters.iter().take(LISTED_WAITERS) {
        sheet.row([
            if waiter.position == 0 { "-".to_owned() } else { waiter.position.to_string() },
            user(waiter.uid),
            waiter.ranks.to_string(),
            waiter.parent_lease_id.clone(),
            between(waiter.since, Some(SystemTime::now().into())),
            format!("{} [{}]", waiter.name, waiter.reason).trim_start().to_owned(),
        ]);
        sheet.colour_last_row(0, Color::Yellow);
    }
    sheet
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

pub(super) fn user(uid: u32) -> String {
    uzers::get_user_by_uid(uid)
        .map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned())
}

/// To the second, or to the minute past an hour.
pub(super) fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let time = |timestamp: Option<Timestamp>| SystemTime::try_from(timestamp?).ok();
    let seconds = time(start)
        .zip(time(end))
        .and_then(|(start, end)| end.duration_since(start).ok())
        .unwrap_or_default()
        .as_secs();
    let rounded = if seconds >= 3600 { seconds / 60 * 60 } else { seconds };
    humantime::format_duration(Duration::from_secs(rounded)).to_string().replace(' ', "")
}
