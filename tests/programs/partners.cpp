// Messages whose partners are hard to tell, from rank 0 to rank 1: `partners SCENE`.
// Messages that could be confused differ in size, so a wrong link has two sizes.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <algorithm>
#include <cassert>
#include <csetjmp>
#include <cstdlib>
#include <mpi.h>
#include <random>
#include <string>
#include <taut.h>
#include <thread>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank;
static char bytes[16][1000];

static void send(int size, int tag) { MPI_Send(bytes[0], size, MPI_BYTE, 1, tag, WORLD); }

static int receive(int size, int source, int tag) {
    return MPI_Recv(bytes[15], size, MPI_BYTE, source, tag, WORLD, MPI_STATUS_IGNORE);
}

// 800 messages. Some receives are wildcards, some block, and the rest end in any order.
static void wildcards() {
    std::mt19937 random(1);
    for (int round = 0; round < 100; round++) {
        MPI_Request requests[8];
        for (int n = 0; n < 8; n++) {
            int tag = random() % 2 * 1000, source = random() % 2 ? 0 : MPI_ANY_SOURCE;
            int wanted = random() % 3 ? tag : MPI_ANY_TAG, blocks = random() % 4 == 0;
            requests[n] = MPI_REQUEST_NULL;
            if (rank == 0) send(round * 8 + n, tag);
            else if (blocks) receive(1000, source, wanted);
            else MPI_Irecv(bytes[n], 1000, MPI_BYTE, source, wanted, WORLD, &requests[n]);
        }
        std::shuffle(requests, requests + 8, random);
        for (int n = 0; n < 5; n++) MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
        MPI_Waitall(3, requests + 5, MPI_STATUSES_IGNORE);
    }
}

// 71,000 messages with 70,000 tags. A message's size is its tag modulo 100, or 100 more at the tag's second use.
static void tags() {
    for (int n = 0; n < 71000; n++) {
        if (rank == 0) send(n % 100 + n / 70000 * 100, n % 70000);
        else receive(1000, 0, n % 70000);
    }
}

static std::jmp_buf before_call;
static void jump(MPI_Comm *, int *, ...) { std::longjmp(before_call, 1); }
static void raise(MPI_Comm *, int *error, ...) { throw *error; }

static void handle_errors_by(MPI_Comm_errhandler_function *function) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(function, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
}

// Four messages, of which two do not fit. Then two calls that never return, each followed by a region.
static void failures() {
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 0) {
        for (int size : {10, 20, 30, 40}) send(size, 5);
        return;
    }
    assert(receive(1, 0, 5) != MPI_SUCCESS && receive(-1, 0, 5) != MPI_SUCCESS && receive(20, 0, 5) == MPI_SUCCESS);
    MPI_Irecv(bytes[0], 1, MPI_BYTE, 0, 5, WORLD, &request);
    assert(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS && receive(40, 0, 5) == MPI_SUCCESS);
    handle_errors_by(jump);
    if (!setjmp(before_call)) MPI_Ssend(bytes[0], -1, MPI_BYTE, 0, 0, WORLD);
    taut_begin("after"), taut_end();
    handle_errors_by(raise);
    try {
        MPI_Ssend(bytes[0], -1, MPI_BYTE, 0, 0, WORLD);
    } catch (int) {
        taut_begin("after"), taut_end();
    }
}

// Two threads of rank 1 wait in MPI together.
static void threads() {
    if (rank == 0) {
        MPI_Recv(bytes[0], 0, MPI_BYTE, 1, 3, WORLD, MPI_STATUS_IGNORE);
        usleep(100000);
        return send(1, 1), send(2, 2);
    }
    std::thread other([] { MPI_Sendrecv(bytes[0], 0, MPI_BYTE, 0, 3, bytes[1], 2, MPI_BYTE, 0, 2, WORLD, MPI_STATUS_IGNORE); });
    receive(1, 0, 1);
    other.join();
}

#if MPI_VERSION >= 4
// One message between two groups of one rank, whose communicator may have the handle of one that was freed.
static void bridge() {
    MPI_Comm freed, bridge;
    MPI_Group world, own, other;
    MPI_Comm_dup(WORLD, &freed);
    MPI_Comm_free(&freed);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &rank, &own);
    MPI_Group_excl(world, 1, &rank, &other);
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "bridge", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &bridge);
    if (rank == 0) MPI_Send(bytes[0], 7, MPI_BYTE, 0, 0, bridge);
    else MPI_Recv(bytes[0], 7, MPI_BYTE, 0, 0, bridge, MPI_STATUS_IGNORE);
}
#else
static void bridge() { abort(); }
#endif

int main(int count, char **arguments) {
    std::string scene = arguments[1];
    int provided;
    MPI_Init_thread(&count, &arguments, scene == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    if (scene == "wildcards") wildcards();
    if (scene == "tags") tags();
    if (scene == "failures") failures();
    if (scene == "threads") threads();
    if (scene == "bridge") bridge();
    MPI_Finalize();
}
