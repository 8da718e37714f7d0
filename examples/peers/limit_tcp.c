/* What the kernel allows for the TCP cases of docs/performance.md: two pinned processes that poll one socket on the loopback
 * interface, with no runtime. Prints `case,nanoseconds` rows. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pinning.h"

/* One call sends at most a piece, which fits one segment on loopback. That is faster than sending a long message whole. */
enum { LONGEST = 1 << 20, PIECE = 65000 };

static int checked(int result) {
  if (result < 0) perror("limit_tcp"), exit(1);
  return result;
}

static void move(int link, char *bytes, long len, int is_sending) {
  for (long done = 0, more; done < len; done += more > 0 ? more : 0) {
    more = is_sending ? send(link, bytes + done, len - done < PIECE ? len - done : PIECE, MSG_DONTWAIT)
                      : recv(link, bytes + done, len - done, MSG_DONTWAIT);
    if (more == 0 || (more < 0 && errno != EAGAIN)) checked(-1);
  }
}

int main(void) {
  static const struct { const char *name; long bytes, rounds; } cases[] = {
      {"ping", 8, 20000}, {"post-early-8", 8, 20000}, {"post-early-4096", 4096, 20000},
      {"post-early-65536", 65536, 5000}, {"post-early-1048576", LONGEST, 500}};
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int listener = checked(socket(AF_INET, SOCK_STREAM, 0)), links[2] = {checked(socket(AF_INET, SOCK_STREAM, 0))}, on = 1;
  checked(bind(listener, (void *)&address, size));
  checked(listen(listener, 1));
  checked(getsockname(listener, (void *)&address, &size));
  checked(connect(links[0], (void *)&address, size));
  links[1] = checked(accept(listener, NULL, NULL));
  int me = checked(fork()) == 0, link = links[me], status = 0;
  close(links[!me]);
  checked(setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  pin_this_thread(me);

  char *source = memset(malloc(LONGEST), 1, LONGEST), *target = memset(malloc(LONGEST), 1, LONGEST);
  for (size_t i = 0; i < 2 * (sizeof cases / sizeof *cases); i++) {
    long bytes = cases[i / 2].bytes, rounds = cases[i / 2].rounds;
    struct timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long turn = 0; turn < 2 * rounds; turn++) {
      int is_sending = turn % 2 == me;
      source[0] = source[bytes - 1] = turn;
      move(link, is_sending ? source : target, bytes, is_sending);
      if (!is_sending && (target[0] != (char)turn || target[bytes - 1] != (char)turn)) abort();
    }
    clock_gettime(CLOCK_MONOTONIC, &ended);
    double time = (ended.tv_sec - began.tv_sec) * 1e9 + ended.tv_nsec - began.tv_nsec;
    /* The second run counts. */
    if (me == 0 && i % 2) printf("%s,%.1f\n", cases[i / 2].name, time / (2 * rounds));
  }
  if (me == 0) wait(&status);
  return status != 0;
}
