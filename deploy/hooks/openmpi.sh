#!/bin/sh
# Source this, and Open MPI gives every rank a seat. Version 4 reads the first, version 5 the second.
export OMPI_MCA_orte_fork_agent="gpubroker-shim --hook"
export PRTE_MCA_odls_base_exec_agent="gpubroker-shim --hook"
# From 32 ranks on, version 4 starts them from several threads, and with an agent it can then crash.
export OMPI_MCA_odls_base_cutoff="${OMPI_MCA_odls_base_cutoff:-1000000}"
