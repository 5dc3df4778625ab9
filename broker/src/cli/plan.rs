//! `gpubroker plan`.

use std::convert::Infallible;

use gpubroker_client::{Client, Location, describe_caller};
use gpubroker_launcher_shim::{
    block_on,
    options::{self, SeatArgs},
};
use gpubroker_proto::v1;

use super::{
    CliError, print, status_view,
    table::{Screen, Sheet},
};
use crate::{text, view::json};

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many ranks the launch has on this node
    #[arg(short = 'n', long, value_name = "N", default_value = "1", value_parser = options::positive)]
    ranks: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[arg(long = "topology", value_name = "FILE", hide = true, value_parser = refuse_topology)]
    _topology: Option<Infallible>,
    #[command(flatten)]
    seat: SeatArgs,
}

/// `topo` takes this option, so people try it here.
fn refuse_topology(_: &str) -> Result<Infallible, &'static str> {
    Err("plan asks the broker, so give the file to that: `gpubroker serve --topology FILE`")
}

pub(super) fn run(args: &Args, location: Location) -> Result<(), CliError> {
    let request = v1::PlanRequest {
        ranks: args.ranks,
        options: args.seat.request()?.options,
        caller: Some(describe_caller(&location)),
    };
    let plan = block_on(async { Client::at(location)?.plan(request).await })??;
    if args.json {
        return print(&json::to_pretty(&plan));
    }

    let mut sheet =
        Sheet::new(&[("RANK", 0), ("GPUS", 0), ("BUS ID", 2), ("NICS", 0), ("CPUS", 0), ("WHY", 1)]);
    let mut last_reason = "";
    for planned in &plan.seats {
        let Some(seat) = &planned.seat else { continue };
        let reason = if std::mem::replace(&mut last_reason, &planned.reason) == planned.reason {
            "the same"
        } else {
            &planned.reason
        };
        sheet.row([
            seat.rank.to_string(),
            status_view::gpus(seat.gpus.iter()),
            text::comma_list(seat.gpus.iter().map(|gpu| &gpu.bus_id)),
            text::comma_list(seat.nics.iter().map(|nic| &nic.name)),
            seat.cpus.clone(),
            reason.to_owned(),
        ]);
    }
    let screen = Screen::of_stdout();
    let mut output = sheet.render(screen);
    let waits = (!plan.would_wait.is_empty())
        .then(|| format!("That is on an idle node. Now it would wait: {}", plan.would_wait));
    output.extend(plan.notices.into_iter().chain(waits).map(|note| format!("\n{}", screen.paragraph(&note))));
    print(&output)
}
