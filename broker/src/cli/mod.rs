//! The `gpubroker` command.

pub mod topo_view;
