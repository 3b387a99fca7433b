/* Code that has no file, or no longer has one. */
#include "../work.h"
#include <link.h>
#include <sys/sendfile.h>
#include <ucontext.h>

/* Goes on once the test has seen the mark, and so once the samples before it are unwound. */
static void wait_for_test(void) { taut_progress("waiting"), getchar(); }

/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const char LOOP[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
static char *page, map_path[64];

static void generate(void) {
    page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, LOOP, sizeof LOOP);
    sprintf(map_path, "/tmp/perf-%d.map", getpid());
    unlink(map_path);
}

static void write_map(const char *format) {
    FILE *map = fopen(map_path, "a");
    fprintf(map, format, page);
    fclose(map);
}

APART void run_generated(double length) {
    for (double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + length; milliseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        ((void (*)(long))page)(1000000);
}

APART void hidden(void) { burn(200); }

/* As the libraries do that give a program huge pages. This code lies outside what it moves. */
static int move_code(struct dl_phdr_info *binary, size_t size, void *function) {
    for (const ElfW(Phdr) *segment = binary->dlpi_phdr; segment < binary->dlpi_phdr + binary->dlpi_phnum; segment++) {
        char *code = (char *)binary->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD || (size_t)((char *)function - code) >= segment->p_memsz) continue;
        char *copy = memcpy(malloc(segment->p_memsz), code, segment->p_memsz);
        mmap(code, segment->p_memsz, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        memcpy(code, copy, segment->p_memsz);
    }
    return 0;
}

int main(int count, char **arguments) {
    if (SCENARIO("replaced")) {
        generate(), write_map("%p b first\n"), run_generated(300), wait_for_test();
        write_map("%p b second\n"), run_generated(100);
        if (fork() == 0) run_generated(100), _exit(0);
        wait(0);
    } else if (SCENARIO("named-at-exit")) {
        generate(), run_generated(200), wait_for_test(), write_map("%p b late");
    } else if (SCENARIO("damaged")) {
        generate(), write_map("%p\nno\nmap\n"), run_generated(200);
    } else if (SCENARIO("foreign")) {
        generate(), say(map_path), printf("%p b planted\n", page), fflush(stdout), getchar(), run_generated(200);
    } else if (SCENARIO("deleted") || SCENARIO("memfd") || SCENARIO("moved")) {
        char path[64] = "./unpacked.so";
        int from = open("plugin.so", O_RDONLY), to = SCENARIO("memfd") ? memfd_create("unpacked", 0) : creat(path, 0700);
        while (sendfile(to, from, 0, 1 << 20) > 0) {}
        SCENARIO("memfd") ? sprintf(path, "/proc/self/fd/%d", to) : close(to);
        void (*function)(double) = dlsym(dlopen(path, RTLD_NOW), "unpacked");
        SCENARIO("moved") ? dl_iterate_phdr(move_code, function) : SCENARIO("memfd") ? close(to) : unlink(path);
        function(200), say("done"), getchar();
    } else if (SCENARIO("fibre")) {
        ucontext_t back, fibre;
        getcontext(&fibre);
        fibre.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, fibre.uc_link = &back;
        makecontext(&fibre, hidden, 0), swapcontext(&back, &fibre);
    }
    if (*map_path) say(map_path);
}
