/* Touches 3,000 new pages in one function and 1,000 in another, and prints where they start. */
#include "work.h"

#define PAGE 4096

APART static void many(volatile char *pages) {
    for (int page = 0; page < 3000; page++) pages[page * PAGE] = 1;
}

APART static void few(volatile char *pages) {
    for (int page = 0; page < 1000; page++) pages[page * PAGE] = 1;
}

int main(void) {
    char *pages = mmap(0, 4000 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 4000 * PAGE, MADV_NOHUGEPAGE);
    many(pages), few(pages + 3000 * PAGE);
    printf("%lu\n", (unsigned long)pages);
}
