/* Threads that stay on one core. A failure ends the program, since its times would mean nothing. */
#include <pthread.h>
#include <stdlib.h>

static cpu_set_t core_set(int core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  return set;
}

static void pin_this_thread(int core) {
  cpu_set_t set = core_set(core);
  if (pthread_setaffinity_np(pthread_self(), sizeof set, &set)) abort();
}

/* The thread is born on its core. Born on its parent's core, it could hold the parent up for a time slice. */
static inline pthread_t start_pinned_thread(int core, void *(*work)(void *), void *argument) {
  cpu_set_t set = core_set(core);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  if (pthread_attr_setaffinity_np(&attributes, sizeof set, &set) || pthread_create(&thread, &attributes, work, argument)) abort();
  pthread_attr_destroy(&attributes);
  return thread;
}
