/* With the argument "late" it calls MPI_Finalize as it exits, and else never. Its fork exits before either. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int finalizes;

__attribute__((destructor)) static void finalize(void) {
    if (finalizes) MPI_Finalize();
}

int main(int argc, char **argv) {
    int status;
    MPI_Init(&argc, &argv);
    if (fork() == 0) exit(0);
    wait(&status);
    MPI_Barrier(MPI_COMM_WORLD);
    finalizes = strcmp(argv[1], "late") == 0;
    return status != 0;
}
