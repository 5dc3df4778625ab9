//! `gpubroker history`.

use std::collections::BTreeSet;

use gpubroker_client::Location;
use gpubroker_proto::v1;

use super::{
    CliError,
    background::describe_exit,
    call, print,
    status_view::{between, end_cause, gpus_of_seats, user},
    table::{Screen, Sheet},
};
use crate::view::json;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show the newest N jobs. With 0, show all that are kept
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    limit: u32,
    /// Print JSON, which also has each rank's NICs and CPUs
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, location: Location) -> Result<(), CliError> {
    // A job from `launch` has two leases, and one row.
    let request = v1::GetHistoryRequest { limit: args.limit.saturating_mul(if args.json { 1 } else { 2 }) };
    let history = call(location, request, async |mut stub, request| stub.get_history(request).await)?;
    if args.json {
        return print(&json::to_pretty(&history));
    }
    if history.leases.is_empty() {
        return print("no lease has ended yet\n");
    }
    let screen = Screen::of_stdout();
    let mut sheet = Sheet::new(&[
        ("GRANTED", 1),
        ("LEASE", 4),
        ("USER", 2),
        ("GPUS", 0),
        ("RANKS", 3),
        ("WAITED", 0),
        ("HELD", 0),
        ("ENDED", 1),
        ("EXIT", 0),
        ("NAME", 0),
    ]);
    for lease in jobs(&history.leases, args.limit) {
        let granted = lease.granted_at.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
        sheet.row([
            granted
                .map(|time| time.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T").to_string())
                .unwrap_or_default(),
            lease.id.clone(),
            user(lease.uid),
            screen.label(&gpus_of_seats(lease.seats.iter())),
            lease.reserved_ranks.map_or(lease.seats.len(), |ranks| ranks as usize).to_string(),
            between(lease.requested_at, lease.granted_at),
            between(lease.granted_at, lease.ended_at),
            end_cause(lease),
            lease.exit.map(describe_exit).unwrap_or_default(),
            screen.label(&lease.name),
        ]);
        sheet.name_last_row(9, &lease.name);
    }
    print(&sheet.render(screen))
}

/// The last `limit`, or all for 0. A reservation stands for the lease of its ranks.
fn jobs(leases: &[v1::Lease], limit: u32) -> Vec<&v1::Lease> {
    let reservations = leases.iter().filter(|lease| lease.reserved_ranks.is_some());
    let reservations = BTreeSet::from_iter(reservations.map(|lease| &lease.id));
    let mut jobs =
        Vec::from_iter(leases.iter().filter(|lease| !reservations.contains(&lease.parent_lease_id)));
    jobs.split_off(if limit == 0 { 0 } else { jobs.len().saturating_sub(limit as usize) })
}
