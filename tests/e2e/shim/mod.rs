//! What the shim and `run` promise, with or without a launcher.

mod bad_input;
mod finding_the_broker;
mod pass_through;
