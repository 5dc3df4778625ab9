//! Lease GPUs from the node's gpubroker.
//!
//! ```no_run
//! use gpubroker_client::{Client, Request};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new()?;
//! let lease = client.acquire(Request::gpus(2).name("train")).await?;
//! let mut task = std::process::Command::new("./train");
//! lease.apply_to(&mut task).status()?;
//! lease.release().await?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] finds or starts the broker as the shim does, and rides out its restarts. It needs a
//! Tokio runtime with I/O and time enabled.

#![warn(missing_docs)]

mod allocation;
mod caller;
mod client;
mod connect;
mod direct;
mod elsewhere;
mod error;
mod lease;
mod location;
mod network;
mod options;
mod patience;
mod private_dir;
mod request;
mod reservation;
mod task;

pub use allocation::{Allocation, AllocationError, NodeEntry, files as allocation_files};
pub use caller::{describe_caller, is_inherited};
pub use client::{Client, Stub};
pub use connect::set_program_dir;
#[doc(hidden)]
pub use direct::acquire_blocking;
#[doc(hidden)]
pub use elsewhere::edits_for_another_node;
#[doc(hidden)]
pub use error::OLDER_BROKER;
pub use error::{ConnectError, Error};
pub use gpubroker_proto::v1;
pub use lease::Lease;
pub use location::{Location, Origin, stable_hash};
#[doc(hidden)]
pub use patience::{NO_ANSWER, Patience};
pub use private_dir::{HOST_PID_NAMESPACE, namespace_link, pid_namespace};
pub use request::Request;
pub use reservation::{Job, Reservation};
pub use task::{apply_grant, bind_to, cpus_of, environment_edits, mark_of, mark_process};
