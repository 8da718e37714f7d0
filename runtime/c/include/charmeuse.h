/* Calling a Charmeuse library from C or C++. examples/embedding/mpi has a whole program.
 *
 * All processes of a group make each of these calls, in the same order. No call unwinds or exits.
 * Include <mpi.h> first to get charmeuse_start_mpi. */
#ifndef CHARMEUSE_H
#define CHARMEUSE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call returns. After any but CHARMEUSE_OK, charmeuse_error() has the cause. */
enum {
  CHARMEUSE_OK = 0,
  /* The job could not start, or has failed, in all its processes. A runtime still has to be stopped. */
  CHARMEUSE_FAILED = 1,
  /* The runtime with this handle has been stopped, or was never started. */
  CHARMEUSE_NO_RUNTIME = 2,
  /* An argument was null, or another thread is in a call on this runtime. No other process has been told. */
  CHARMEUSE_MISUSE = 3,
  /* As CHARMEUSE_FAILED, but the job could not be stopped, and may still use the arrays. Leave them be, and exit. */
  CHARMEUSE_ARRAYS_IN_USE = 4
};

/* The elements of an array. Bytes can be taken for any type, such as a struct. */
enum {
  CHARMEUSE_BYTE = 1,
  CHARMEUSE_INT32,
  CHARMEUSE_INT64,
  CHARMEUSE_UINT32,
  CHARMEUSE_UINT64,
  CHARMEUSE_FLOAT,
  CHARMEUSE_DOUBLE
};

/* What `c_library!(name = ...)` exports: declare `const charmeuse_library *name(void);`. */
typedef struct charmeuse_library charmeuse_library;

/* A running job. No runtime has the handle 0, and no handle is given twice. */
typedef int64_t charmeuse_runtime;

/* A group of processes. all_gather returns 0 once `all` has the `bytes` bytes of each, in the order of their ranks. */
typedef struct {
  int rank, size;
  int (*all_gather)(void *context, const void *mine, void *all, int bytes);
  void *context;
} charmeuse_bootstrap;

/* An argument of a call, which is lent until that returns. A single number is an array of one. */
typedef struct {
  void *data;
  size_t length; /* in elements */
  int type;
  int is_writable;
} charmeuse_array;

/* An array that the library reads. */
static inline charmeuse_array charmeuse_in(const void *data, size_t length, int type) {
  charmeuse_array array = {(void *)(uintptr_t)data, length, type, 0};
  return array;
}

/* An array that the library reads and writes. It must be initialised, and overlap no other argument. */
static inline charmeuse_array charmeuse_inout(void *data, size_t length, int type) {
  charmeuse_array array = {data, length, type, 1};
  return array;
}

/* Starts a job of the group's processes, which is not used afterwards. `flags`, as in "++ppn 4 +pin", may be null. */
int charmeuse_start(const charmeuse_library *library, const charmeuse_bootstrap *group, const char *flags,
                    charmeuse_runtime *runtime);

/* Calls one of the library's functions, and returns once that has returned in all processes. */
int charmeuse_call(charmeuse_runtime runtime, const char *function, const charmeuse_array *arrays, size_t count);

/* Ends the job. The handle is invalid afterwards, unless this returns CHARMEUSE_MISUSE. */
int charmeuse_stop(charmeuse_runtime runtime);

/* Why this thread's last call has failed, or "". The text lasts until its next call. */
const char *charmeuse_error(void);

#ifdef MPI_VERSION
static inline int charmeuse_mpi_all_gather(void *communicator, const void *mine, void *all, int bytes) {
  return MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, *(MPI_Comm *)communicator);
}

/* As charmeuse_start, with the processes of an intracommunicator. MPI is called only here, and on this thread. */
static inline int charmeuse_start_mpi(const charmeuse_library *library, MPI_Comm communicator, const char *flags,
                                      charmeuse_runtime *runtime) {
  charmeuse_bootstrap group = {0, 0, charmeuse_mpi_all_gather, &communicator};
  int is_intercommunicator = 1;
  if (communicator != MPI_COMM_NULL) MPI_Comm_test_inter(communicator, &is_intercommunicator);
  /* For a null communicator or an intercommunicator the size stays 0, which is refused. */
  if (!is_intercommunicator) {
    MPI_Comm_rank(communicator, &group.rank);
    MPI_Comm_size(communicator, &group.size);
  }
  return charmeuse_start(library, &group, flags, runtime);
}
#endif

#ifdef __cplusplus
}
#endif

#endif
