/* Uses the stand-in for ROCm, and itself stands in for the kernel's driver, whose files it hides behind `open`. */
#include "work.h"

#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "rocm_runtime.h"

int hsa_init(void);
void stand_in_streams(void), stand_in_segments(void);
void stand_in_kernel(int, uint64_t), stand_in_the_rest(void), stand_in_hold_back(void), stand_in_wait_for_samples(uint64_t);
void hipMallocManaged(void **, size_t), hipFree(void *), hipSetDevice(int), hipMalloc(void **, size_t);

static const struct sockaddr_un STREAMS = {AF_UNIX, "streams"};
static int has_driver;

int open(const char *path, int flags, ...) {
    static const char *IDS[] = {"0\n", "12605\n", "54552\n"};
    unsigned node;
    if (has_driver && sscanf(path, "/sys/class/kfd/kfd/topology/nodes/%u/gpu_id", &node) == 1) {
        int file = node < 3 ? memfd_create("gpu_id", 0) : -1;
        return file < 0 || pwrite(file, IDS[node], strlen(IDS[node]), 0) > 0 ? file : -1;
    }
    if (!strcmp(path, "/sys/class/drm/renderD129/device/power_dpm_force_performance_level")) path = "level";
    return syscall(SYS_openat, AT_FDCWD, has_driver && !strcmp(path, "/dev/kfd") ? "/dev/null" : path, flags, 0600);
}

int ioctl(int file, unsigned long request, void *argument) {
    if (request == AMDKFD_IOC_GET_VERSION) return *(struct kfd_ioctl_get_version_args *)argument = (struct kfd_ioctl_get_version_args){1, 16}, 0;
    if (request != AMDKFD_IOC_SMI_EVENTS) return syscall(SYS_ioctl, file, request, argument);
    int stream = ((struct kfd_ioctl_smi_events_args *)argument)->anon_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    return connect(stream, &STREAMS, sizeof STREAMS);
}

/* In pieces, since a read may end anywhere. `~` stands for a zero byte. */
static void send_lines(int stream, const char *format, ...) {
    char text[1024];
    va_list values;
    va_start(values, format);
    int length = vsprintf(text, format, values);
    for (char *tilde = text; (tilde = memchr(tilde, '~', text + length - tilde));) *tilde = 0;
    for (int at = 0; at < length; at += 7) REQUIRE(write(stream, text + at, length - at < 7 ? length - at : 7) > 0);
}

APART static void *make_grid(void) {
    void *grid;
    hipMallocManaged(&grid, 1 << 20); /* GRID */
    return grid;
}

static void paging(int listener) {
    int first = accept(listener, 0, 0), second = accept(listener, 0, 0);
    uint64_t mask = 0, wanted = 0;
    for (int event = KFD_SMI_EVENT_MIGRATE_START; event <= KFD_SMI_EVENT_UNMAP_FROM_GPU; event++) wanted |= KFD_SMI_EVENT_MASK_FROM_INDEX(event);
    REQUIRE(read(second, &mask, 8) == 8 && (mask & wanted) == wanted);
    for (int file = 3; file < 100; file++)
        if (file != first && file != second) close(file);

    void *grid = make_grid();
    uint64_t t = stand_in_now();
    send_lines(second, "5 %lu -9 @7f0000000(100) 0->d518 d518:ffffffff 0\n6 %lu -9 @7f0000000(100) 0->d518 0\n", t, t + 100000);
    nap(1);
    /* 64 KiB of the grid goes home and back three times, while a kernel runs. */
    stand_in_kernel(1, 5000000);
    t = stand_in_now() + 10000;
    for (int trip = 0; trip < 3; trip++, t += 100000) {
        send_lines(second, "5 %lu -9 @7f0000010(10) d518->0 0:0 2\n6 %lu -9 @7f0000010(10) d518->0 2 0\n", t, t + 8000);
        send_lines(second, "7 %lu -9 @7f0000010(d518) W\n5 %lu -9 @7f0000010(10) 0->d518 0:0 1\n", t + 20000, t + 21000);
        send_lines(second, "6 %lu -9 @7f0000010(10) 0->d518 1 0\n8 %lu -9 @7f0000010(d518) M\n", t + 25000, t + 30000);
    }
    nap(10);
    hipFree(grid);
    t = stand_in_now();
    send_lines(first, "9 %lu -9 313d 1\na %lu -9 313d R\na %lu -9 313d ~\n", t, t + 1000, t + 7000);
    send_lines(first, "5 %lu -9 @7f0000000(140000) 0->313d 0:0 0\n6 %lu -9 @7f0000000(140000) 0->313d 0 0\n", t, t + 1000);
    send_lines(first, "5 %lu -9 @10(1) 0->313d 0:0 0\n6 %lu -9 @10(1) 0->313d 0 -12\n", t, t + 1000);
    send_lines(first, "b %lu -9 @10(1) 313d 2\n1 9:ours\n1 8:other\n2 4:1\n3 1 hang\n4 1\nc 9 ours\n", t);
    send_lines(first, "7 %lu -9 @20(313d) R\ne %lu -9 2\n63 news\n", t, t);
}

/* One child starts HSA for itself, and another is forked once the parent has. Each process that has HSA runs a kernel. */
static int forks(void) {
    int first, second;
    if (fork() == 0) return hsa_init(), stand_in_kernel(1, 1000), 0;
    wait(&first), hsa_init();
    if (fork() == 0) return 0;
    wait(&second), stand_in_kernel(1, 1000);
    return first || second;
}

int main(int count, char **arguments) {
    if (SCENARIO("worker")) return hsa_init(), stand_in_kernel(1, 1000), stand_in_wait_for_samples(30), 0;
    if (SCENARIO("forks")) return forks();
    if (SCENARIO("streams")) return hsa_init(), stand_in_streams(), 0;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(STREAMS.sun_path);
    has_driver = SCENARIO("paging");
    REQUIRE(bind(listener, &STREAMS, sizeof STREAMS) == 0 && listen(listener, 2) == 0 && hsa_init() == 0);
    if (has_driver) {
        paging(listener);
        if (count > 2) _exit(0);
        return 0;
    }
    taut_begin("steps");
    for (int step = 0; step < 8; step++) stand_in_kernel(1, 1000000);
    stand_in_kernel(0, 1000000);
    taut_end();
    stand_in_the_rest();
    if (SCENARIO("memory")) {
        void *block;
        hipSetDevice(1);
        hipMalloc(&block, 5000000); /* HOLDS */
        hipFree(block);
    }
    if (SCENARIO("segments")) stand_in_segments();
    if (SCENARIO("stay")) getchar();
    if (SCENARIO("sample")) stand_in_wait_for_samples(3);
    if (SCENARIO("_exit")) _exit(0);
    if (SCENARIO("kill")) stand_in_hold_back(), stand_in_kernel(1, 1000), raise(SIGKILL);
}
