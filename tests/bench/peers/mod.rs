//! The servers that are compared. Each ends when it is dropped.

mod broker;
mod connection;
mod hyperqueue;
mod slurm;
mod spooler;

pub use broker::Broker;
pub use connection::{Connection, next_grant, runtime};
pub use hyperqueue::HyperQueue;
pub use slurm::Slurm;
pub use spooler::Spooler;

/// The simulated node's GPUs, and every peer's slots.
pub const GPUS: usize = 8;

pub const SHIM: &str = "`gpubroker-shim`";
pub const RUN: &str = "`gpubroker run`";
pub const NO_TOOL: &str = "No tool";
pub const FLOCK: &str = "`flock`";
pub const WRAPPER: &str = "Wrapper";
pub const SPOOLER: &str = "task-spooler";
pub const HYPERQUEUE: &str = "HyperQueue, connected client";
pub const SLURM: &str = "Slurm step";
