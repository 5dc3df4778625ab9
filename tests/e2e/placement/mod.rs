//! Which GPUs, cores and NICs a rank gets, and how it is told.

mod cores;
mod nics;
mod queries;
mod sharing;
mod vendors;
mod visibility;
