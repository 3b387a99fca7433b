// Allocations of known sizes. Each function holds what its name says, and a comment in capitals marks a line.
#include "work.h"

#include <atomic>
#include <malloc.h>
#include <new>
#include <sys/resource.h>
#include <sys/time.h>
#include <vector>

const size_t MB = 1000000;
static void *volatile sink;

extern "C" {
void *mallocx(size_t, int) __attribute__((weak));
void dallocx(void *, int) __attribute__((weak));
void *mi_malloc(size_t) __attribute__((weak));
void mi_free(void *) __attribute__((weak));
}

struct Node {
    Node *next;
    char rest[92];
};

static Node *link(void *memory, Node *list) {
    return static_cast<Node *>(memory)->next = list, static_cast<Node *>(memory);
}

#define FREE_ALL(list, release) \
    for (Node *next; list; list = next) next = list->next, release(list)

#define map(bytes, ...) mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS __VA_OPT__(|) __VA_ARGS__, -1, 0)

APART void temporary() { free(sink = malloc(300)); }

APART Node *small_100() {
    Node *list = 0;
    for (int count = 0; count < 1000000; count++) list = link(malloc(sizeof(Node)), list), temporary(); /* SMALL */
    return list;
}

APART Node *new_100() {
    Node *list = 0;
    for (int count = 0; count < 1000000; count++) list = link(new Node, list);
    return list;
}

/* The allocator's own functions, if it has any. */
APART Node *own_100() {
    Node *list = 0;
    for (int count = 0; count < 1000000; count++)
        list = link(mallocx ? mallocx(100, 0) : mi_malloc ? mi_malloc(100) : calloc(4, 25), list);
    return list;
}

static void free_own(void *block) { dallocx ? dallocx(block, 0) : mi_free ? mi_free(block) : free(block); }

APART void *calloc_leaks_70() { return calloc(70, MB); }

APART void *aligned_80() {
    void *block;
    REQUIRE(posix_memalign(&block, 4096, 80 * MB) == 0);
    return block;
}

APART void *realloc_90() {
    void *block = 0;
    for (size_t bytes = 10; bytes <= 90; bytes += 10) block = realloc(block, bytes * MB);
    REQUIRE((sink = realloc(block, size_t(1) << 60)) == 0);
    return block;
}

/* 30,000 pages, of which the middle third goes. */
APART char *mapped() {
    char *start = static_cast<char *>(map(30000 * 4096));
    munmap(start + 10000 * 4096, 10000 * 4096);
    return start;
}

APART void *remapped() { return mremap(map(4096), 4096, 25000 * 4096, MREMAP_MAYMOVE); }
APART void *reserved() { return map(900 * MB, MAP_NORESERVE); }
APART void spike_500() { free(sink = malloc(500 * MB)); }

static void lines() {
    Node *small = small_100(), *made = new_100(), *own = own_100();
    void *aligned = aligned_80(), *grown = realloc_90(), *moved = remapped();
    char *pages = mapped();
    sink = calloc_leaks_70(), sink = reserved();
    spike_500();
    FREE_ALL(small, free);
    FREE_ALL(made, delete);
    FREE_ALL(own, free_own);
    free(aligned), free(grown), munmap(pages, 30000 * 4096), munmap(moved, 25000 * 4096);
}

APART void *parent_200() { return malloc(200 * MB); }
APART void *worker_100() { return malloc(100 * MB); }

/* All three workers hold their block at once. Each frees its copy of the parent's. */
static void workers() {
    int ready[2], go[2];
    char byte;
    REQUIRE(pipe(ready) == 0 && pipe(go) == 0);
    void *inherited = memset(parent_200(), 1, 200 * MB);
    for (int worker = 0; worker < 3; worker++) {
        if (fork() == 0) {
            close(go[1]);
            sink = worker_100();
            REQUIRE(write(ready[1], "", 1) == 1 && read(go[0], &byte, 1) == 0);
            free(inherited);
            _exit(0);
        }
        REQUIRE(read(ready[0], &byte, 1) == 1);
    }
    say("ready");
    getchar();
    close(go[1]);
    while (wait(0) > 0) {}
}

/* Two ranks hold their blocks at once. Each opens the other's pipe. */
static void together() {
    sink = worker_100();
    for (const char *pipe : {"0", "1"}) close(open(pipe, strcmp(pipe, getenv("PMI_RANK")) ? O_RDONLY : O_WRONLY));
}

APART void *first_50() { return malloc(50000); }
APART void *second_50() { return malloc(50000); }

static void siblings() {
    for (int child = 0; child < 1000; child++) {
        if (fork() == 0) sink = first_50(), sink = second_50(), _exit(0);
        wait(0);
    }
}

APART void *freed_elsewhere() { return malloc(MB); }

