/* Sessions with no MPI_Init, or with an argument around it. Each prints the sum of the ranks. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int raised;

static void note(MPI_Session *session, int *code, ...) { MPI_Error_class(*code, &raised); }

static MPI_Session open_session(void) {
    MPI_Session session;
    MPI_Errhandler handler;
    MPI_Session_create_errhandler(note, &handler);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    return session;
}

static void use_and_close(MPI_Session session) {
    char name[MPI_MAX_PSET_NAME_LEN];
    int len = sizeof name, sum;
    MPI_Group group;
    MPI_Comm comm;
    assert(MPI_Group_from_session_pset(session, "mpi://none", &group) && raised == MPI_ERR_ARG);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &len, name);
    assert(!strcmp(name, "mpi://WORLD") && len == sizeof "mpi://WORLD");
    MPI_Group_from_session_pset(session, name, &group);
    MPI_Comm_create_from_group(group, "sum", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &sum);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    printf("sum %d\n", sum);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    assert(session == MPI_SESSION_NULL);
}

int main(int argc, char **argv) {
    int is_initialized;
    use_and_close(open_session());
    MPI_Initialized(&is_initialized);
    assert(!is_initialized);
    MPI_Session second = open_session();
    if (argc > 1) MPI_Init(&argc, &argv), MPI_Finalize();
    use_and_close(second);
    return 0;
}
