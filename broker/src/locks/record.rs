//! What a lock says. It covers one byte, and the byte's offset is the message.
//!
//! From the top: 3 bits for the kind, 25 for the subject, 34 for the value, and a zero, since the kernel
//! joins locks that touch. Brokers of different releases read each other's, so this format only gains kinds.

use std::ops::Range;

use gpubroker_client::stable_hash;

use crate::{inventory::Gpu, ledger::Stamp};

const SUBJECT_BITS: u32 = 25;
const VALUE_BITS: u32 = Stamp::BITS;
const PARTITION_BITS: u32 = 5;
pub(super) const SUBJECTS: u32 = 1 << SUBJECT_BITS;
const PARTITIONS: u32 = 1 << PARTITION_BITS;
/// Set beside a broker's tag if the lease has ranks on other nodes.
pub(super) const ACROSS_NODES: u64 = 1 << (VALUE_BITS - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A GPU, and the uid of its oldest lease.
    Held,
    /// A GPU, and when that lease was granted.
    HeldSince,
    /// A GPU, and the broker's tag in that lease's marks, with [`ACROSS_NODES`].
    HeldThrough,
    /// These two: a GPU, and the arrival of a waiter.
    Wanted,
    Awaited,
    /// The second since boot at which a waiter was still there, and its arrival.
    Waiting,
    /// A ledger, and a number that is higher for each broker that takes it over.
    Broker,
    /// A GPU, and a process that keeps it leased.
    KeptBy,
}

impl Record {
    pub(super) const ALL: Range<i64> = 0..i64::MAX;

    pub(super) fn new(kind: Kind, subject: u32, value: u64) -> Self {
        let head = (kind as u64) << SUBJECT_BITS | u64::from(subject % SUBJECTS);
        Self(((head << VALUE_BITS | value.min(Stamp::LAST.0)) << 1).cast_signed())
    }

    /// Where all records of this kind and subject lie.
    pub(super) fn range(kind: Kind, subject: u32) -> Range<i64> {
        Self::new(kind, subject, 0).0..Self::new(kind, subject, u64::MAX).0 + 1
    }

    pub(super) fn is(self, kind: Kind) -> bool {
        self.0 >> (SUBJECT_BITS + VALUE_BITS + 1) == kind as i64
    }

    pub(super) fn subject(self) -> u32 {
        (self.0 >> (VALUE_BITS + 1)) as u32 % SUBJECTS
    }

    pub(super) fn value(self) -> u64 {
        self.0.cast_unsigned() >> 1 & Stamp::LAST.0
    }
}

/// Indices differ from one broker to the next, and bus ids do not. A container may number its MIG
/// instances afresh, so those go by UUID.
pub(super) fn subject_of(gpu: &Gpu) -> u32 {
    let (name, partition) = match gpu.uuid.clone().filter(|_| gpu.is_mig_instance()) {
        Some(uuid) => (uuid, None),
        None => (gpu.key.bus_id.to_string(), gpu.key.partition),
    };
    let hash = stable_hash(name.as_bytes());
    let partition = partition.map_or(0, |number| 1 + u32::from(number) % (PARTITIONS - 1));
    (((hash ^ hash >> 32) as u32) << PARTITION_BITS | partition) % SUBJECTS
}

/// A whole card overlaps each of its partitions.
pub(super) fn overlap(a: u32, b: u32) -> bool {
    a / PARTITIONS == b / PARTITIONS
        && (a == b || a.is_multiple_of(PARTITIONS) || b.is_multiple_of(PARTITIONS))
}
