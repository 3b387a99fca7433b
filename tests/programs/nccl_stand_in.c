/* Stands in for NCCL, with the signatures of nccl.h, and moves nothing. With -DUSER, one of two ranks that use it. */
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct { char internal[128]; } ncclUniqueId;
typedef struct { int rank, size; } *ncclComm_t;
enum { ncclFloat32 = 7, ncclBfloat16 = 9 };

#ifdef USER
#define BODY(...) ;
#else
#define BODY(...) { __VA_ARGS__; return 0; }
#endif

int ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank)
    BODY(if (id.internal[127] != 42) return 4; *made = malloc(8), (*made)->rank = rank, (*made)->size = size)
int ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t *made, void *settings)
    BODY(*made = malloc(8), (*made)->rank = key, (*made)->size = parent->size)
int ncclCommShrink(ncclComm_t parent, int *left_out, int count, ncclComm_t *made, void *settings, int flags)
    BODY(*made = malloc(8), (*made)->rank = 0, (*made)->size = parent->size - count)
int ncclCommGrow(ncclComm_t parent, int size, ncclUniqueId *id, int rank, ncclComm_t *made, void *settings)
    BODY(*made = malloc(8), (*made)->rank = parent ? parent->rank : rank, (*made)->size = size)
int ncclGetVersion(int *version) BODY(*version = 22800)
int ncclCommUserRank(ncclComm_t group, int *rank) BODY(*rank = group->rank)
int ncclCommCount(ncclComm_t group, int *size) BODY(*size = group->size)
int ncclAllReduce(void *from, void *to, size_t count, int type, int operation, ncclComm_t group, void *stream)
    BODY(if (stream != (void *)7) return 4)
int ncclSend(void *from, size_t count, int type, int peer, ncclComm_t group, void *stream) BODY()
int ncclRecv(void *to, size_t count, int type, int peer, ncclComm_t group, void *stream) BODY()

#ifdef USER
int main(void) {
    int rank = atoi(getenv("RANK"));
    ncclComm_t world, backwards, alone = NULL, grown;
    int failed = ncclCommInitRank(&world, 2, (ncclUniqueId){.internal[127] = 42}, rank);
    failed |= ncclCommSplit(world, 0, 1 - rank, &backwards, NULL);
    if (rank == 0) failed |= ncclCommShrink(world, (int[]){1}, 1, &alone, NULL, 0);
    failed |= ncclCommGrow(alone, 2, &(ncclUniqueId){0}, rank ? rank : -1, &grown, NULL);
    if (rank == 1) usleep(500000);
    for (int round = 0; round < 3; round++) {
        failed |= ncclAllReduce(NULL, NULL, 1000, ncclFloat32, 0, round ? world : grown, (void *)7);
        failed |= (rank == 0 ? ncclSend : ncclRecv)(NULL, 50, ncclBfloat16, rank, backwards, NULL);
    }
    return failed;
}
#endif
