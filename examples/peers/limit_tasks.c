/* What a runtime that does nothing but pass messages needs for some cases of `workloads` and `patterns`:
 * `limit_tasks [THREADS]`, on 1 or 2 threads. Prints `case,nanoseconds` rows. */
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bare_scheduler.h"
#include "grain.h"

#define ENTRY static __attribute__((noinline)) void
/* Each thread has a block of the objects. */
#define OWNER(index, count) ((index) * threads / (count))

static void check(bool holds) {
  if (!holds) abort();
}

/* post-late-4096: a message has its receiver send itself another, which posts the buffer. */
enum { WORDS = 512, LATE_TURNS = 40000 };
static struct { _Alignas(4096) long source[WORDS], target[WORDS]; } sides[2];
ENTRY match_late(void *, const void *);
static void send_source(long turn) {
  sides[turn % 2].source[0] = sides[turn % 2].source[WORDS - 1] = turn;
  *(long *)send_message((turn + 1) % threads, match_late, NULL, 8) = turn;
}
ENTRY post_late(void *none, const void *data) {
  long turn = *(long *)data, *target = sides[(turn + 1) % 2].target;
  volatile size_t bytes = sizeof sides[0].target; /* so that the C library copies, as it does for the others */
  memcpy(target, sides[turn % 2].source, bytes);
  check(target[0] == turn && target[WORDS - 1] == turn);
  turn + 1 < LATE_TURNS ? send_source(turn + 1) : finish();
}
ENTRY match_late(void *none, const void *turn) { *(long *)send_message(me, post_late, NULL, 8) = *(long *)turn; }
static void start_late(void) {
  if (me == 0) send_source(0);
}
static double late(void) { return run(start_late, 1) / LATE_TURNS; }

/* rate */
enum { WINDOW = 64, WINDOWS = 30000 };
static struct { _Alignas(128) long count; } players[2];
ENTRY acknowledge(void *, const void *);
ENTRY take_one(void *count, const void *stamp) {
  check(*(long *)stamp == *(long *)count % WINDOW);
  if (++*(long *)count % WINDOW == 0) send_message(0, acknowledge, &players[0], 0);
}
static void send_window(void) {
  for (long stamp = 0; me == 0 && stamp < WINDOW; stamp++) *(long *)send_message(threads - 1, take_one, &players[1], 8) = stamp;
}
ENTRY acknowledge(void *count, const void *nothing) { ++*(long *)count < WINDOWS ? send_window() : finish(); }
static double rate(void) {
  memset(players, 0, sizeof players);
  return run(send_window, 1) / WINDOWS / WINDOW;
}

/* reduce */
enum { CELLS = 1024, SUMS = 10000 };
static long *cells[CELLS];
static struct { _Alignas(128) long total, parts, rounds; } root;
static _Thread_local long partial;
ENTRY contribute(void *cell, const void *nothing) { partial += *(long *)cell; }
ENTRY add_part(void *, const void *);
ENTRY call_cells(void *entry, const void *nothing) {
  partial = 0;
  for (int i = me * CELLS / threads; i < (me + 1) * CELLS / threads; i++) ((Handler *)entry)(cells[i], NULL);
  *(long *)send_message(0, add_part, NULL, 8) = partial;
}
static void broadcast(void) {
  for (int to = 0; me == 0 && to < threads; to++) send_message(to, call_cells, contribute, 0);
}
ENTRY add_part(void *none, const void *part) {
  root.total += *(long *)part;
  if (++root.parts % threads) return;
  check(root.total == ++root.rounds * CELLS * (CELLS - 1) / 2);
  root.rounds < SUMS ? broadcast() : finish();
}
static double reduce(void) {
  memset(&root, 0, sizeof root);
  for (int i = 0; i < CELLS; i++) *(cells[i] = malloc(8)) = i;
  double time = run(broadcast, 1);
  for (int i = 0; i < CELLS; i++) free(cells[i]);
  return time / SUMS;
}

