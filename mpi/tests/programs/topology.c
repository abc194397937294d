/* Cartesian and graph topologies, and the collectives among their neighbours. */
#include "collective.h"

enum { N = 40 };
static int in[N], out[N];

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* MPICH 4.0 loses blocks of an alltoallw unless each rank has as many sources as destinations. */
static void neighbours(MPI_Comm comm, int is_symmetric) {
    MPI_Datatype gaps = gapped(), ints[4] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT}, types[4] = {gaps, gaps, gaps, gaps};
    int ones[4] = {1, 1, 1, 1}, twos[4] = {2, 2, 2, 2}, at[4] = {9, 6, 3, 0};
    MPI_Aint bytes[4] = {48, 0, 16, 32};
    numbered(in, N);
    for (nonblocking = 0; nonblocking < 2; nonblocking++) {
        COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, in, 2, MPI_INT, blank(out, N), 1, gaps, comm);
        show("allgather", out, 16);
        COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, in, 2, MPI_INT, blank(out, N), twos, at, MPI_INT, comm);
        show("allgatherv", out, 12);
        COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, in, 1, gaps, blank(out, N), 2, MPI_INT, comm);
        show("alltoall", out, 8);
        COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, in, ones, at, MPI_INT, blank(out, N), ones, at, MPI_INT, comm);
        show("alltoallv", out, 12);
        if (!is_symmetric) continue;
        COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, in, twos, bytes, ints, blank(out, N), ones, bytes, types, comm);
        show("alltoallw", out, 16);
    }
}

static void show_grid(const char *name, MPI_Comm grid) {
    if (grid == MPI_COMM_NULL) {
        say("%s: null", name);
        return;
    }
    int axes, kind, own, found, facts[6] = {0}, shifted[2];
    MPI_Topo_test(grid, &kind);
    MPI_Cartdim_get(grid, &axes);
    MPI_Comm_rank(grid, &own);
    MPI_Cart_get(grid, 2, facts, facts + 2, facts + 4);
    say("%s: kind %d, %d axes, rank %d", name, kind, axes, own);
    show(name, facts, 6);
    MPI_Cart_coords(grid, own, 2, facts);
    MPI_Cart_rank(grid, facts, &found);
    CHECK(found == own);
    for (int axis = 0; axis < axes; axis++) {
        for (int by = -3; by < 2; by += 2) MPI_Cart_shift(grid, axis, by, shifted, shifted + 1), show("shift", shifted, 2);
    }
}

static void grids(void) {
    int width = size % 2 ? size : 2, sides[2] = {size / width, width};
    MPI_Comm grid, copy, row;
    for (int ranks = 1; ranks <= 64; ranks++) {
        int dims[6] = {0, 0, 0, 0, 0, ranks % 2 ? 0 : 2};
        MPI_Dims_create(ranks, 3, dims), MPI_Dims_create(ranks, 3, dims + 3), show("dims", dims, 6);
    }
    MPI_Cart_create(WORLD, 2, sides, (int[]){0, 0}, 0, &grid), show_grid("grid", grid);
    neighbours(grid, 1);
    MPI_Comm_dup(grid, &copy);
    MPI_Comm_free(&grid);
    MPI_Cart_sub(copy, (int[]){0, 1}, &row), show_grid("row", row);
    MPI_Cart_create(WORLD, 1, (int[]){size - 1}, (int[]){1}, 0, &grid), show_grid("short ring", grid);
    MPI_Cart_map(WORLD, 1, (int[]){size - 1}, (int[]){1}, out), show("map", out, 1);

    /* Where both neighbours are one rank, what was sent upwards comes from below. */
    MPI_Cart_create(WORLD, 2, sides, (int[]){1, 1}, 0, &grid), show_grid("torus", grid);
    MPI_Neighbor_alltoall(numbered(in, N), 1, MPI_INT, out, 1, MPI_INT, grid);
    show("torus", out, 4);
    MPI_Cart_rank(grid, (int[]){-1, 5}, out), show("wrapped", out, 1);
}

static void graphs(void) {
    /* A star round rank 0. */
    MPI_Comm graph, copy;
    int ends[4], edges[6], facts[4];
    for (int i = 0; i < size; i++) ends[i] = size - 1 + i;
    for (int i = 1; i < size; i++) edges[i - 1] = size - i, edges[size - 2 + i] = 0;
    MPI_Graph_create(WORLD, size, ends, edges, 0, &graph);
    MPI_Comm_dup(graph, &copy);
    MPI_Topo_test(copy, facts), MPI_Graphdims_get(copy, facts + 1, facts + 2);
    MPI_Graph_neighbors_count(copy, rank, facts + 3), show("graph", facts, 4);
    MPI_Graph_get(copy, 4, 6, blank(out, N), out + 4), show("get", out, 10);
    MPI_Graph_neighbors(copy, rank, 3, blank(out, N)), show("neighbours", out, 3);
    neighbours(copy, 1);
}

static void show_distributed(MPI_Comm graph, int is_ordered) {
    int facts[4], *lists = blank(out, N);
    MPI_Topo_test(graph, facts);
    MPI_Dist_graph_neighbors_count(graph, facts + 1, facts + 2, facts + 3), show("distributed", facts, 4);
    MPI_Dist_graph_neighbors(graph, facts[1], lists, facts[3] ? lists + 4 : MPI_UNWEIGHTED, facts[2], lists + 8,
                             facts[3] ? lists + 12 : MPI_UNWEIGHTED);
    for (int i = 0; i < 4 && !is_ordered; i++) qsort(lists + 4 * i, 4, sizeof(int), ascending);
    show("edges", lists, 16);
}

static void distributed_graphs(void) {
    /* Each rank sends to all those above it. */
    MPI_Comm graph;
    int ranks[4] = {0, 1, 2, 3}, weights[4] = {5, 6, 7, 8};
    MPI_Dist_graph_create_adjacent(WORLD, rank, ranks, MPI_UNWEIGHTED, size - 1 - rank, ranks + rank + 1, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &graph);
    show_distributed(graph, 1);
    neighbours(graph, 0);
    /* Each rank but the first names the edges of the one before it. */
    MPI_Dist_graph_create(WORLD, rank > 0, (int[]){rank - 1}, (int[]){2}, (int[]){rank, 0},
                          rank ? weights + rank - 1 : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &graph);
    show_distributed(graph, 0);
}

static void run(void) {
    grids();
    graphs();
    distributed_graphs();

    MPI_Comm grid;
    MPI_Topo_test(WORLD, out);
    CHECK(out[0] == MPI_UNDEFINED);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Cartdim_get(WORLD, out)) == MPI_ERR_TOPOLOGY);
    CHECK(class_of(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, (int[]){0}, 0, &grid)) == MPI_ERR_ARG);
    int even[3] = {0};
    MPI_Dims_create(5040, 3, even), show("even dims", even, 3);
    CHECK(class_of(MPI_Dims_create(7, 2, (int[]){2, 0})) == MPI_ERR_DIMS);
}
