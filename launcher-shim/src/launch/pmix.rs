//! Launchers that give a rank only its PMIx name, such as `prun`. Their server knows the rest.
//!
//! To ask it is to connect as the rank, so that is done only once the broker has said that it needs the
//! answer: not in a seat that the launch already has, nor under another launcher inside the rank.

use std::{
    env,
    ffi::OsString,
    io::read_to_string,
    path::PathBuf,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use gpubroker_proto::v1::{AcquireRequest, LauncherClaim, RankVariable};

use super::text;
use crate::Failure;

type Variable = (&'static str, OsString);

/// It counts across nodes, and stands in for the local rank until the server has been asked.
pub(super) const RANK: &str = "PMIX_RANK";
const LOCAL_RANK: &str = "PMIX_LOCAL_RANK";

static MUST_CHECK_FINALIZE: AtomicBool = AtomicBool::new(false);

/// Whether PRRTE started this rank, and not as Open MPI's `mpirun`.
pub(super) fn is_under_prun() -> bool {
    // A job on a DVM inherits the variables of any `mpirun` that its `prun` runs in.
    let is_on_a_dvm = || text("PMIX_NAMESPACE").is_some_and(|namespace| namespace.starts_with("prte-"));
    text("PRTE_LAUNCHED").is_some() && (text("OMPI_COMM_WORLD_LOCAL_RANK").is_none() || is_on_a_dvm())
}

/// Whether its numbers come from the server, and so depend on whether that has been asked.
pub fn describes(claim: &LauncherClaim) -> bool {
    claim.local_rank.as_ref().is_some_and(|rank| [RANK, LOCAL_RANK].contains(&rank.name.as_str()))
}

/// Sends a rank's request, and again with the server's answer if the broker needs that.
pub(crate) fn asking_if_needed<T>(
    request: AcquireRequest,
    send: impl Fn(AcquireRequest) -> Result<T, Failure>,
) -> Result<T, Failure> {
    if !request.launch.as_ref().is_some_and(|launch| launch.claims.iter().any(describes)) {
        return send(request);
    }
    match send(request.clone()) {
        Err(Failure::Broker(refusal)) if refusal.is_for_unknown_size() => {
            let mut request = request;
            complete(&mut request.launch.get_or_insert_default().claims)?;
            send(request)
        }
        outcome => outcome,
    }
}

pub(crate) fn complete(claims: &mut [LauncherClaim]) -> Result<(), Failure> {
    if let Some(claim) = claims.iter_mut().find(|claim| describes(claim)) {
        let [local_rank, local_size, world_size] = ask().map_err(Failure::UnknownLaunch)?;
        claim.local_rank = Some(RankVariable { name: LOCAL_RANK.to_owned(), value: local_rank });
        (claim.local_size, claim.world_size) = (local_size, world_size);
    }
    Ok(())
}

/// The default store of PMIx 3 and 4 has one lock for each rank, which its first connection keeps for good.
/// So all of a launch's connections use another, that of `MPI_Init` too. All, because the server answers each
/// from the store that the latest one named, whichever rank that was.
pub(crate) fn for_later_clients() -> Option<Variable> {
    let has_that_store = text("PMIX_GDS_MODULE").is_some_and(|stores| stores.starts_with("ds21"));
    (has_that_store && super::claims().iter().any(describes)).then(|| ("PMIX_MCA_gds", "hash".into()))
}

/// Whether PRRTE would end the job if this rank left without `PMIx_Finalize`, had it not heard ours.
pub(crate) fn must_check_finalize() -> bool {
    MUST_CHECK_FINALIZE.load(Relaxed) && is_under_prun()
}

/// A static shim cannot load libpmix, and the rank should inherit nothing from it.
fn ask() -> Result<[u32; 3], String> {
    let beside_us = env::current_exe().map(|program| program.with_file_name("gpubroker"));
    let program = beside_us.ok().filter(|program| program.is_file()).unwrap_or(PathBuf::from("gpubroker"));
    let mut asker = Command::new(&program);
    asker
        .arg("ask-pmix")
        .envs(for_later_clients())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut asker = asker.spawn().map_err(|cause| format!("cannot run {program:?}: {cause}"))?;
    let output = asker.stdout.take().map(read_to_string).and_then(Result::ok).unwrap_or_default();
    // This fails where SIGCHLD is ignored.
    asker.wait().ok();
    // libpmix may write lines of its own.
    let line = |start| output.lines().find_map(|line| line.strip_prefix(start));
    MUST_CHECK_FINALIZE.store(line("lenient").is_none(), Relaxed);
    let numbers = |line: &str| Vec::from_iter(line.split(' ').flat_map(str::parse)).try_into().ok();
    let cause = || line("fail ").unwrap_or("`gpubroker ask-pmix` ended without an answer").to_owned();
    line("done ").and_then(numbers).ok_or_else(cause)
}
