/* Wraps the system's OpenCL, and changes `clFinish` once the program has made a user event. With
 * MOCK_FAILURE=kernel it fails that event and then waits as usual. Otherwise it fails at once. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_RESOURCES = -5 };

static void *_Atomic user_event;

void *clCreateUserEvent(void *context, int *status) {
  void *(*real)(void *, int *) = dlsym(RTLD_NEXT, "clCreateUserEvent");
  return user_event = real(context, status);
}

int clFinish(void *queue) {
  int (*real)(void *) = dlsym(RTLD_NEXT, "clFinish");
  int (*set_status)(void *, int) = dlsym(RTLD_NEXT, "clSetUserEventStatus");
  if (user_event) {
    if (strcmp(getenv("MOCK_FAILURE"), "kernel") != 0) return OUT_OF_RESOURCES;
    set_status(user_event, OUT_OF_RESOURCES);
    user_event = NULL;
  }
  return real(queue);
}
