//! Leases for workflow engines and shells.
