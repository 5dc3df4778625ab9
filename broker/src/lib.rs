//! The gpubroker daemon and command.
//!
//! Data flows one way: discovery, inventory, placement, ledger, service.

pub mod cli;
pub mod discovery;
pub mod driver;
pub mod inventory;
pub mod text;
pub mod view;
