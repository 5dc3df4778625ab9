//! `--for-library PID [OPTIONS]`: the C library's request, made from a process of its own.

use std::{ffi::OsString, fs};

use clap::Parser;
use gpubroker_proto::v1::acquire_request::Holder;

use super::{HookError, handover};
use crate::{
    acquire, block_on,
    options::{self, BrokerArgs, LaunchArgs, SeatArgs},
};

#[derive(Parser)]
#[command(disable_help_flag = true)]
struct LibraryArgs {
    pid: u32,
    #[command(flatten)]
    seat: SeatArgs,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub(super) fn run(words: Vec<OsString>) -> u8 {
    handover::conclude(ask(words))
}

fn ask(words: Vec<OsString>) -> Result<(), HookError> {
    let args: LibraryArgs = options::parse_from(["gpubroker_init".into()].into_iter().chain(words))?;
    let mut request = args.seat.request()?;
    request.launch = Some(args.launch.describe()?);
    request.holder = Some(Holder::Pid(args.pid));
    let name = fs::read_to_string(format!("/proc/{}/comm", args.pid)).unwrap_or_default();
    request.command = name.trim_end().to_owned();
    let location = args.broker.location();
    let lease = block_on(acquire(request, location.clone(), args.seat.verbose))??;
    handover::send_seat(&lease, &location);
    Ok(())
}
