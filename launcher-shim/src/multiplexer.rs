//! tmux and screen as the command. Their servers start windows with the server's environment, whoever asks.
//!
//! So one that already runs would start the command outside the seat, and a new one would give the seat's
//! variables to other people's windows. tmux can be told to take them from the client instead.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
};

use gpubroker_proto::v1;

use crate::Failure;

/// It has the seat's mark in every window of such a server, so that the broker goes by their variables.
const TOLD_SERVER: &str = "GPUBROKER_LEASE_TMUX";
/// Those of tmux's own options that take a value.
const WITH_A_VALUE: &[u8] = b"cfLST";
/// With these it takes no command, or answers each one.
const NOT_FOR_WINDOWS: &[u8] = b"cCDV";
/// How the names of the commands that start a program begin, and their aliases.
const STARTING: &[&str] = &["new", "split", "respawn"];

pub(crate) fn refuse_a_running_server(program: &Path, words: &[OsString]) -> Result<(), Failure> {
    if program.ends_with("screen") && asks_a_running_screen(&words[1..]) {
        return Err(Failure::ServerRuns { program: "screen", remedy: "screen -X screen gpubroker run CMD" });
    }
    let Some(start) = tmux_commands(program, words) else { return Ok(()) };
    let mut probe = Command::new(program);
    probe.args(&words[1..start]).arg("list-sessions").stdin(Stdio::null());
    match probe.output().is_ok_and(|output| output.status.success()) {
        true => Err(Failure::ServerRuns { program: "tmux", remedy: "tmux new -d 'gpubroker run CMD'" }),
        false => Ok(()),
    }
}

/// Makes a new tmux server give a session the grant's variables only if its client has them. Returns a
/// variable to set.
pub(crate) fn confine(
    program: &Path,
    words: &mut Vec<OsString>,
    grant: &v1::Grant,
) -> Option<(&'static str, OsString)> {
    let start = tmux_commands(program, words)?;
    if start == words.len() {
        words.push("new-session".into());
    }
    let names = grant.set_environment.keys().chain(&grant.unset_environment);
    let list = String::from_iter(names.flat_map(|name| [" ", name]));
    words.splice(start..start, ["set-option", "-ga", "update-environment", &list, ";"].map(OsString::from));
    Some((TOLD_SERVER, grant.mark.to_string().into()))
}

/// Where tmux's commands begin, if it is the program and they open a window.
fn tmux_commands(program: &Path, words: &[OsString]) -> Option<usize> {
    let mut start = program.ends_with("tmux").then_some(1)?;
    while let Some(letters) = words.get(start).and_then(|word| word.as_bytes().strip_prefix(b"-")) {
        let with_a_value = letters.iter().position(|letter| WITH_A_VALUE.contains(letter));
        let flags = with_a_value.map_or(letters, |at| &letters[..=at]);
        if flags.iter().any(|flag| NOT_FOR_WINDOWS.contains(flag)) {
            return None;
        }
        start += if with_a_value.is_some_and(|at| at + 1 == letters.len()) { 2 } else { 1 };
    }
    // With no command, it opens a session.
    let opens = |command: &[OsString]| {
        command
            .first()
            .is_none_or(|name| STARTING.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())))
    };
    words.get(start..)?.split(|word| word == ";").any(opens).then_some(start)
}

/// `-X` passes a command to a session. Inside a session, so does a bare `screen CMD`.
fn asks_a_running_screen(arguments: &[OsString]) -> bool {
    let (mut words, mut flags) = (arguments.iter().map(|word| word.as_bytes()), Vec::<u8>::new());
    let command = loop {
        let word = words.next();
        let Some(letters) = word.and_then(|word| word.strip_prefix(b"-")) else { break word };
        flags.extend(letters);
        if letters.last().is_some_and(|last| b"cehpsStT".contains(last)) {
            words.next();
        }
    };
    match flags.contains(&b'X') {
        true => command.is_some_and(|name| [&b"screen"[..], b"exec", b"stuff"].contains(&name)),
        false => flags.is_empty() && env::var_os("STY").is_some_and(|session| !session.is_empty()),
    }
}
