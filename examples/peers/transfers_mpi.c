/* The cases of the example `transfers`, for MPI. Run on two ranks of one host; prints
   `case,nanoseconds` rows. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank;

static double put(MPI_Win window, int words, long rounds) {
  static long page[512];
  double began = MPI_Wtime();
  for (long round = 0; round < rounds; round++) {
    page[0] = round;
    MPI_Put(page, words, MPI_LONG, 1, 0, words, MPI_LONG, window);
    MPI_Win_flush(1, window);
  }
  double nanos = (MPI_Wtime() - began) * 1e9 / rounds;
  MPI_Get(&page[1], 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
  MPI_Win_flush(1, window);
  if (page[1] != rounds - 1) MPI_Abort(MPI_COMM_WORLD, 1);
  return nanos;
}

static double bounce(int words, int rounds) {
  long *source = calloc(words, sizeof(long)), *target = calloc(words, sizeof(long));
  int peer = 1 - rank;
  for (int i = 0; i < words; i++) source[i] = 1;
  MPI_Barrier(MPI_COMM_WORLD);
  double began = MPI_Wtime();
  for (long round = 0; round < rounds; round++) {
    source[0] = source[words - 1] = round;
    if (rank == 0) MPI_Send(source, words, MPI_LONG, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(target, words, MPI_LONG, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (target[0] != round || target[words - 1] != round) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 1) MPI_Send(source, words, MPI_LONG, peer, 0, MPI_COMM_WORLD);
  }
  double nanos = (MPI_Wtime() - began) * 1e9 / (2.0 * rounds);
  free(source), free(target);
  return nanos;
}

int main(int argc, char **argv) {
  static const int bytes[] = {8, 4 << 10, 64 << 10, 1 << 20}, rounds[] = {20000, 20000, 5000, 500};
  long *base;
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win_allocate_shared(4096, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  MPI_Win_lock_all(0, window);
  if (rank == 0) {
    put(window, 1, 4000000), put(window, 512, 1000000); /* every case runs twice; the first run warms up */
    printf("put-8,%.1f\n", put(window, 1, 4000000));
    printf("put-4096,%.1f\n", put(window, 512, 1000000));
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  for (int i = 0; i < 4; i++) {
    bounce(bytes[i] / 8, rounds[i]);
    double nanos = bounce(bytes[i] / 8, rounds[i]);
    if (rank == 0) printf("ranks-%d,%.1f\n", bytes[i], nanos);
  }
  return MPI_Finalize();
}
