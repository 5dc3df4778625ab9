//! The broker's state as API messages.

pub mod topology;
