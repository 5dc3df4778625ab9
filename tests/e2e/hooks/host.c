/* host OPTIONS...: calls the library once for each argument, and checks what that leaves behind.
 * Then it ends, and leaves `hold child` running without the mark in its environment. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <glob.h>
#include <gpubroker.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct state {
  size_t threads, descriptors;
  void (*handlers[NSIG])(int);
  int blocked[NSIG];
};

static size_t count(const char *pattern) {
  glob_t found;
  glob(pattern, 0, NULL, &found);
  return found.gl_pathc;
}

static void observe(struct state *state) {
  sigset_t mask;
  memset(state, 0, sizeof *state);
  state->threads = count("/proc/self/task/*");
  state->descriptors = count("/proc/self/fd/*");
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    state->handlers[number] = action.sa_handler;
    state->blocked[number] = sigismember(&mask, number);
  }
}

static void *idle(void *unused) {
  for (;;) pause();
  return unused;
}

int main(int argc, char **argv) {
  pthread_t early;
  struct state before, after;
  cpu_set_t ours, its;
  int code = 0;
  if (getenv("IGNORE_CHILDREN")) signal(SIGCHLD, SIG_IGN);
  pthread_create(&early, NULL, idle, NULL);
  observe(&before);
  for (int call = 1; call < argc; call++) {
    gpubroker_seat seat;
    code = gpubroker_init(argv[call], &seat);
    printf("%d %d %d %s\n", code, seat.device, seat.gpus, seat.message);
  }
  observe(&after);
  assert(memcmp(&before, &after, sizeof before) == 0);
  assert(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
  pthread_getaffinity_np(pthread_self(), sizeof ours, &ours);
  pthread_getaffinity_np(early, sizeof its, &its);
  assert(CPU_EQUAL(&ours, &its));
  fflush(stdout);
  if (code == 0) {
    assert(gpubroker_init(NULL, NULL) == 0);
    if (fork() == 0) execlp("env", "env", "-u", "GPUBROKER_LEASE_MARK", "hold", "child", NULL);
  }
  return code;
}
