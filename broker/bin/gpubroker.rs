//! The daemon and the commands for people.

// `run` execs in place, and Rust's own start-up changes what the command must inherit.
#![no_main]

// SAFETY: with `no_main`, this is the program's only `main`.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    gpubroker_broker::cli::main().into()
}
