/* Regions and progress points for programs profiled with Taut. C89 and C++98 or later, GCC or Clang.
 *
 * There is nothing to link. Each function looks for Taut's agent once, and does nothing without it.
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

#else

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Weak, so that a program which is not linked with libdl still links. */
extern void *taut_dlsym_(void *, const char *) __asm__("dlsym") __attribute__((weak, visibility("default")));
extern char *taut_dlerror_(void) __asm__("dlerror") __attribute__((weak, visibility("default")));

typedef void (*taut_call_)(const char *);

static __inline__ void taut_ignore_(const char *name) { (void)name; }

static __attribute__((noinline, cold, unused)) taut_call_ taut_find_(const char *symbol, taut_call_ *cache) {
    int saved_errno = errno;
    union {
        void *address;
        taut_call_ call;
    } found;
    found.address = taut_dlsym_ ? taut_dlsym_(0, symbol) : 0;
    if (!found.address) {
        /* The program's next dlerror() must not see this failure. */
        if (taut_dlerror_) taut_dlerror_();
        found.call = taut_ignore_;
    }
    __atomic_store_n(cache, found.call, __ATOMIC_RELAXED);
    errno = saved_errno;
    return found.call;
}

static __inline__ void taut_forward_(const char *symbol, taut_call_ *cache, const char *name) {
    taut_call_ call = __atomic_load_n(cache, __ATOMIC_RELAXED);
    (call ? call : taut_find_(symbol, cache))(name);
}

/* Opens a region on this thread. Regions nest. */
static __inline__ void taut_begin(const char *name) {
    static taut_call_ cache;
    taut_forward_("taut_begin", &cache, name);
}

/* Closes this thread's innermost region. */
static __inline__ void taut_end(void) {
    static taut_call_ cache;
    taut_forward_("taut_end", &cache, 0);
}

/* Says that one unit of useful work, such as a step or a request, is done. */
static __inline__ void taut_progress(const char *name) {
    static taut_call_ cache;
    taut_forward_("taut_progress", &cache, name);
}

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
