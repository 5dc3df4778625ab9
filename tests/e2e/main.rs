//! The real binaries, under real launchers.

mod support;

mod admins;
mod allocations;
mod background;
mod containers;
mod controls;
mod doctor;
mod engines;
mod hooks;
mod launches;
mod manual;
mod placement;
mod pmix;
mod queue;
mod safety;
mod shim;
mod upgrade;
mod usage;
