//! Reading sysfs and `/proc`, where any file may be missing or refuse to be read.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// A folder's names and paths, sorted by name.
pub fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect();
    entries.sort();
    entries
}

/// The entries that are named `prefix` and a number, sorted by number.
pub fn numbered(folder: impl AsRef<Path>, prefix: &str) -> Vec<(u32, PathBuf)> {
    let number = |(name, path): (String, _)| Some((name.strip_prefix(prefix)?.parse().ok()?, path));
    let mut entries: Vec<_> = entries(folder).into_iter().filter_map(number).collect();
    entries.sort();
    entries
}
