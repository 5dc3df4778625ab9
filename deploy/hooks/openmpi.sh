#!/bin/sh
# Source this, and Open MPI gives every rank a seat. Version 4 reads the first, version 5 the second.
export OMPI_MCA_orte_fork_agent="gpubroker-shim --hook"
export PRTE_MCA_odls_base_exec_agent="gpubroker-shim --hook"
