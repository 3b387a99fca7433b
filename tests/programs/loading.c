/* Reaches the stand-in for NCCL, which it is not linked with, in several ways. Each makes its own number of calls.
   With -DPLUGIN it is a plug-in that calls it. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stddef.h>

typedef int Reduce(void *, void *, size_t, int, int, void *, void *);

static void call(Reduce *reduce, int times) {
    while (times--) assert(reduce(NULL, NULL, 1, 0, 0, NULL, (void *)7) == 0);
}

#ifdef PLUGIN
Reduce ncclAllReduce;
static Reduce *volatile in_data = ncclAllReduce;

__attribute__((constructor)) static void start(void) { call(in_data, 1); }

void run(void) {
    for (int n = 0; n < 10; n++) assert(ncclAllReduce(NULL, NULL, 1, 0, 0, NULL, (void *)7) == 0);
    call(dlsym(RTLD_DEFAULT, "ncclAllReduce") ?: ncclAllReduce, 100);
    /* The answer depends on who asks. */
    assert(dlsym(RTLD_NEXT, "run") == NULL);
}
#else
int main(void) {
    void *plugin = dlopen("./plugin.so", RTLD_LAZY);
    ((void (*)(void))dlsym(plugin, "run"))();
    assert(dlopen("./libnccl.so", RTLD_NOW | RTLD_GLOBAL));
    call(dlsym(dlopen(NULL, RTLD_NOW), "ncclAllReduce"), 1000);
}
#endif
