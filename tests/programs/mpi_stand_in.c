/* Stands in for an MPI with the standard ABI and a world of 4,096 ranks, and moves nothing. Like Open MPI 6, it also
   shows the symbols of its own ABI. With -DUSER, one of ranks 0 to 2. */
#include <mpi_abi.h>
#include <stdlib.h>
#include <string.h>

enum { WORLD_SIZE = 4096 };

static int own_rank(void) { return atoi(getenv("RANK")); }

#ifdef USER
/* Rank 0, `second`, and the upper half of the world. Two such groups differ in one member of 2,050. */
static MPI_Group with(int second) {
    int ranks[2 + WORLD_SIZE / 2] = {0, second};
    for (int n = 0; n < WORLD_SIZE / 2; n++) ranks[2 + n] = WORLD_SIZE / 2 + n;
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2 + WORLD_SIZE / 2, ranks, &group);
    return group;
}

int main(void) {
    MPI_Init(NULL, NULL);
    for (int round = 0; round < 4; round++) {
        int second = 1 + round % 2, is_member = own_rank() == 0 || own_rank() == second;
        MPI_Comm made;
        if (round < 2) MPI_Comm_create(MPI_COMM_WORLD, with(second), &made);
        else if (is_member) MPI_Comm_create_group(MPI_COMM_WORLD, with(second), 0, &made);
        if (own_rank() == 0) MPI_Send(NULL, 10 * second, MPI_BYTE, 1, 0, made);
        if (own_rank() == second) MPI_Recv(NULL, 10 * second, MPI_BYTE, 0, 0, made, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
#else
char ompi_mpi_comm_world, ompi_mpi_comm_self, ompi_mpi_comm_null, ompi_request_null;

/* What both a group's and a communicator's handle point to. */
typedef struct { int size, ranks[WORLD_SIZE]; } Members;
static Members world = {WORLD_SIZE}, self = {1};

static Members *of(MPI_Comm handle) {
    return handle == MPI_COMM_WORLD ? &world : handle == MPI_COMM_SELF ? &self : (Members *)handle;
}

static int place(const Members *members, int rank) {
    for (int n = 0; n < members->size; n++) if (members->ranks[n] == rank) return n;
    return MPI_UNDEFINED;
}

static MPI_Comm create(MPI_Group group) { return place((Members *)group, own_rank()) < 0 ? MPI_COMM_NULL : (MPI_Comm)group; }

#define DEFINE(name, parameters, ...) \
    int PMPI_##name parameters { __VA_ARGS__; return MPI_SUCCESS; } \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));

DEFINE(Abi_get_version, (int *major, int *minor), *major = 1, *minor = 0)
DEFINE(Init, (int *count, char ***arguments), for (int n = 0; n < WORLD_SIZE; n++) world.ranks[n] = n; self.ranks[0] = own_rank())
DEFINE(Finalize, (void))
DEFINE(Error_class, (int error, int *class), *class = error)
DEFINE(Type_size_x, (MPI_Datatype type, MPI_Count *size), *size = 1)
DEFINE(Comm_rank, (MPI_Comm handle, int *rank), *rank = place(of(handle), own_rank()))
DEFINE(Comm_size, (MPI_Comm handle, int *size), *size = of(handle)->size)
DEFINE(Comm_test_inter, (MPI_Comm handle, int *is_inter), *is_inter = 0)
DEFINE(Comm_group, (MPI_Comm handle, MPI_Group *group), *group = (MPI_Group)of(handle))
DEFINE(Comm_remote_group, (MPI_Comm handle, MPI_Group *group), abort())
DEFINE(Comm_create, (MPI_Comm parent, MPI_Group group, MPI_Comm *made), *made = create(group))
DEFINE(Comm_create_group, (MPI_Comm parent, MPI_Group group, int tag, MPI_Comm *made), *made = create(group))
DEFINE(Group_size, (MPI_Group group, int *size), *size = ((Members *)group)->size)
DEFINE(Group_free, (MPI_Group *group))
DEFINE(Group_incl, (MPI_Group all, int size, const int ranks[], MPI_Group *group),
       Members *made = malloc(sizeof *made); made->size = size; memcpy(made->ranks, ranks, size * sizeof(int)); *group = (MPI_Group)made)
DEFINE(Group_translate_ranks, (MPI_Group from, int count, const int ranks[], MPI_Group to, int places[]),
       for (int n = 0; n < count; n++) places[n] = place((Members *)to, ((Members *)from)->ranks[ranks[n]]))
DEFINE(Send, (const void *from, int count, MPI_Datatype type, int peer, int tag, MPI_Comm handle))
DEFINE(Recv, (void *to, int count, MPI_Datatype type, int peer, int tag, MPI_Comm handle, MPI_Status *status),
       if (status) *status = (MPI_Status){peer, tag, .MPI_internal[4] = count})
DEFINE(Get_count_c, (const MPI_Status *status, MPI_Datatype type, MPI_Count *count), *count = status->MPI_internal[4])
DEFINE(Test_cancelled, (const MPI_Status *status, int *is_cancelled), *is_cancelled = 0)
#endif
