/* Regions, progress points and pauses for programs profiled with Taut. C89 and C++98 or later, GCC or Clang.
 *
 * There is nothing to link. Taut's agent is looked for at load time, and without it the calls do nothing.
 * A name is its text: the buffer may be reused as soon as the call returns.
 * Define TAUT_DISABLE to compile the calls away.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TAUT_H
#define TAUT_H

#if defined(TAUT_DISABLE) || !defined(__linux__)

static __inline__ void taut_begin(const char *name) { (void)name; }
static __inline__ void taut_end(void) {}
static __inline__ void taut_progress(const char *name) { (void)name; }
static __inline__ void taut_pause(void) {}
static __inline__ void taut_resume(void) {}
static __inline__ void taut_latency_begin(const char *name) { (void)name; }
static __inline__ void taut_latency_end(const char *name) { (void)name; }

#else

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Weak, so that a program which is not linked with libdl still links. */
extern void *taut_dlsym_(void *, const char *) __asm__("dlsym") __attribute__((weak, visibility("default")));
extern char *taut_dlerror_(void) __asm__("dlerror") __attribute__((weak, visibility("default")));

typedef void (*taut_call_)(const char *);

static void taut_ignore_(const char *name) { (void)name; }

static struct {
    taut_call_ begin, end, progress, pause, resume, latency_begin, latency_end;
} taut_calls_ = {taut_ignore_, taut_ignore_, taut_ignore_, taut_ignore_, taut_ignore_, taut_ignore_, taut_ignore_};

static void taut_find_(const char *symbol, taut_call_ *call) {
    union {
        void *address;
        taut_call_ call;
    } found;
    found.address = taut_dlsym_(0, symbol);
    /* The program's next dlerror() must not see a failure. */
    if (found.address) *call = found.call;
    else if (taut_dlerror_) taut_dlerror_();
}

/* Not left to the first call: dlsym takes the loader's lock, which the caller's creator may hold. */
static __attribute__((constructor(101))) void taut_find_all_(void) {
    int saved_errno = errno;
    if (!taut_dlsym_) return;
    taut_find_("taut_begin", &taut_calls_.begin);
    taut_find_("taut_end", &taut_calls_.end);
    taut_find_("taut_progress", &taut_calls_.progress);
    taut_find_("taut_pause", &taut_calls_.pause);
    taut_find_("taut_resume", &taut_calls_.resume);
    taut_find_("taut_latency_begin", &taut_calls_.latency_begin);
    taut_find_("taut_latency_end", &taut_calls_.latency_end);
    errno = saved_errno;
}

/* Opens a region on this thread. Regions nest. */
static __inline__ void taut_begin(const char *name) { taut_calls_.begin(name); }

/* Closes this thread's innermost region. */
static __inline__ void taut_end(void) { taut_calls_.end(0); }

/* Says that one unit of useful work, such as a step or a request, is done. */
static __inline__ void taut_progress(const char *name) { taut_calls_.progress(name); }

/* Leaves all threads of this process out of the recording, and the children that it starts meanwhile. */
static __inline__ void taut_pause(void) { taut_calls_.pause(0); }

/* Ends a pause of this process, or the one that `taut record --start-paused` began. */
static __inline__ void taut_resume(void) { taut_calls_.resume(0); }

/* For `taut causal`: a request of this kind has arrived, or is done. The two may be on different threads. */
static __inline__ void taut_latency_begin(const char *name) { taut_calls_.latency_begin(name); }
static __inline__ void taut_latency_end(const char *name) { taut_calls_.latency_end(name); }

#ifdef __cplusplus
}
#endif

#endif

#ifdef __cplusplus
namespace taut {

/* A region that lasts as long as this object: `taut::Region region("solve");` */
class Region {
public:
    explicit Region(const char *name) { taut_begin(name); }
    ~Region() { taut_end(); }

private:
    Region(const Region &);
    Region &operator=(const Region &);
};

}
#endif

#endif
