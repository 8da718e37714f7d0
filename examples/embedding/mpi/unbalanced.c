/* An MPI program that hands its unbalanced phase to the library in ../src/lib.rs, and checks what comes back.
 *
 *   cargo build --release -p charmeuse-embedding
 *   mpicc -I runtime/c/include examples/embedding/mpi/unbalanced.c -L target/release -ldivisors -o unbalanced
 *   LD_LIBRARY_PATH=target/release mpiexec -n 4 ./unbalanced
 */
#include <mpi.h>
#include <stdio.h>

#include "charmeuse.h"

const charmeuse_library *divisors_library(void);

enum { NUMBERS = 200, STEPS = 3 };

static void check(int status) {
  if (status != CHARMEUSE_OK) {
    fprintf(stderr, "unbalanced: %s\n", charmeuse_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char **argv) {
  int rank, size, wrong = 0, all_wrong;
  charmeuse_runtime runtime;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  check(charmeuse_start_mpi(divisors_library(), MPI_COMM_WORLD, argc > 1 ? argv[1] : NULL, &runtime));

  for (int step = 0; step < STEPS; step++) {
    /* In each step another rank has nearly all the work. 2^a 3^b has (a + 1)(b + 1) divisors. */
    int twos = rank == step % size ? 24 : 2;
    int64_t numbers[NUMBERS];
    for (int i = 0; i < NUMBERS; i++) {
      numbers[i] = (int64_t)1 << twos;
      for (int threes = 0; threes < i % 5; threes++) numbers[i] *= 3;
    }

    charmeuse_array array = charmeuse_inout(numbers, NUMBERS, CHARMEUSE_INT64);
    check(charmeuse_call(runtime, "count", &array, 1));

    for (int i = 0; i < NUMBERS; i++) wrong += numbers[i] != (twos + 1) * (i % 5 + 1);
    MPI_Allreduce(&wrong, &all_wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }

  check(charmeuse_stop(runtime));
  if (rank == 0) printf("%d of %d counts are wrong\n", all_wrong, STEPS * NUMBERS * size);
  MPI_Finalize();
  return all_wrong != 0;
}
