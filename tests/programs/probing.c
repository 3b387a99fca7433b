/* Asks in every way whether it has some functions, and prints the answers: `probing NAME...`.
   With -DLIBRARY it is a library that asks as it starts, and with -DNEEDY one that cannot load without MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef NEEDY
int MPI_Init(int *, char ***);
int start(void) { return MPI_Init(NULL, NULL); }
#else
__attribute__((weak)) void MPI_Init(), PMPI_Send(), GOMP_parallel(), ncclAllReduce(), hsa_init(), numa_alloc();
static void (*volatile in_data)() = MPI_Init;

__attribute__((constructor)) static void ask(void) {
    printf("weak: %d\n", MPI_Init || PMPI_Send || GOMP_parallel || ncclAllReduce || hsa_init || numa_alloc || in_data);
    printf("early: %d\n", dlsym(RTLD_DEFAULT, "GOMP_parallel") != NULL);
}

#ifndef LIBRARY
static void look_up(char **names) {
    for (void *program = dlopen(NULL, RTLD_NOW); *names; names++) {
        dlerror();
        int by_default = dlsym(RTLD_DEFAULT, *names) != NULL, has_error = dlerror() != NULL;
        printf("%s: %d %d %d %d\n", *names, by_default, has_error, !!dlsym(program, *names), !!dlsym(RTLD_NEXT, *names));
    }
}

int main(int count, char **arguments) {
    look_up(arguments + 1);
    printf("needy: %d\n", dlopen("./needy.so", RTLD_NOW) != NULL);
    /* A library in a scope of its own is as hidden as one that is absent. */
    for (int scope = 0; scope < 2; scope++) {
        if (!dlopen("./libnccl.so", RTLD_NOW | (scope ? RTLD_GLOBAL : RTLD_LOCAL))) return 1;
        if (!scope && !dlopen("./asking.so", RTLD_NOW)) return 1;
        look_up(arguments + 1);
    }
}
#endif
#endif
