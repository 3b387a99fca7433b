/* Loads Python late, and runs a script on a thread that is older than the interpreter. */
#include "../work.h"

static pthread_barrier_t loaded;
static int (*python)(int, char **);

static void *run(void *arguments) {
    pthread_barrier_wait(&loaded);
    return (void *)(long)python(2, arguments);
}

int main(int count, char **arguments) {
    pthread_barrier_init(&loaded, 0, 2);
    pthread_t thread = start(run, arguments + 1);
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    REQUIRE((python = dlsym(library, "Py_BytesMain")));
    arguments[1] = "/usr/bin/python3";
    pthread_barrier_wait(&loaded);
    pthread_join(thread, 0);
    dlclose(library);
    burn(20);
}
