/* MPI whose true answers are known, on four ranks: `exchange SCENE`. exchange.F90 and exchange.py have the first too. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, size, next, previous, out[1 << 20], in[1 << 20];

static void ring(void) {
    MPI_Request requests[2];
    int sum = 0;
    for (int round = 0; round < 10; round++) {
        out[0] = rank;
        MPI_Irecv(in, 100, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &requests[0]);
        MPI_Isend(out, 25, MPI_INT, next, 7, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Sendrecv(in, 2, MPI_INT, previous, 8, out, 2, MPI_INT, next, 8, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(out, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    }
    if (rank == 0) printf("%d\n", sum);
}

/* Rank 2 is 0.3 s late for a barrier, rank 0 for a send to rank 1, and rank 3 for a large receive from rank 2. */
static void late(void) {
    MPI_Barrier(WORLD);
    if (rank == 2) usleep(300000);
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0 || rank == 3) usleep(300000);
    if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Ssend(out, 1 << 20, MPI_INT, 3, 0, WORLD);
    if (rank == 3) MPI_Recv(in, 1 << 20, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Each rank sends the next 1,016 messages of 4,064 bytes in all. */
static void requests(void) {
    MPI_Request many[2000];
    MPI_Status status;
    MPI_Message message;
    int flag = 0, index, count, indices[2];
    MPI_Recv_init(in, 1, MPI_INT, previous, 1, WORLD, &many[0]);
    MPI_Send_init(out, 1, MPI_INT, next, 1, WORLD, &many[1]);
    for (int round = 0; round < 10; round++) {
        MPI_Startall(2, many);
        if (round % 3 == 0) for (flag = 0; !flag;) MPI_Testall(2, many, &flag, MPI_STATUSES_IGNORE);
        if (round % 3 == 1) for (int n = 0; n < 2; n++) MPI_Waitany(2, many, &index, &status);
        if (round % 3 == 2) for (int n = 0; n < 2; n += count) MPI_Waitsome(2, many, &count, indices, MPI_STATUSES_IGNORE);
    }
    MPI_Wait(&many[0], &status);
    MPI_Request_free(&many[0]);
    MPI_Request_free(&many[1]);

    MPI_Irecv(in, 1, MPI_INT, previous, 2, WORLD, &many[0]);
    MPI_Cancel(&many[0]);
    MPI_Wait(&many[0], MPI_STATUS_IGNORE);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 2, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    for (int n = 0; n < 6; n++) MPI_Isend(out, 1, MPI_INT, next, 2, WORLD, &many[n]);
    MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    assert(status.MPI_SOURCE == previous && status.MPI_TAG == 2);
    MPI_Mprobe(previous, 2, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    for (int n = 6; n < 10; n++) MPI_Irecv(in + n, 1, MPI_INT, previous, 2, WORLD, &many[n]);
    MPI_Request_free(&many[0]);
    for (int n = 9; n > 0; n--) MPI_Wait(&many[n], MPI_STATUS_IGNORE);

    for (int n = 0; n < 1000; n++) MPI_Irecv(in + n, 1, MPI_INT, previous, 3 + n % 5, WORLD, &many[n]);
    for (int n = 0; n < 1000; n++) MPI_Isend(out, 1, MPI_INT, next, 3 + n % 5, WORLD, &many[1000 + n]);
    MPI_Waitall(2000, many, MPI_STATUSES_IGNORE);
}

/* In each half, ranks go backwards. So 2 sends to 0, 3 to 1, and then across the halves 2 to 3 and 0 to 1. */
static void groups(void) {
    MPI_Comm half, copy, bridge;
    MPI_Request request;
    int counts[] = {1, 2, 3, 4}, places[] = {0, 1, 3, 6};
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Comm_idup(half, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank >= 2) MPI_Send(out, 10, MPI_INT, 1, 0, copy);
    else MPI_Recv(in, 10, MPI_INT, 0, 0, copy, MPI_STATUS_IGNORE);
    MPI_Intercomm_create(half, 0, WORLD, rank % 2 ? 2 : 3, 9, &bridge);
    if (rank % 2 == 0) MPI_Send(out, 20, MPI_INT, rank < 2, 0, bridge);
    else MPI_Recv(in, 20, MPI_INT, rank < 2, 0, bridge, MPI_STATUS_IGNORE);
    MPI_Bcast(out, 5, MPI_INT, rank == 2 ? MPI_ROOT : rank == 0 ? MPI_PROC_NULL : 0, bridge);

    /* What the standard says is ignored is left invalid. */
    if (rank == 1) MPI_Gatherv(MPI_IN_PLACE, 99, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, 1, WORLD);
    else MPI_Gatherv(out, counts[rank], MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 1, WORLD);
    if (rank == 1) MPI_Scatter(out, 3, MPI_INT, MPI_IN_PLACE, 99, MPI_DATATYPE_NULL, 1, WORLD);
    else MPI_Scatter(NULL, 99, MPI_DATATYPE_NULL, in, 3, MPI_INT, 1, WORLD);
    MPI_Ialltoall(MPI_IN_PLACE, 99, MPI_DATATYPE_NULL, in, 2, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Send(out, 1, MPI_DATATYPE_NULL, next, 0, WORLD) != MPI_SUCCESS);

    MPI_Win window;
    MPI_File file;
    int *exposed;
    MPI_Win_allocate(400, 4, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 30, MPI_INT, next, 0, 30, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_File_open(WORLD, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 200, out, 50, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void first_on_fibre(void) { MPI_Barrier(WORLD); }

/* Nothing is mapped above the fibre's stack. */
static void on_fibre(void) {
    ucontext_t fibre, outside;
    char *stack = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + (1 << 19), 1 << 19, PROT_NONE);
    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 1 << 19}, fibre.uc_link = &outside;
    makecontext(&fibre, first_on_fibre, 0);
    swapcontext(&outside, &fibre);
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (char **scene = arguments + 1; *scene; scene++) {
        if (!strcmp(*scene, "ring")) ring();
        if (!strcmp(*scene, "late")) late();
        if (!strcmp(*scene, "requests")) requests();
        if (!strcmp(*scene, "groups")) groups();
        if (!strcmp(*scene, "fibre")) on_fibre();
        if (!strcmp(*scene, "hang")) MPI_Recv(in, 1, MPI_INT, next, 0, WORLD, MPI_STATUS_IGNORE);
        if (!strcmp(*scene, "abort") && rank == 1) MPI_Abort(WORLD, 42);
        if (!strcmp(*scene, "die") && rank == 2) raise(SIGKILL);
        if (!strcmp(*scene, "die")) MPI_Barrier(WORLD);
    }
    MPI_Finalize();
}
