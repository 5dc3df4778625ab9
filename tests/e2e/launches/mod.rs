//! Launches under each launcher.

mod mpirun;
mod slurm;
