/* The user and causal interfaces of ROCm Systems Profiler, as Taut provides them. Link with -lrocprof-sys-user.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef ROCPROFSYS_USER_H_
#define ROCPROFSYS_USER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ROCPROFSYS_USER_SUCCESS,
    ROCPROFSYS_USER_ERROR_NO_BINDING,
    ROCPROFSYS_USER_ERROR_BAD_VALUE,
    ROCPROFSYS_USER_ERROR_INVALID_CATEGORY,
    ROCPROFSYS_USER_ERROR_INTERNAL,
    ROCPROFSYS_USER_ERROR_LAST
} rocprofsys_user_error_t;

typedef enum {
    ROCPROFSYS_USER_UNION_CONFIG,
    ROCPROFSYS_USER_REPLACE_CONFIG,
    ROCPROFSYS_USER_INTERSECT_CONFIG,
    ROCPROFSYS_USER_CONFIGURE_MODE_LAST
} rocprofsys_user_configure_mode_t;

typedef enum {
    ROCPROFSYS_VALUE_NONE,
    ROCPROFSYS_VALUE_CSTR, ROCPROFSYS_STRING = ROCPROFSYS_VALUE_CSTR,
    ROCPROFSYS_VALUE_SIZE_T, ROCPROFSYS_SIZE_T = ROCPROFSYS_VALUE_SIZE_T,
    ROCPROFSYS_VALUE_INT64, ROCPROFSYS_INT64 = ROCPROFSYS_VALUE_INT64, ROCPROFSYS_I64 = ROCPROFSYS_VALUE_INT64,
    ROCPROFSYS_VALUE_UINT64, ROCPROFSYS_UINT64 = ROCPROFSYS_VALUE_UINT64, ROCPROFSYS_U64 = ROCPROFSYS_VALUE_UINT64,
    ROCPROFSYS_VALUE_FLOAT64, ROCPROFSYS_FLOAT64 = ROCPROFSYS_VALUE_FLOAT64, ROCPROFSYS_FP64 = ROCPROFSYS_VALUE_FLOAT64,
    ROCPROFSYS_VALUE_VOID_P, ROCPROFSYS_VOID_P = ROCPROFSYS_VALUE_VOID_P, ROCPROFSYS_PTR = ROCPROFSYS_VALUE_VOID_P,
    ROCPROFSYS_VALUE_INT32, ROCPROFSYS_INT32 = ROCPROFSYS_VALUE_INT32, ROCPROFSYS_I32 = ROCPROFSYS_VALUE_INT32,
    ROCPROFSYS_VALUE_UINT32, ROCPROFSYS_UINT32 = ROCPROFSYS_VALUE_UINT32, ROCPROFSYS_U32 = ROCPROFSYS_VALUE_UINT32,
    ROCPROFSYS_VALUE_FLOAT32, ROCPROFSYS_FLOAT32 = ROCPROFSYS_VALUE_FLOAT32, ROCPROFSYS_FP32 = ROCPROFSYS_VALUE_FLOAT32,
    ROCPROFSYS_VALUE_INT16, ROCPROFSYS_INT16 = ROCPROFSYS_VALUE_INT16, ROCPROFSYS_I16 = ROCPROFSYS_VALUE_INT16,
    ROCPROFSYS_VALUE_UINT16, ROCPROFSYS_UINT16 = ROCPROFSYS_VALUE_UINT16, ROCPROFSYS_U16 = ROCPROFSYS_VALUE_UINT16,
    ROCPROFSYS_VALUE_LAST
} rocprofsys_annotation_type_t;

typedef struct rocprofsys_annotation {
    const char *name;
    uintptr_t type;
    void *value;
} rocprofsys_annotation_t;

typedef int (*rocprofsys_trace_func_t)(void);
typedef int (*rocprofsys_region_func_t)(const char *);
typedef int (*rocprofsys_annotated_region_func_t)(const char *, rocprofsys_annotation_t *, size_t);

typedef struct rocprofsys_user_callbacks {
    rocprofsys_trace_func_t start_trace, stop_trace, start_thread_trace, stop_thread_trace;
    rocprofsys_region_func_t push_region, pop_region, progress;
    rocprofsys_annotated_region_func_t push_annotated_region, pop_annotated_region, annotated_progress;
} rocprofsys_user_callbacks_t;

#define ROCPROFSYS_USER_CALLBACKS_INIT {0, 0, 0, 0, 0, 0, 0, 0, 0, 0}

int rocprofsys_user_start_trace(void);
int rocprofsys_user_stop_trace(void);
int rocprofsys_user_start_thread_trace(void);
int rocprofsys_user_stop_thread_trace(void);
int rocprofsys_user_push_region(const char *name);
int rocprofsys_user_pop_region(const char *name);
int rocprofsys_user_progress(const char *name);
int rocprofsys_user_push_annotated_region(const char *name, rocprofsys_annotation_t *annotations, size_t count);
int rocprofsys_user_pop_annotated_region(const char *name, rocprofsys_annotation_t *annotations, size_t count);
int rocprofsys_user_annotated_progress(const char *name, rocprofsys_annotation_t *annotations, size_t count);
int rocprofsys_user_configure(rocprofsys_user_configure_mode_t mode, rocprofsys_user_callbacks_t given,
                              rocprofsys_user_callbacks_t *before);
int rocprofsys_user_get_callbacks(rocprofsys_user_callbacks_t *present);
const char *rocprofsys_user_error_string(int error);

int rocprofsys_causal_begin(const char *name);
int rocprofsys_causal_end(const char *name);
int rocprofsys_causal_progress(const char *name);
int rocprofsys_causal_annotated_progress(const char *name, rocprofsys_annotation_t *annotations, size_t count);

#ifdef __cplusplus
}
#endif

#if !defined(ROCPROFSYS_CAUSAL_ENABLED) || ROCPROFSYS_CAUSAL_ENABLED
#define ROCPROFSYS_TEXT_OF_(token) #token
#define ROCPROFSYS_LINE_OF_(line) ROCPROFSYS_TEXT_OF_(line)
#define ROCPROFSYS_CAUSAL_PROGRESS rocprofsys_user_progress(__FILE__ ":" ROCPROFSYS_LINE_OF_(__LINE__));
#define ROCPROFSYS_CAUSAL_PROGRESS_NAMED(name) rocprofsys_user_progress(name);
#define ROCPROFSYS_CAUSAL_BEGIN(name) rocprofsys_user_push_region(name);
#define ROCPROFSYS_CAUSAL_END(name) rocprofsys_user_pop_region(name);
#else
#define ROCPROFSYS_CAUSAL_PROGRESS
#define ROCPROFSYS_CAUSAL_PROGRESS_NAMED(name)
#define ROCPROFSYS_CAUSAL_BEGIN(name)
#define ROCPROFSYS_CAUSAL_END(name)
#endif

#endif
