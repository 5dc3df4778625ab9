/* rank [OPTIONS]: an MPI program that takes its own seat, and prints it. */
#include <gpubroker.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  gpubroker_seat seat;
  int rank, code = gpubroker_init(argc > 1 ? argv[1] : NULL, &seat);
  if (code != 0) {
    fprintf(stderr, "%s\n", seat.message);
    return code;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  printf("%d %d %d %s %s\n", rank, seat.device, seat.gpus, seat.nic, getenv("CUDA_VISIBLE_DEVICES"));
  return MPI_Finalize();
}
