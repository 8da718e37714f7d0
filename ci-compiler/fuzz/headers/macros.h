#pragma once
/// Größe
#define N 4
#define id(x) x
#define cat(a, b) a ## b
#define str(x) #x
#define call(f, ...) \
  f(0 __VA_OPT__(,) __VA_ARGS__)
