//! Parts of a GPU, as integers, so that they add up exactly.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Share(pub u64);

impl Share {
    pub const NONE: Self = Self(0);
    /// Divisible by everything up to 16, and by 10,000 for four decimal places.
    pub const WHOLE: Self = Self(720_720_000);
    pub const SMALLEST: Self = Self(Self::WHOLE.0 / 1000);

    /// Rounds down, so that `n` shares of `1/n` always fit. `None` unless it is at most a whole.
    pub fn from_fraction(numerator: u64, denominator: u64) -> Option<Self> {
        let units = (u128::from(numerator) * u128::from(Self::WHOLE.0)).checked_div(denominator.into())?;
        (numerator <= denominator).then_some(Self(units as u64))
    }

    /// Rounds up, so that the share covers `bytes`. `None` unless it is at most a whole.
    pub fn covering(bytes: u64, total: u64) -> Option<Self> {
        let units = || (u128::from(bytes) * u128::from(Self::WHOLE.0)).div_ceil(total.into()) as u64;
        (total > 0 && bytes <= total).then(|| Self(units()).max(Self::SMALLEST))
    }

    /// The `index`th of `parts` near-equal parts that add up to this share.
    pub fn part(self, index: usize, parts: usize) -> Self {
        let boundary = |index: usize| self.0 * index as u64 / parts as u64;
        Self(boundary(index + 1) - boundary(index))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::WHOLE.0 as f64
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::NONE, Add::add)
    }
}

/// A number of GPUs, to three decimal places.
impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ((self.as_f64() * 1000.0).round() / 1000.0).fmt(f)
    }
}
