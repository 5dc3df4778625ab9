//! Be one rank of a launch: get a seat, then exec the command.

// Rust's own start-up changes SIGPIPE and closed descriptors, which the command must inherit.
#![no_main]

// SAFETY: with `no_main`, this is the program's only `main`.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    gpubroker_launcher_shim::main().into()
}
