//! Seats without a wrapper on the command line.
