//! Space that is kept for restarting on a full disk, since sled writes while it opens.

use std::{fs, path::Path};

use super::{StoreError, database::SEGMENT_BYTES};

const BYTES: usize = 8 * SEGMENT_BYTES;

/// Tries again without the ballast if `open` fails. Then takes back as much as there is room for.
pub(super) fn with_room<T>(dir: &Path, open: impl Fn() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let ballast = dir.join("ballast");
    let opened =
        open().or_else(|error| fs::remove_file(&ballast).map_err(|_| error).and_then(|()| open()))?;
    if !fs::metadata(&ballast).is_ok_and(|file| file.len() == BYTES as u64) {
        fs::write(&ballast, vec![0xff; BYTES]).ok();
    }
    Ok(opened)
}
