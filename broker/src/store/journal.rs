//! The writes since sled's last checkpoint. A flush of sled wakes all its threads twice, which cost
//! more than the rest of a grant, so each write is first one appended line.
//!
//! A line is a hash of the rest, then keys and JSON values, all separated by tabs. An empty value
//! deletes its key.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use gpubroker_client::stable_hash;

pub(super) type Batch = BTreeMap<String, Option<Vec<u8>>>;

pub(super) struct Journal {
    file: File,
    pub length: usize,
}

impl Journal {
    /// With its batches up to the first line that is torn or damaged.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Vec<Batch>)> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut bytes = Vec::new();
        let length = file.read_to_end(&mut bytes)?;
        let batches = bytes.split_inclusive(|&byte| byte == b'\n').map_while(decode).collect();
        Ok((Self { file, length }, batches))
    }

    pub(super) fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let fields =
            batch.iter().flat_map(|(key, value)| [key.as_bytes(), value.as_deref().unwrap_or_default()]);
        let body = Vec::from_iter(fields).join(&b'\t');
        let line = [checksum(&body).as_bytes(), &body, b"\n"].concat();
        self.length += line.len();
        self.file.write_all(&line)
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.length = 0;
        self.file.set_len(0)
    }
}

fn checksum(body: &[u8]) -> String {
    format!("{:016x}\t", stable_hash(body))
}

fn decode(line: &[u8]) -> Option<Batch> {
    let (hash, body) = line.strip_suffix(b"\n")?.split_at_checked(checksum(b"").len())?;
    let fields: Vec<&[u8]> = body.split(|&byte| byte == b'\t').collect();
    let row = |pair: &[&[u8]]| {
        (
            String::from_utf8_lossy(pair[0]).into_owned(),
            Some(pair[1].to_vec()).filter(|value| !value.is_empty()),
        )
    };
    (hash == checksum(body).as_bytes()).then(|| fields.chunks_exact(2).map(row).collect())
}
