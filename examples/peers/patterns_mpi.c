/* The graphs of tasks of the example `patterns`, for MPI. Prints `case,nanoseconds` rows.
 *
 * Each rank has a block of columns. It posts a receive for each output that it needs from another rank, and copies the rest. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "grain.h"

static int rank, ranks;

static double run_graph(Dependencies dependencies, int per_rank, long steps, long iterations) {
  int width = per_rank * ranks, first = per_rank * rank, levels = width > 1 ? 31 - __builtin_clz(width) : 1;
  long outputs[MOST_COLUMNS][2], inputs[MOST_COLUMNS][2][2];
  MPI_Request requests[4 * MOST_COLUMNS];
  MPI_Barrier(MPI_COMM_WORLD);
  double began = MPI_Wtime();
  for (long step = 0; step < steps; step++) {
    int distance = dependencies == STENCIL ? 1 : 1 << (step % levels), pending = 0;
    for (int mine = 0; mine < per_rank; mine++) {
      compute(iterations);
      outputs[mine][0] = step, outputs[mine][1] = first + mine;
    }
    for (int mine = 0; mine < per_rank; mine++)
      for (int side = 0; side < 2; side++) {
        int partner = first + mine + (side ? distance : -distance);
        if (partner < 0 || partner >= width) continue;
        int owner = partner / per_rank, theirs = partner % per_rank;
        if (owner == rank) {
          memcpy(inputs[mine][side], outputs[theirs], sizeof outputs[0]);
          continue;
        }
        MPI_Irecv(inputs[mine][side], 2, MPI_LONG, owner, 2 * mine + side, MPI_COMM_WORLD, &requests[pending++]);
        MPI_Isend(outputs[mine], 2, MPI_LONG, owner, 2 * theirs + !side, MPI_COMM_WORLD, &requests[pending++]);
      }
    MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
    for (int mine = 0; mine < per_rank; mine++)
      for (int side = 0; side < 2; side++) {
        long partner = first + mine + (side ? distance : -distance), *input = inputs[mine][side];
        if (partner >= 0 && partner < width && (input[0] != step || input[1] != partner)) MPI_Abort(MPI_COMM_WORLD, 1);
      }
  }
  double mine = (MPI_Wtime() - began) * 1e9, longest;
  MPI_Allreduce(&mine, &longest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return longest;
}

int main(int argc, char **argv) {
  static const struct { const char *name; Dependencies dependencies; int per_rank; } cases[] = {
      {"stencil-1", STENCIL, 1}, {"stencil-16", STENCIL, 16}, {"butterfly-16", BUTTERFLY, 16}};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 0; i < 3; i++) {
    shortest_task(cases[i].dependencies, cases[i].per_rank); /* the second run counts */
    double nanos = shortest_task(cases[i].dependencies, cases[i].per_rank);
    if (rank == 0) printf("%s,%.1f\n", cases[i].name, nanos);
  }
  return MPI_Finalize();
}
