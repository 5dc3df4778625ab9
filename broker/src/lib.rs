//! The gpubroker daemon and command.
//!
//! Data flows one way: [`discovery`], [`inventory`], [`placement`], [`ledger`], then the service.
//! Placement, the ledger and the environment of a grant are pure. The rest are their edges.

mod allocation;
pub mod cli;
mod clock;
mod daemon;
pub mod discovery;
pub mod driver;
mod environment;
pub mod inventory;
pub mod ledger;
pub mod placement;
mod processes;
pub mod sequencer;
mod service;
mod store;
pub mod text;
pub mod view;
