//! `gpubroker cancel` and `priority`.

use gpubroker_client::{Client, Location};
use gpubroker_launcher_shim::{Failure, options};
use gpubroker_proto::v1;

use super::{CliError, all_nodes, call, print};
use crate::text;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct CancelArgs {
    /// The jobs' ids, as `gpubroker status` shows them. Any unique prefix will do
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Cancel your jobs that have this name
    ///
    /// Give the whole name that `gpubroker status` shows, or the program of a job that has no --name. For root
    /// and the broker's owner, it matches every user's jobs.
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Cancel all your jobs
    #[arg(long)]
    mine: bool,
}

#[derive(clap::Args)]
pub(super) struct PriorityArgs {
    /// The waiting job's id. Any unique prefix will do
    id: String,
    /// The new priority. Higher goes first, and jobs have 0 by default
    #[arg(value_name = "N", value_parser = options::priority, allow_negative_numbers = true)]
    priority: i32,
}

pub(super) fn cancel(args: CancelArgs, location: Location) -> Result<(), CliError> {
    let ids = each_id(&args.ids).map(str::to_owned).collect();
    let request = v1::CancelRequest { ids, name: args.name.unwrap_or_default(), mine: args.mine };
    let response = cancel_everywhere(location, request)?;
    let withdrawn = response.withdrawn_ids.iter().map(|id| format!("withdrew {id}\n"));
    let ended = response.signalled_ids.iter().map(|id| match response.holder_spared_ids.contains(id) {
        true => {
            format!("revoked {id}: its holder gets no signal; only tasks started with its variables do\n")
        }
        false => format!("ending {id}\n"),
    });
    let lines: String = withdrawn.chain(ended).collect();
    print(if lines.is_empty() { "you have no waiter and no lease\n" } else { &lines })?;
    match response.unknown_ids.as_slice() {
        [] => Ok(()),
        unknown => Err(CliError::UnknownIds(text::comma_list(unknown))),
    }
}

pub(super) fn priority(
    PriorityArgs { id, priority }: PriorityArgs,
    location: Location,
) -> Result<(), CliError> {
    let request = v1::SetPriorityRequest { id, priority };
    let in_queue = async |client: Client| client.reservations().set_job_priority(request.clone()).await;
    let response = match all_nodes::ask_queue(location.clone(), in_queue) {
        Ok(Some(response)) => response,
        Err(error) if !is_not_found(&error) => return Err(error),
        _ => call(location, request, async |mut stub, request| stub.set_priority(request).await)?,
    };
    let caveat = match response.overriding_priority {
        0 => String::new(),
        admins => format!(", but the admin has set {admins}, which counts first"),
    };
    print(&format!("{} has priority {priority}{caveat}\n", response.id))
}

/// People paste lists with commas, and quote "$(...)".
pub(super) fn each_id(arguments: &[String]) -> impl Iterator<Item = &str> {
    let words =
        arguments.iter().flat_map(|list| list.split(|each: char| each == ',' || each.is_whitespace()));
    words.filter(|id| !id.is_empty())
}

/// First in the allocation's queue, and then what is left on this node.
fn cancel_everywhere(
    location: Location,
    mut request: v1::CancelRequest,
) -> Result<v1::CancelResponse, CliError> {
    let in_queue = async |client: Client| client.reservations().cancel_jobs(request.clone()).await;
    let mut all = all_nodes::ask_queue(location.clone(), in_queue)?.unwrap_or_default();
    let found = [&all.withdrawn_ids[..], &all.signalled_ids].concat();
    if !found.is_empty() && !request.ids.is_empty() {
        request.ids.clone_from(&all.unknown_ids);
        if request.ids.is_empty() {
            return Ok(all);
        }
    }
    let local = match call(location, request, async |mut stub, request| stub.cancel(request).await) {
        Err(error) if is_not_found(&error) && !found.is_empty() => return Ok(all),
        local => local?,
    };
    all.withdrawn_ids.extend(local.withdrawn_ids.into_iter().filter(|id| !found.contains(id)));
    all.signalled_ids.extend(local.signalled_ids.into_iter().filter(|id| !found.contains(id)));
    Ok(v1::CancelResponse {
        unknown_ids: local.unknown_ids,
        holder_spared_ids: local.holder_spared_ids,
        ..all
    })
}

fn is_not_found(error: &CliError) -> bool {
    matches!(error, CliError::Shim(Failure::Broker(error)) if error.code() == Some(tonic::Code::NotFound))
}
