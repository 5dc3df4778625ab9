// stamp SOCKET: reads the clock first of all, sends it, and lives until the other end hangs up.
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint64_t nanoseconds = (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;

  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (argc != 2) return 2;
  strncpy(address.sun_path, argv[1], sizeof address.sun_path - 1);
  int stream = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(stream, (struct sockaddr *)&address, sizeof address) != 0) return 1;
  if (write(stream, &nanoseconds, sizeof nanoseconds) != sizeof nanoseconds) return 1;
  char byte;
  return read(stream, &byte, 1) != 0;
}
