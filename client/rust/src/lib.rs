//! Lease GPUs from the node's gpubroker.
