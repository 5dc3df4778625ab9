// seated [OPTIONS]: takes its seat through the C library, and ends.
#include <gpubroker.h>
#include <stddef.h>

int main(int argc, char **argv) { return gpubroker_init(argc > 1 ? argv[1] : NULL, NULL); }
