/* Makes each mistake that a C program can, on part of a communicator. It prints only what is not as it should be. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "charmeuse.h"

const charmeuse_library *divisors_library(void);

static int failures;

#define EXPECT(call, status, cause) expect(__LINE__, call, status, cause)

static void expect(int line, int status, int wanted, const char *cause) {
  if (status != wanted || !strstr(charmeuse_error(), cause)) {
    printf("line %d: status %d: %s\n", line, status, charmeuse_error());
    failures++;
  }
}

static charmeuse_runtime start(MPI_Comm communicator) {
  charmeuse_runtime runtime;
  EXPECT(charmeuse_start_mpi(divisors_library(), communicator, "++ppn 1", &runtime), CHARMEUSE_OK, "");
  return runtime;
}

/* A call that fails the job, in all processes and for good. */
static void fails(int line, MPI_Comm communicator, const char *function, charmeuse_array array, const char *cause) {
  charmeuse_runtime runtime = start(communicator);
  expect(line, charmeuse_call(runtime, function, &array, 1), CHARMEUSE_FAILED, cause);
  expect(line, charmeuse_stop(runtime), CHARMEUSE_FAILED, cause);
  MPI_Barrier(communicator);
}

static void in_a_pair(MPI_Comm pair, int is_second) {
  int64_t number = 12, negative = is_second ? -1 : 1;
  charmeuse_array good = charmeuse_inout(&number, 1, CHARMEUSE_INT64);
  charmeuse_runtime runtime = start(pair), other;

  EXPECT(charmeuse_start_mpi(divisors_library(), pair, NULL, &other), CHARMEUSE_FAILED, "a runtime together already");
  EXPECT(charmeuse_call(other, "count", &good, 1), CHARMEUSE_NO_RUNTIME, "never started");
  EXPECT(charmeuse_call(runtime, NULL, &good, 1), CHARMEUSE_MISUSE, "`function` is null");
  EXPECT(charmeuse_call(runtime, "count", &good, 1), CHARMEUSE_OK, "");
  EXPECT(number, 6, "");
  EXPECT(charmeuse_stop(runtime), CHARMEUSE_OK, "");
  EXPECT(charmeuse_call(runtime, "count", &good, 1), CHARMEUSE_NO_RUNTIME, "has been stopped");
  EXPECT(charmeuse_stop(runtime), CHARMEUSE_NO_RUNTIME, "has been stopped");

  fails(__LINE__, pair, "count", charmeuse_inout(&negative, 1, CHARMEUSE_INT64), "panicked");
  fails(__LINE__, pair, "cuont", good, "no function `cuont`; it has count");
  fails(__LINE__, pair, is_second ? "other" : "count", good, "disagree on a call: process 1 is in `other`");
  fails(__LINE__, pair, "count", charmeuse_inout(&number, 1, is_second ? CHARMEUSE_DOUBLE : CHARMEUSE_INT64), "is of f64");
  fails(__LINE__, pair, "count", is_second ? charmeuse_inout(NULL, 1, CHARMEUSE_INT64) : good, "array 0 is null");

  runtime = start(pair);
  if (!is_second) EXPECT(charmeuse_call(runtime, "count", &good, 1), CHARMEUSE_FAILED, "disagree on a call");
  EXPECT(charmeuse_stop(runtime), CHARMEUSE_FAILED, "process 1 is in `shut_down`");

  EXPECT(charmeuse_start_mpi(divisors_library(), pair, is_second ? "+q" : "", &other), CHARMEUSE_FAILED, "flag `+q`");
  EXPECT(charmeuse_start_mpi(divisors_library(), pair, "ppn 4", &other), CHARMEUSE_FAILED, "`ppn` is not a flag");
}

int main(int argc, char **argv) {
  int rank;
  MPI_Comm pair;
  charmeuse_runtime runtime;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank > 0 ? 1 : MPI_UNDEFINED, rank, &pair);

  /* A runtime of all three stays up, and is untouched by the failures of two of them in others. */
  charmeuse_runtime all = start(MPI_COMM_WORLD);
  if (rank > 0) in_a_pair(pair, rank == 2);
  else EXPECT(charmeuse_start_mpi(divisors_library(), pair, NULL, &runtime), CHARMEUSE_FAILED, "rank 0 of 0");
  EXPECT(charmeuse_stop(all), CHARMEUSE_OK, "");
  MPI_Finalize();
  return failures != 0;
}
