/* Preloaded into Taut, it makes the disk behave as a shared file system can. A macro chooses how. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef NO_LOCKS
/* Lustre without the mount option `flock`. */
int flock(int file, int operation) { return errno = ENOSYS, -1; }
#endif

#ifdef OTHER_HOST
/* Lustre with `localflock`: the lock is granted, and no other host sees it. */
int flock(int file, int operation) { return 0; }

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return syscall(SYS_openat, AT_FDCWD, strstr(path, "/random/boot_id") ? "/proc/sys/kernel/random/uuid" : path, flags, mode);
}
#endif

#ifdef SYNC_HANGS
int fdatasync(int file) {
    close(creat("syncing", 0600));
    for (;;) pause();
}
#endif

#ifdef SYNC_FAILS
int fdatasync(int file) { return errno = EDQUOT, -1; }
#endif
