//! Which shared libraries this process has loaded.

use std::{
    ffi::{CStr, OsStr, c_int, c_void},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use pyo3::prelude::*;

/// Whether some library's file name starts so. Unlike `dlopen`, it does not search the disk for one that is absent.
#[pyfunction]
pub fn has_loaded(mut prefix: &str) -> bool {
    unsafe extern "C" fn matches(library: *mut libc::dl_phdr_info, _: usize, prefix: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, whose name is a string, and the pointer that we gave it.
        let (path, prefix) = unsafe { (CStr::from_ptr((*library).dlpi_name), *prefix.cast::<&str>()) };
        let name = Path::new(OsStr::from_bytes(path.to_bytes())).file_name().unwrap_or_default();
        name.as_bytes().starts_with(prefix.as_bytes()).into()
    }
    // SAFETY: `prefix` outlasts the call, and `matches` reads it as what it is.
    unsafe { libc::dl_iterate_phdr(Some(matches), (&raw mut prefix).cast()) != 0 }
}
