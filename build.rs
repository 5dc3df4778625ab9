//! Spares the binaries what dynamic loading they can do without, and tells the tests what they have.
//!
//! Loading is a sixth of what the shim costs a rank. Cargo can make only a whole build static, and the
//! broker must stay dynamic to load NVML. So each binary is linked against stand-ins for some shared
//! libraries, which name the archives.

#[path = "tests/support/needs.rs"]
mod needs;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

fn main() -> io::Result<()> {
    needs::declare();
    let is_native_glibc = env::var("HOST") == env::var("TARGET")
        && env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu");
    let is_customised = env::var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| !flags.is_empty())
        || env::var_os("RUSTC_LINKER").is_some();
    if !is_native_glibc || is_customised || !is_installed("libgcc_eh.a") {
        return Ok(());
    }
    // It stays position-independent, since the system service takes every user's requests.
    link_unwinder_statically("gpubroker")?;
    let folder = link_unwinder_statically("gpubroker-shim")?;
    // Some distributions keep these in a package that may not be installed.
    if is_installed("libc.a") && is_installed("libm.a") {
        for library in ["c", "dl", "m", "pthread", "rt", "util"] {
            fs::write(
                folder.join(format!("lib{library}.so")),
                format!("GROUP(-l:lib{library}.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
            )?;
        }
        for argument in ["-static", "-no-pie"] {
            println!("cargo:rustc-link-arg-bin=gpubroker-shim={argument}");
        }
    }
    Ok(())
}

/// Returns the folder of that binary's stand-ins.
fn link_unwinder_statically(binary: &str) -> io::Result<PathBuf> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join(binary);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("libgcc_s.so"), "INPUT(-l:libgcc_eh.a)")?;
    println!("cargo:rustc-link-arg-bin={binary}=-L{}", folder.display());
    Ok(folder)
}

fn is_installed(archive: &str) -> bool {
    let answer = Command::new("cc").arg(format!("-print-file-name={archive}")).output();
    answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_absolute())
}
