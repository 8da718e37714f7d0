/* What a bare scheduler needs for a message that bounces within one thread, in each way of waiting for it and of observing it.
 * Prints `case,nanoseconds` rows. It reads an x86 processor's clock. */
#define _GNU_SOURCE
#include <stdio.h>
#include <x86intrin.h>

#include "bare_scheduler.h"

enum { TURNS = 1 << 20 };
typedef struct Bouncer {
  /* The turn that it waits for, and how many messages of that turn are missing. */
  long turn, missing;
  /* A posted receive: where its word goes, and what then runs. */
  long *posted, received;
  Handler *resume;
} Bouncer;
static Bouncer bouncers[2];
static Handler *entry;
static int per_turn;
static struct { long runs, bytes; } volatile usage;
static struct { unsigned long began, sent, ended; void *chare; } volatile events[1024];

static inline void pass(long turn) {
  if (turn == TURNS) return finish();
  for (int i = 0; i < per_turn; i++) *(long *)send_message(0, entry, &bouncers[turn % 2], 8) = turn;
}

static void plain(void *bouncer, const void *turn) { pass(*(long *)turn + 1); }

/* A state machine that is written for this program alone, and never has to keep a message. */
static void when(void *object, const void *turn) {
  Bouncer *bouncer = object;
  if (*(long *)turn != bouncer->turn) abort();
  if (--bouncer->missing) return;
  bouncer->turn += 2, bouncer->missing = per_turn;
  pass(*(long *)turn + 1);
}

static void resume_rank(void *object, const void *nothing) {
  Bouncer *bouncer = object;
  pass(bouncer->received + 1);
  bouncer->turn += 2, bouncer->posted = &bouncer->received;
}
static void receive(void *object, const void *turn) {
  Bouncer *bouncer = object;
  if (!bouncer->posted || *(long *)turn != bouncer->turn) abort();
  *bouncer->posted = *(long *)turn, bouncer->posted = NULL;
  bouncer->resume(bouncer, NULL);
}

static void counted(void *bouncer, const void *turn) {
  usage.runs++, usage.bytes += 8;
  plain(bouncer, turn);
}

static void traced(void *bouncer, const void *turn) {
  __auto_type event = &events[*(long *)turn % 1024];
  event->chare = bouncer, event->began = __rdtsc(), event->sent = __rdtsc();
  plain(bouncer, turn);
  event->ended = __rdtsc();
}

static void start(void) { pass(0); }

int main(void) {
  static const struct { const char *name; Handler *entry; int per_turn; } cases[] = {
      {"bounce-plain", plain, 1},   {"bounce-when", when, 1},    {"bounce-pair", when, 2},
      {"bounce-ranks", receive, 1}, {"self-stats", counted, 1}, {"self-trace", traced, 1}};
  threads = 1;
  for (size_t i = 0; i < 2 * (sizeof cases / sizeof *cases); i++) {
    entry = cases[i / 2].entry, per_turn = cases[i / 2].per_turn;
    for (int at = 0; at < 2; at++) bouncers[at] = (Bouncer){at, per_turn, &bouncers[at].received, 0, resume_rank};
    double time = run(start, 1) / TURNS / per_turn;
    /* The second run counts. */
    if (i % 2) printf("%s,%.1f\n", cases[i / 2].name, time);
  }
}
