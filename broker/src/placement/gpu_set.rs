//! A set of GPUs that costs nothing to copy or compare.

use std::{
    iter,
    ops::{BitAnd, BitOr},
};

use crate::inventory::{GpuIndex, MAX_GPUS};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuSet([u64; MAX_GPUS / 64]);

impl GpuSet {
    pub const ALL: Self = Self([u64::MAX; MAX_GPUS / 64]);

    pub fn set(&mut self, gpu: GpuIndex, is_member: bool) {
        let (word, bit) = (&mut self.0[usize::from(gpu.0 / 64)], gpu.0 % 64);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    pub fn contains(self, gpu: GpuIndex) -> bool {
        self.0[usize::from(gpu.0 / 64)] >> (gpu.0 % 64) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & !other.0[index]))
    }

    pub fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub fn iter(mut self) -> impl Iterator<Item = GpuIndex> {
        iter::from_fn(move || {
            let (index, word) = self.0.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
            let bit = word.trailing_zeros();
            *word &= *word - 1;
            Some(GpuIndex(index as u16 * 64 + bit as u16))
        })
    }
}

impl FromIterator<GpuIndex> for GpuSet {
    fn from_iter<I: IntoIterator<Item = GpuIndex>>(gpus: I) -> Self {
        let mut set = Self::default();
        gpus.into_iter().for_each(|gpu| set.set(gpu, true));
        set
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}
