//! Part of the build script. Dynamic loading is a sixth of what the shim costs a rank.
//!
//! Cargo can make only a whole build static, and the broker must stay dynamic to load NVML. So the
//! shim alone is linked against stand-ins for the shared libraries, which name the archives.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

pub fn request() -> io::Result<()> {
    let is_native_glibc = env::var("HOST") == env::var("TARGET")
        && env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu");
    let is_customised = env::var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| !flags.is_empty())
        || env::var_os("RUSTC_LINKER").is_some();
    // Some distributions keep these in a package that may not be installed.
    if !is_native_glibc || is_customised || !["libc.a", "libm.a", "libgcc_eh.a"].into_iter().all(is_installed)
    {
        return Ok(());
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for library in ["c", "dl", "m", "pthread", "rt", "util"] {
        fs::write(
            folder.join(format!("lib{library}.so")),
            format!("GROUP(-l:lib{library}.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
        )?;
    }
    fs::write(folder.join("libgcc_s.so"), "INPUT(-l:libgcc_eh.a)")?;
    for argument in [&format!("-L{}", folder.display()), "-static", "-no-pie"] {
        println!("cargo:rustc-link-arg-bin=gpubroker-shim={argument}");
    }
    Ok(())
}

fn is_installed(archive: &str) -> bool {
    let answer = Command::new("cc").arg(format!("-print-file-name={archive}")).output();
    answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_absolute())
}
