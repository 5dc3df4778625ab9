//! Running the launcher as if this process were it: with its descriptors, its signals and its end.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command},
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    time::Duration,
};

use gpubroker_launcher_shim::InheritedSignals;
use rustix::process::{
    Resource, Rlimit, Signal, getpid, getppid, set_parent_process_death_signal, setrlimit,
};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};

use super::{error::LaunchError, launcher::Line};

const FORWARDED: [i32; 8] = [
    libc::SIGALRM,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGURG,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

static LAUNCHER: AtomicI32 = AtomicI32::new(0);
static WAS_TOLD_TO_END: AtomicBool = AtomicBool::new(false);
static SHARES_TERMINAL: AtomicBool = AtomicBool::new(false);

/// It keeps no idle thread: when we are killed, the launcher gets one SIGTERM for each of our threads.
pub(super) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().thread_keep_alive(Duration::ZERO).build()
}

/// Exits as the launcher did. Meanwhile the runtime keeps the reservation's call open.
/// `end_ranks` is awaited if a signal has ended a launcher that leaves its ranks running.
pub(super) async fn run_to_end(
    mut line: Line,
    signals: InheritedSignals,
    end_ranks: impl Future<Output = ()>,
) -> Result<Infallible, LaunchError> {
    end_with_us(&mut line.command);
    let restore = move || {
        signals.restore();
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { line.command.pre_exec(restore) };
    // Otherwise a signal to our group reaches it twice, and Open MPI 4 then leaves its ranks behind.
    let shares_terminal = io::stdin().is_terminal();
    if !shares_terminal {
        line.command.process_group(0);
    }
    SHARES_TERMINAL.store(shares_terminal, Relaxed);
    let mut child_ended = signal(SignalKind::child()).map_err(|source| line.cannot_run(source))?;
    let mut launcher = line.spawn()?;
    LAUNCHER.store(launcher.id().cast_signed(), Relaxed);
    FORWARDED.into_iter().for_each(forward);

    let status = loop {
        match launcher.try_wait().map_err(|source| line.cannot_run(source))? {
            Some(status) => break status,
            None => child_ended.recv().await,
        };
    };
    LAUNCHER.store(0, Relaxed);
    let has_left_ranks =
        line.leaves_its_ranks() && (status.signal().is_some() || WAS_TOLD_TO_END.load(Relaxed));
    let ranks_code = line.finish();
    if has_left_ranks {
        end_ranks.await;
    }
    if let Some(signal) = status.signal() {
        // The launcher's core dump is the one to keep.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
        // SAFETY: the default action runs no code of ours.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        process::exit(128 + signal);
    }
    process::exit(status.code().filter(|&code| code != 0).or(ranks_code).unwrap_or(0))
}

/// The child gets SIGTERM when this thread ends, however it does. A launcher then ends its ranks.
pub(super) fn end_with_us(command: &mut Command) {
    let us = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        if getppid() == Some(us) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes only system calls, and its errors allocate nothing.
    unsafe { command.pre_exec(arrange) };
}

/// Even one that we inherited as ignored, since the launcher has too, and may have taken it up.
fn forward(signal: i32) {
    extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let launcher = LAUNCHER.load(Relaxed);
        if matches!(signal, libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM) {
            WAS_TOLD_TO_END.store(true, Relaxed);
        }
        // SAFETY: the kernel passes a valid `info`. `kill` is safe in a handler, and errno is put back.
        unsafe {
            // The terminal sends these to the launcher too, which takes a second Ctrl-C for impatience.
            let is_typed =
                (*info).si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
            if launcher > 0 && !(is_typed && SHARES_TERMINAL.load(Relaxed)) {
                let errno = *libc::__errno_location();
                libc::kill(launcher, signal);
                *libc::__errno_location() = errno;
            }
        }
    }
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO needs.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &raw const action, ptr::null_mut());
    }
}
