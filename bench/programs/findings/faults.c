/* Programs of threads with one fault each. Run `faults NAME [mended]`. It prints the seconds that the work took.
 * A comment `fault: NAME` marks each line that is a right place for that finding. */
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_mended, threads = 2;
static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t meeting;

/* A macro, so that the work lies on the caller's line. */
#define WORK(thousands) for (long left = 1000L * (thousands), x = 1; left > 0; left--) __asm__ volatile("imul %0, %0" : "+r"(x))
#define APART __attribute__((noinline)) static

static void on_threads(void *(*body)(void *)) {
    pthread_t all[16];
    pthread_barrier_init(&meeting, NULL, threads);
    for (long index = 0; index < threads; index++) pthread_create(all + index, NULL, body, (void *)index);
    for (int index = 0; index < threads; index++) pthread_join(all[index], NULL);
}

APART void *update_table(void *unused) {
    for (int item = 0; item < 600; item++) {
        WORK(200);
        if (is_mended) WORK(1000);
        pthread_mutex_lock(&first);  // fault: lock
        if (!is_mended) WORK(1000);  // fault: lock
        pthread_mutex_unlock(&first);
    }
    return unused;
}

APART void *sum_share(void *index) {
    WORK(is_mended ? 800000 : index ? 1300000 : 300000);  // fault: shares
    return NULL;
}

APART void triangle(void) {
    omp_set_schedule(omp_sched_static, is_mended);
    for (int step = 0; step < 60; step++) {
#pragma omp parallel for schedule(runtime) num_threads(2)
        for (int row = 0; row < 256; row++) WORK(row);  // fault: triangle
    }
}

APART void assemble(int thousands) {
    WORK(thousands);  // fault: assembly
}

APART void assembly(void) {
    for (int step = 0; step < 80; step++) {
        if (!is_mended) assemble(12000);
#pragma omp parallel num_threads(2)
        {
            if (is_mended) assemble(6000);
            WORK(6000);
        }
    }
}

APART void journal(void) {
    int file = open("journal", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (int record = 0; record < 2000; record++) {
        WORK(200);
        if (write(file, &record, sizeof record) < 0) exit(1);
        if (!is_mended) fsync(file);  // fault: journal
    }
}

APART void look_up(void) {
    WORK(7000);  // fault: search
}

APART void search(void) {
    for (int query = 0; query < 150; query++) {
        if (!is_mended) look_up();
        WORK(3000);
    }
}

APART void relax(void) {
    for (int step = 0; step < 300; step++) {
#pragma omp parallel
        WORK(4000 / omp_get_num_threads());
    }
}

APART void *transfer(void *index) {
    int is_reversed = index && !is_mended;
    pthread_mutex_lock(is_reversed ? &second : &first);
    if (!is_mended) pthread_barrier_wait(&meeting);
    pthread_mutex_lock(is_reversed ? &first : &second);  // fault: cycle
    pthread_mutex_unlock(&first);
    pthread_mutex_unlock(&second);
    return NULL;
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    double start = omp_get_wtime();
    is_mended = count > 2;
    if (!strcmp(name, "lock")) on_threads(update_table);
    if (!strcmp(name, "shares")) on_threads(sum_share);
    if (!strcmp(name, "cycle")) on_threads(transfer);
    if (!strcmp(name, "triangle")) triangle();
    if (!strcmp(name, "assembly")) assembly();
    if (!strcmp(name, "journal")) journal();
    if (!strcmp(name, "search")) search();
    if (!strcmp(name, "relax")) relax();
    printf("%f\n", omp_get_wtime() - start);
}
