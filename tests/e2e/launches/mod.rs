//! Launches under each launcher.

mod mpirun;
mod slurm;
mod stand_ins;
