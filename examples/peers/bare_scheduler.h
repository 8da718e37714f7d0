/* A minimal scheduler of messages for one or two pinned threads: a ring for each pair, and a function pointer in each message.
 *
 * A message has its receiver's address, and is read where it lies. Nothing checks types, borrows or the room in a ring, and
 * nothing can sleep, move or be saved. */
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "pinning.h"

enum { RING_BYTES = 256 << 10, LONGEST_MESSAGE = 256 };
typedef void Handler(void *object, const void *data);
typedef struct { Handler *handler; void *object; long bytes; } Header;

static struct {
  _Alignas(128) long written;
  /* The reader sees what a handler has sent once the handler has returned, so a burst costs one crossing and then streams. */
  _Alignas(128) atomic_long published;
  _Alignas(128) long read;
  _Alignas(128) char bytes[RING_BYTES + LONGEST_MESSAGE];
} rings[2][2];
static _Alignas(128) atomic_int unfinished;
static _Alignas(128) int threads = 2;
static _Thread_local int me;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline long next_position(long position, long bytes) { return position + bytes < RING_BYTES ? position + bytes : 0; }

/* Adds a message, and returns the place for its data. */
static inline void *send_message(int to, Handler *handler, void *object, long data_bytes) {
  __auto_type ring = &rings[me][to];
  Header *header = (Header *)(ring->bytes + ring->written);
  *header = (Header){handler, object, sizeof(Header) + data_bytes};
  ring->written = next_position(ring->written, header->bytes);
  return header + 1;
}

static inline void publish(long *published) {
  __auto_type ring = &rings[me][!me];
  if (*published != ring->written) atomic_store_explicit(&ring->published, *published = ring->written, memory_order_release);
}

/* Tells the scheduler that one of the objects that it waits for is done. */
static void finish(void) { unfinished--; }

static void *schedule(void *start) {
  long published = 0;
  ((void (*)(void))start)();
  publish(&published);
  while (atomic_load_explicit(&unfinished, memory_order_relaxed))
    for (int from = 0; from < threads; from++) {
      __auto_type ring = &rings[from][me];
      long end = from == me ? ring->written : atomic_load_explicit(&ring->published, memory_order_acquire);
      while (ring->read != end) {
        Header *header = (Header *)(ring->bytes + ring->read);
        ring->read = next_position(ring->read, header->bytes);
        header->handler(header->object, header + 1);
        publish(&published);
      }
    }
  return NULL;
}

static void *schedule_second(void *start) {
  me = 1;
  return schedule(start);
}

/* Calls `start` on each thread, and runs messages until so many objects have finished. Returns the time in nanoseconds. */
static double run(void (*start)(void), int objects) {
  for (int i = 0; i < 4; i++) rings[i / 2][i % 2].written = rings[i / 2][i % 2].published = rings[i / 2][i % 2].read = 0;
  unfinished = objects;
  pin_this_thread(0);
  double began = now();
  pthread_t second = threads == 2 ? start_pinned_thread(1, schedule_second, start) : pthread_self();
  schedule(start);
  if (threads == 2) pthread_join(second, NULL);
  return now() - began;
}