/* spawn: it goes depth first on one thread, and its time is taken to divide evenly among the threads. */
typedef struct Fib { struct Fib *parent; long sum, missing; } Fib;
static struct { void (*entry)(Fib *, long); Fib *fib; long number; } stack[64], *top = stack;
ENTRY take_result(Fib *fib, long value) {
  if (!fib) return check(value == 46368);
  fib->sum += value;
  if (--fib->missing) return;
  *top++ = (__typeof__(*top)){take_result, fib->parent, fib->sum};
  free(fib);
}
ENTRY construct(Fib *parent, long n) {
  Fib *volatile fib = malloc(sizeof *fib);
  *fib = (Fib){parent, 0, n < 2 ? 1 : 2};
  if (n < 2) return take_result(fib, n);
  for (int less = 1; less <= 2; less++) *top++ = (__typeof__(*top)){construct, fib, n - less};
}
static double spawn(void) {
  double began = now();
  for (construct(NULL, 24); top > stack;) top--, top->entry(top->fib, top->number);
  return (now() - began) / 150049 / threads;
}

/* halo */
enum { ACROSS = 16, TILES = ACROSS * ACROSS, EDGE = 16, STEPS = 1000 };
typedef struct { _Alignas(128) double grids[2][EDGE + 2][EDGE + 2]; long step, arrived[2]; } Tile;
typedef struct { long step, side; double values[EDGE]; } Edge;
static Tile tiles[TILES];
/* A cell of the line along a side: a ghost at depth 0, the tile's own at depth 1. */
static inline double *cell_along(Tile *tile, long step, long side, int depth, int i) {
  int line = side % 2 ? EDGE + 1 - depth : depth;
  return side < 2 ? &tile->grids[step % 2][line][i + 1] : &tile->grids[step % 2][i + 1][line];
}
ENTRY take_edge(void *, const void *);
static void send_edges(Tile *tile) {
  static const int shifts[4][2] = {{ACROSS - 1, 0}, {1, 0}, {0, ACROSS - 1}, {0, 1}};
  int x = (tile - tiles) / ACROSS, y = (tile - tiles) % ACROSS;
  for (int side = 0; side < 4; side++) {
    int to = (x + shifts[side][0]) % ACROSS * ACROSS + (y + shifts[side][1]) % ACROSS;
    Edge *edge = send_message(OWNER(to, TILES), take_edge, &tiles[to], sizeof *edge);
    edge->step = tile->step, edge->side = side ^ 1;
    for (int i = 0; i < EDGE; i++) edge->values[i] = *cell_along(tile, tile->step, side, 1, i);
  }
}
static void relax(double (*restrict old)[EDGE + 2], double (*restrict new)[EDGE + 2]) {
  for (int r = 1; r <= EDGE; r++)
    for (int c = 1; c <= EDGE; c++) new[r][c] = 0.2 * (old[r][c] + old[r - 1][c] + old[r + 1][c] + old[r][c - 1] + old[r][c + 1]);
}
ENTRY take_edge(void *object, const void *data) {
  Tile *tile = object;
  const Edge *edge = data;
  for (int i = 0; i < EDGE; i++) *cell_along(tile, edge->step, edge->side, 0, i) = edge->values[i];
  tile->arrived[edge->step % 2]++;
  while (tile->arrived[tile->step % 2] == 4) {
    tile->arrived[tile->step % 2] = 0;
    relax(tile->grids[tile->step % 2], tile->grids[(tile->step + 1) % 2]);
    ++tile->step < STEPS ? send_edges(tile) : finish();
  }
}
static void start_tiles(void) {
  for (int i = 0; i < TILES; i++)
    if (OWNER(i, TILES) == me) send_edges(&tiles[i]);
}
static double halo(void) {
  memset(tiles, 0, sizeof tiles);
  for (int i = 0; i < EDGE * EDGE; i++) tiles[0].grids[0][i / EDGE + 1][i % EDGE + 1] = 1;
  double time = run(start_tiles, TILES), sum = 0;
  for (int i = 0; i < TILES * EDGE * EDGE; i++) sum += tiles[i % TILES].grids[STEPS % 2][i / TILES / EDGE + 1][i / TILES % EDGE + 1];
  check(fabs(sum - EDGE * EDGE) < 1e-6);
  return time / STEPS;
}

