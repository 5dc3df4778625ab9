// crowd N: becomes N sleeping processes, prints a line, and ends when its input does.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  char byte;
  for (int others = atoi(argv[1]) - 1; others > 0; others--) {
    pid_t child = fork();
    if (child < 0) {
      perror("crowd: fork");
      return 1;
    }
    if (child == 0) {
      close(STDOUT_FILENO);
      _exit(read(STDIN_FILENO, &byte, 1) != 0);
    }
  }
  puts("ready");
  fflush(stdout);
  int failed = read(STDIN_FILENO, &byte, 1) != 0;
  while (wait(NULL) > 0) {
  }
  return failed;
}
