/* The search for the shortest task that is half as efficient as a long one, for the C twins of the example `patterns`. */
enum { LONGEST = 1 << 15, ITERATIONS_PER_RUN = 1 << 23, MOST_TASKS = 40000, MOST_COLUMNS = 16 };
typedef enum { STENCIL, BUTTERFLY } Dependencies;

/* The nanoseconds of so many steps of a graph. The program that includes this file defines it. */
static double run_graph(Dependencies dependencies, int per_core, long steps, long iterations);

static __attribute__((noinline)) void compute(long iterations) {
  double values[24];
  for (int i = 0; i < 24; i++) values[i] = 1.5;
  __asm__ volatile("" : "+m"(values));
  for (long turn = 0; turn < iterations; turn++)
#pragma GCC unroll 24
    for (int i = 0; i < 24; i++) values[i] = values[i] * 0.5 + 1.0;
  __asm__ volatile("" : "+m"(values));
}

/* As `shortest_task` in the example's `column.rs`. */
static double shortest_task(Dependencies dependencies, int per_core) {
  double peak = 0, longer = 0, longer_efficiency = 1;
  for (long iterations = LONGEST; iterations > 0; iterations /= 2) {
    long tasks = ITERATIONS_PER_RUN / iterations, steps = (tasks < MOST_TASKS ? tasks : MOST_TASKS) / per_core;
    double length = run_graph(dependencies, per_core, steps, iterations) / (steps * per_core);
    if (iterations / length > peak) peak = iterations / length;
    double efficiency = iterations / length / peak;
    if (efficiency < 0.5) return length + (longer - length) * (0.5 - efficiency) / (longer_efficiency - efficiency);
    longer = length, longer_efficiency = efficiency;
  }
  return longer;
}