/* trade-array, and the cases in which the sender allocates each block. In trade-vec and trade-box the receiver owns one too. */
enum { TRADERS = 16, TRADES = 4000 };
typedef struct { _Alignas(128) long sent, arrived[2]; } Trader;
typedef struct { long round; unsigned char bytes[200]; } Block;
static Trader traders[TRADERS];
static _Alignas(128) enum { ARRAY, BUFFER, OWNED } container;
ENTRY take_block(void *, const void *);
static void send_blocks(Trader *trader) {
  for (int to = 0; to < TRADERS; to++) {
    Block *block = send_message(OWNER(to, TRADERS), take_block, &traders[to], sizeof *block);
    block->round = trader->sent;
    if (container == ARRAY) {
      memset(block->bytes, trader->sent, sizeof block->bytes);
    } else {
      void *volatile allocated = memset(malloc(sizeof block->bytes), trader->sent, sizeof block->bytes);
      memcpy(block->bytes, allocated, sizeof block->bytes);
      free(allocated);
    }
  }
  trader->sent++;
}
ENTRY take_block(void *object, const void *data) {
  Trader *trader = object;
  const Block *block = data;
  if (container == OWNED) {
    void *volatile owned = memcpy(malloc(sizeof block->bytes), block->bytes, sizeof block->bytes);
    free(owned);
  }
  check(block->bytes[sizeof block->bytes - 1] == (unsigned char)block->round);
  if (++trader->arrived[block->round % 2] < TRADERS) return;
  trader->arrived[block->round % 2] = 0;
  trader->sent < TRADES ? send_blocks(trader) : finish();
}
static void start_traders(void) {
  for (int i = 0; i < TRADERS; i++)
    if (OWNER(i, TRADERS) == me) send_blocks(&traders[i]);
}
static double trade(int chosen) {
  container = chosen;
  memset(traders, 0, sizeof traders);
  return run(start_traders, TRADERS) / TRADES;
}
static double trade_arrays(void) { return trade(ARRAY); }
static double trade_buffers(void) { return trade(BUFFER); }
static double trade_owned(void) { return trade(OWNED); }

/* stencil-16 and butterfly-16. A column counts its inputs by their step. None is `AHEAD` steps ahead of it. */
enum { AHEAD = 32 };
typedef struct { _Alignas(128) long step, missing[AHEAD]; } Column;
static Column columns[2 * MOST_COLUMNS];
static struct { _Alignas(128) Dependencies dependencies; int width, levels; long steps, iterations; } graph;
ENTRY take_input(void *, const void *);
static void work(Column *column) {
  int distance = graph.dependencies == STENCIL ? 1 : 1 << (column->step % graph.levels), mine = column - columns;
  compute(graph.iterations);
  for (int partner = mine - distance; partner <= mine + distance; partner += 2 * distance) {
    if (partner < 0 || partner >= graph.width) continue;
    long *output = send_message(partner / MOST_COLUMNS, take_input, &columns[partner], 16);
    output[0] = column->step, output[1] = mine;
    column->missing[column->step % AHEAD]++;
  }
}
ENTRY take_input(void *object, const void *input) {
  Column *column = object;
  check(*(long *)input - column->step < AHEAD);
  column->missing[*(long *)input % AHEAD]--;
  while (column->missing[column->step % AHEAD] == 0) {
    if (++column->step == graph.steps) return finish();
    work(column);
  }
}
static void start_columns(void) {
  for (int i = 0; i < MOST_COLUMNS; i++) work(&columns[me * MOST_COLUMNS + i]);
}
static double run_graph(Dependencies dependencies, int per_core, long steps, long iterations) {
  int width = per_core * threads;
  graph = (__typeof__(graph)){dependencies, width, 31 - __builtin_clz(width), steps, iterations};
  memset(columns, 0, sizeof columns);
  return run(start_columns, width);
}
static double stencil(void) { return shortest_task(STENCIL, MOST_COLUMNS); }
static double butterfly(void) { return shortest_task(BUTTERFLY, MOST_COLUMNS); }

int main(int argc, char **argv) {
  static const struct { const char *name; double (*time)(void); } cases[] = {
      {"post-late-4096", late}, {"rate", rate}, {"reduce", reduce}, {"spawn", spawn}, {"halo", halo},
      {"trade-array", trade_arrays}, {"trade-buffer", trade_buffers}, {"trade-vec", trade_owned}, {"trade-box", trade_owned},
      {"stencil-16", stencil}, {"butterfly-16", butterfly}};
  threads = argc > 1 ? atoi(argv[1]) : 2;
  if (argc > 2 || threads < 1 || threads > 2) return fputs("usage: limit_tasks [1|2]\n", stderr), 1;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    cases[i].time(); /* the second run counts */
    printf("%s,%.1f\n", cases[i].name, cases[i].time());
  }
}