/* Neither way to free finds the wrapper by itself. */
static void detours() {
    void *plugin = dlopen("./freeing.so", RTLD_LAZY | RTLD_DEEPBIND);
    for (void *found : {dlsym(dlopen("libc.so.6", RTLD_LAZY), "free"), dlsym(plugin, "release")}) {
        std::vector<void *> blocks(50);
        for (void *&block : blocks) block = freed_elsewhere();
        for (void *block : blocks) reinterpret_cast<void (*)(void *)>(found)(block);
    }
}

static pthread_key_t key;
static std::atomic<bool> is_over;

APART void *until_thread_ends(void *) { return pthread_setspecific(key, malloc(70 * MB)), nullptr; }

/* It sets its key again, so its block is freed in the last round of destructors. */
static void free_late(void *block) {
    static thread_local int rounds;
    ++rounds < 4 ? void(pthread_setspecific(key, block)) : free(block);
}

static void *churn(void *) {
    for (unsigned turn = 0; !is_over; turn++) {
        pthread_attr_t attributes;
        pthread_getattr_np(pthread_self(), &attributes), pthread_attr_destroy(&attributes);
        std::vector<char> block(turn * 7919 % 600000);
        munmap(map(MB), MB);
        try { sink = new char[size_t(1) << (61 + turn % 2)]; } catch (const std::bad_alloc &) {}
    }
    return nullptr;
}

static void *load(void *) {
    while (!is_over) dlclose(dlopen("libz.so.1", RTLD_NOW));
    return nullptr;
}

/* Forks, loads, thread exits and signals, all in the middle of sampled allocations. */
static void hazards() {
    struct sigaction action = {};
    action.sa_handler = [](int) { int before = errno; munmap(map(MB), MB), errno = before; }, action.sa_flags = SA_RESTART;
    itimerval often = {{0, 500}, {0, 500}};
    REQUIRE(sigaction(SIGALRM, &action, 0) == 0 && setitimer(ITIMER_REAL, &often, 0) == 0);
    pthread_key_create(&key, free_late);
    pthread_t threads[] = {start(churn, 0), start(churn, 0), start(load, 0)};
    for (int turn = 0; turn < 100; turn++) {
        int status;
        pthread_join(start(until_thread_ends, 0), 0);
        if (fork() == 0) free(sink = malloc(MB)), sink = map(MB), _exit(0);
        REQUIRE(wait(&status) > 0 && status == 0);
    }
    is_over = true;
    for (pthread_t thread : threads) pthread_join(thread, 0);
    errno = EDOM, free(sink = malloc(MB));
    REQUIRE(errno == EDOM);
}

APART void *remember(size_t bytes) { return memset(malloc(bytes), 1, bytes); } /* LEAK */
APART void work(size_t bytes) { std::vector<char> scratch(bytes); sink = scratch.data(), burn(8); } /* WORK */

/* Each step keeps 5 MB, or in the mended program frees it. */
static void steps(int count, bool leaks) {
    for (int step = 0; step < count; step++) {
        taut_begin("step");
        work(40 * MB);
        sink = remember(5 * MB);
        if (!leaks) free(sink);
        taut_end();
    }
}

/* Each step touches 5 MB more, of a buffer that doubles or that has its whole size from the start. */
static void fills(size_t reserved) {
    std::vector<char> log;
    log.reserve(reserved);
    for (int step = 0; step < 60; step++) {
        taut_begin("step");
        log.resize(log.size() + 5 * MB, 1); /* BUFFER */
        sink = log.data(), nap(50);
        taut_end();
    }
}

int main(int count, char **arguments) {
    if (SCENARIO("lines")) lines();
    if (SCENARIO("workers")) workers();
    if (SCENARIO("together")) together();
    if (SCENARIO("siblings")) siblings();
    if (SCENARIO("detours")) detours();
    if (SCENARIO("gives-up")) return steps(10, false), sink = map(900 * MB), nap(300), 1;
    if (SCENARIO("overruns")) sink = malloc(24), static_cast<volatile char *>(sink)[24] = 1, free(sink);
    if (SCENARIO("hazards")) hazards();
    if (SCENARIO("leaks")) steps(40, true);
    if (SCENARIO("mended")) steps(40, false);
    if (SCENARIO("doubles")) fills(20 * MB);
    if (SCENARIO("fills")) fills(300 * MB);
    if (SCENARIO("dies")) steps(1000, true);
    if (SCENARIO("waits")) steps(20, true), say("ready"), pause();
    if (SCENARIO("sanitized")) free(sink = malloc(MB)), delete[] new char[MB], pthread_join(start(load, (is_over = true, nullptr)), 0);
    if (SCENARIO("overflows")) sink = malloc(MB), static_cast<volatile char *>(sink)[MB] = 1;
    say("done");
}
