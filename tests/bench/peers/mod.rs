//! The servers that are compared. Each ends when it is dropped.

mod broker;
mod connection;
mod full_node;
mod hyperqueue;
mod live_node;
mod python;
mod slurm;
mod spooler;

pub use broker::Broker;
pub use connection::{Connection, Updates, next_grant, patiently, runtime};
pub use full_node::{FullNode, Waiters};
pub use hyperqueue::HyperQueue;
pub use live_node::LiveNode;
pub use python::Python;
pub use slurm::Slurm;
pub use spooler::Spooler;

const NODE: &str = "p4d";
/// The node's GPUs, and every peer's slots.
pub const GPUS: usize = 8;

pub const SHIM: &str = "`gpubroker-shim`";
pub const RUN: &str = "`gpubroker run`";
pub const NO_TOOL: &str = "No tool";
pub const FLOCK: &str = "`flock`";
pub const WRAPPER: &str = "Wrapper";
pub const SPOOLER: &str = "task-spooler";
pub const HYPERQUEUE: &str = "HyperQueue, connected client";
pub const SLURM: &str = "Slurm step";
