//! Sets of CPUs, and how a node groups them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Operating-system CPU numbers. It prints and parses as a kernel CPU list.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CpuSet {
    /// No trailing zero word, so equal sets compare equal.
    words: Vec<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a CPU list such as 0-3,8")]
pub struct CpuListError(String);

/// A package or a NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuDomain {
    pub id: u32,
    pub cpus: CpuSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuLayout {
    /// Each core's hardware threads, sorted by lowest CPU. Every online CPU is in one core.
    pub cores: Vec<CpuSet>,
    /// Those that have CPUs, sorted by id.
    pub numa_nodes: Vec<CpuDomain>,
    /// Sorted by id.
    pub packages: Vec<CpuDomain>,
}

impl CpuLayout {
    pub fn all(&self) -> CpuSet {
        self.cores.iter().flat_map(CpuSet::iter).collect()
    }
}

impl CpuSet {
    /// Linux's own ceiling. Higher numbers are left out of a set.
    pub const LIMIT: u32 = 8192;

    pub fn insert(&mut self, cpu: u32) {
        if cpu >= Self::LIMIT {
            return;
        }
        let word = (cpu / 64) as usize;
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= 1 << (cpu % 64);
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.word((cpu / 64) as usize) >> (cpu % 64) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..).zip(&self.words).flat_map(|(index, &word): (u32, _)| {
            let without_lowest = |rest: &u64| Some(rest & (rest - 1)).filter(|&rest| rest != 0);
            std::iter::successors(Some(word).filter(|&word| word != 0), without_lowest)
                .map(move |rest| index * 64 + rest.trailing_zeros())
        })
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).any(|(a, b)| a & b != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        let mut words = self.words.iter().enumerate();
        words.all(|(index, word)| word & !other.word(index) == 0)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().filter(|&cpu| other.contains(cpu)).collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut set = Self::default();
        cpus.into_iter().for_each(|cpu| set.insert(cpu));
        set
    }
}

impl FromStr for CpuSet {
    type Err = CpuListError;

    fn from_str(text: &str) -> Result<Self, CpuListError> {
        let number = |part: &str| {
            let cpu = part.trim().parse().ok().filter(|&cpu| cpu < Self::LIMIT);
            cpu.ok_or_else(|| CpuListError(text.to_owned()))
        };
        let mut set = Self::default();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            (number(first)?..=number(last)?).for_each(|cpu| set.insert(cpu));
        }
        Ok(set)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::ranges(self.iter()))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuSet({self})")
    }
}

impl From<CpuSet> for String {
    fn from(set: CpuSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for CpuSet {
    type Error = CpuListError;

    fn try_from(text: String) -> Result<Self, CpuListError> {
        text.parse()
    }
}
