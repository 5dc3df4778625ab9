/* Rank 1 exits with 0 while the others wait for it. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Otherwise a rank that is still starting may fail first. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        fputs("deserting\n", stderr);
        return 0;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
