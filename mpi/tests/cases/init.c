/* Opens the library at the path that it is given, and starts MPI. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int (*init)(int *, char ***) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL), "MPI_Init");
    init(&argc, &argv);
    puts("started");
    return 0;
}
