/* A program that limits its own system calls or address space, and then works. It ends with status 3. */
#include "work.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) ON(call, SECCOMP_RET_ALLOW)
#define OTHERWISE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define PROGRAM(rules) (&(struct sock_fprog){sizeof rules / sizeof *rules, rules})

/* What libc needs for a thread. */
#define THREADS                                                                                             \
    ALLOW(write), ALLOW(exit), ALLOW(exit_group), ALLOW(mmap), ALLOW(munmap), ALLOW(mprotect), ALLOW(madvise), \
        ALLOW(brk), ALLOW(futex), ALLOW(clone), ALLOW(clone3), ALLOW(rseq), ALLOW(set_robust_list),          \
        ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(getrandom)

/* It reads no clock. */
APART void *heavy(void *unused) {
    taut_begin("work");
    unsigned long value = 1;
    for (long i = 0; i < 100000000; i++) { value = value * 6364136223846793005ul + 1; __asm__ volatile("" : "+r"(value)); }
    taut_end();
    return unused;
}

static void here_and_in_a_thread(void) {
    heavy(0);
    pthread_join(start(heavy, 0), 0);
}

static void allow_list(int may_return_from_handlers) {
    unsigned on_return = may_return_from_handlers ? SECCOMP_RET_ALLOW : SECCOMP_RET_KILL_PROCESS;
    struct sock_filter rules[] = {LOAD_NUMBER, THREADS, ON(rt_sigreturn, on_return), OTHERWISE(SECCOMP_RET_KILL_PROCESS)};
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(rules)) == 0);
    here_and_in_a_thread();
}

/* It holds at once for a thread that is already running. */
static void for_every_thread(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, THREADS, OTHERWISE(SECCOMP_RET_KILL_PROCESS)};
    pthread_t other = start(heavy, 0);
    burn(10);
    REQUIRE(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, PROGRAM(rules)) == 0);
    heavy(0);
    pthread_join(other, 0);
}

/* A filter that the kernel refuses changes nothing. */
static void refused(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, ALLOW(rt_sigreturn), LOAD_NUMBER};
    REQUIRE(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, PROGRAM(rules)) == -1 && errno == EINVAL);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 1L << 40) == -1 && errno == EFAULT);
    here_and_in_a_thread();
}

/* Through libseccomp, with a rule on an argument, for a program that is yet to be loaded. */
static void inherited(char *self) {
    const char *calls[] = {"read", "write", "exit", "exit_group", "mmap", "munmap", "mprotect", "madvise", "brk",
        "futex", "clone", "clone3", "rseq", "set_robust_list", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn",
        "getrandom", "execve", "access", "close", "newfstatat", "fstat", "pread64", "arch_prctl", "set_tid_address",
        "prlimit64"};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (unsigned i = 0; i < sizeof calls / sizeof *calls; i++)
        REQUIRE(seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(calls[i]), 0) == 0);
    REQUIRE(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_openat, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE, O_RDONLY)) == 0);
    REQUIRE(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_readlink, 0) == 0);
    REQUIRE(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2) == 0 && seccomp_load(filter) == 0);
    execl(self, self, "free", NULL);
}

static void strict(void) {
    taut_begin("open");
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    heavy(0);
    taut_end();
    syscall(SYS_exit, 3);
}

/* Runs a command that dies if it makes a socket. The filter bypasses libc, so the agent cannot know of it. */
static void without_sockets(char **command) {
    struct sock_filter rules[] = {LOAD_NUMBER, ON(socket, SECCOMP_RET_KILL_PROCESS), OTHERWISE(SECCOMP_RET_ALLOW)};
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(PROGRAM(rules)) : "rcx", "r11", "memory");
    REQUIRE(result == 0);
    execvp(*command, command);
}

static pthread_barrier_t together;

static void *meet(void *unused) {
    taut_begin("meet");
    pthread_barrier_wait(&together);
    taut_end();
    return unused;
}

/* Their stacks take 140 MB. */
static void thousand_threads(long megabytes) {
    pthread_t threads[1000];
    pthread_attr_t small;
    if (megabytes) REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){megabytes << 20, megabytes << 20}) == 0);
    pthread_barrier_init(&together, 0, 1000);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (int i = 0; i < 1000; i++) REQUIRE(pthread_create(threads + i, &small, meet, 0) == 0);
    for (int i = 0; i < 1000; i++) pthread_join(threads[i], 0);
}

int main(int count, char **arguments) {
    if (!SCENARIO("free")) REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (SCENARIO("allow-list")) allow_list(1);
    if (SCENARIO("no-handlers")) allow_list(0);
    if (SCENARIO("every-thread")) for_every_thread();
    if (SCENARIO("refused")) refused();
    if (SCENARIO("inherited")) inherited(arguments[0]);
    if (SCENARIO("free")) here_and_in_a_thread();
    if (SCENARIO("strict")) strict();
    if (SCENARIO("no-sockets")) without_sockets(arguments + 2);
    if (SCENARIO("threads")) thousand_threads(atol(arguments[2]));
    if (SCENARIO("new-root")) {
        REQUIRE(chroot(arguments[2]) == 0);
        here_and_in_a_thread();
    }
    return 3;
}
