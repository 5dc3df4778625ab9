//! Be one rank of a launch: get a seat, then exec the command.

// Rust's own start-up changes SIGPIPE and closed descriptors, which the command must inherit.
#![no_main]

use std::{
    ffi::{CStr, OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
};

/// The C library's maps memory for each size of block, which a run as short as the shim's never earns back.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

// SAFETY: with `no_main`, this is the program's only `main`.
#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // Under musl, `env::args` is empty without Rust's start-up.
    let word = |index| {
        // SAFETY: the C library passes `count` strings, which last as long as the process.
        OsStr::from_bytes(unsafe { CStr::from_ptr(*words.add(index)) }.to_bytes()).to_owned()
    };
    gpubroker_launcher_shim::main((0..count as usize).map(word).collect()).into()
}
