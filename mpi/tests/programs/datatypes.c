/* Derived datatypes: their bounds, their recipes, and which bytes they select. */
#include "check.h"

enum { SPACE = 1 << 17 };

static unsigned char source[SPACE], target[SPACE], packed[SPACE];
static unsigned seed;

static int below(int limit) { return (seed = seed * 1103515245 + 12345) / 65536 % limit; }

static unsigned digest(const unsigned char *bytes, int len) {
    unsigned sum = 0;
    for (int i = 0; i < len; i++) sum = sum * 31 + bytes[i];
    return sum;
}

static void show_recipe(MPI_Datatype type) {
    int lens[3], combiner, integers[32] = {0};
    MPI_Aint addresses[8] = {0};
    MPI_Datatype types[8];
    MPI_Type_get_envelope(type, &lens[0], &lens[1], &lens[2], &combiner);
    if (combiner != MPI_COMBINER_NAMED) MPI_Type_get_contents(type, 32, 8, 8, integers, addresses, types);
    say("  combiner %d of %d %d %d: %x %x", combiner, lens[0], lens[1], lens[2],
        digest((void *)integers, sizeof integers), digest((void *)addresses, sizeof addresses));
}

static void show(const char *what, MPI_Datatype type) {
    MPI_Aint lower, extent, true_lower, true_extent;
    int bytes, position = 0, len;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &bytes);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    CHECK(labs(true_lower) + true_extent + labs(extent) < SPACE / 2);
    MPI_Pack(source + SPACE / 2, 2, type, packed, SPACE, &position, MPI_COMM_WORLD);
    len = position, position = 0;
    memset(target, 0, SPACE);
    MPI_Unpack(packed, len, &position, target + SPACE / 2, 1, type, MPI_COMM_WORLD);
    say("%s: size %d, extent %ld+%ld, true %ld+%ld, packed %d %x, unpacked %x", what, bytes, lower, extent,
        true_lower, true_extent, len, digest(packed, len), digest(target + SPACE / 2 + true_lower, true_extent));
    show_recipe(type);
}

/* Distances in bytes are multiples of 8, since MPI leaves the padding of misaligned types open. */
static MPI_Datatype random_type(int depth) {
    MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_INT, MPI_SHORT_INT}, new;
    if (depth == 0) return basics[below(6)];
    MPI_Datatype old = random_type(depth - 1);
    int count = 1 + below(3), len = 1 + below(2), lens[3], starts[3];
    MPI_Aint offsets[3];
    for (int i = 0; i < 3; i++) lens[i] = 1 + below(2), starts[i] = below(8) - 2, offsets[i] = 8 * below(12) - 24;
    switch (below(9)) {
    case 0: MPI_Type_contiguous(count, old, &new); break;
    case 1: MPI_Type_vector(count, len, starts[0], old, &new); break;
    case 2: MPI_Type_create_hvector(count, len, offsets[0], old, &new); break;
    case 3: MPI_Type_indexed(count, lens, starts, old, &new); break;
    case 4: MPI_Type_create_hindexed(count, lens, offsets, old, &new); break;
    case 5: MPI_Type_create_indexed_block(count, len, starts, old, &new); break;
    case 6: MPI_Type_create_hindexed_block(count, len, offsets, old, &new); break;
    case 7: MPI_Type_create_resized(old, offsets[0], 8 + 8 * below(9), &new); break;
    default: MPI_Type_create_struct(count, lens, offsets, (MPI_Datatype[]){old, basics[below(4)], old}, &new);
    }
    return new;
}

/* A struct of any alignment, whose members may be markers, resized types and other such structs. */
static MPI_Datatype marked_type(int depth) {
    MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_COMPLEX}, types[4], new, outer;
    if (depth == 0) return basics[below(5)];
    int lens[4];
    MPI_Aint offsets[4];
    for (int i = 0; i < 4; i++) {
        int is_marker = i != 1 && below(2);
        types[i] = is_marker ? (below(2) ? MPI_LB : MPI_UB) : marked_type(below(depth));
        lens[i] = is_marker ? below(3) : 1 + below(2);
        offsets[i] = types[i] == MPI_LB ? 6 - below(12) : 8 + below(40);
    }
    MPI_Type_create_struct(4, lens, offsets, types, &new);
    switch (below(4)) {
    case 0: MPI_Type_vector(2, 2, 3, new, &outer); return outer;
    case 1: MPI_Type_create_resized(new, below(5), 1 + below(30), &outer); return outer;
    default: return new;
    }
}

static void arrays(void) {
    MPI_Datatype type;
    for (int order = MPI_ORDER_C; order <= MPI_ORDER_FORTRAN; order++) {
        MPI_Type_create_subarray(3, (int[]){4, 5, 6}, (int[]){2, 5, 3}, (int[]){1, 0, 2}, order, MPI_INT, &type);
        show("subarray", type);
        int hows[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK};
        int blocks[] = {2, MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
        for (int at = 0; at < 6; at++) {
            MPI_Type_create_darray(6, at, 3, (int[]){9, 2, 8}, hows, blocks, (int[]){2, 1, 3}, order, MPI_SHORT, &type);
            show("darray", type);
        }
    }
}

static void messages(void) {
    struct { char kind; double mass; int id; } sent[2] = {{'a', 1.5, rank}, {'b', 2.5, 7}}, got[3] = {{0}};
    MPI_Aint offsets[3], addresses[3];
    MPI_Datatype members[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT}, relative, absolute, column;
    MPI_Status status;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, count, elements;
    MPI_Get_address(&sent[0].kind, &addresses[0]);
    MPI_Get_address(&sent[0].mass, &addresses[1]);
    MPI_Get_address(&sent[0].id, &addresses[2]);
    for (int i = 0; i < 3; i++) offsets[i] = MPI_Aint_diff(addresses[i], addresses[0]);
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, members, &relative);
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, addresses, members, &absolute);
    MPI_Type_commit(&relative), MPI_Type_commit(&absolute);
    MPI_Sendrecv(MPI_BOTTOM, 2, absolute, next, 0, got, 3, relative, previous, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, relative, &count), MPI_Get_elements(&status, relative, &elements);
    say("structs %d %d: %d %c %g %d", count, elements, got[0].id, got[1].kind, got[1].mass, got[2].id);

    MPI_Type_vector(SPACE / 8, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    for (int ints = 5; ints < SPACE / 8; ints *= 50) {
        memset(target, 0, SPACE);
        MPI_Sendrecv(source, ints, MPI_INT, next, 0, target, 1, column, previous, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, column, &count), MPI_Get_elements(&status, column, &elements);
        say("part of a column %d %d: %x", count, elements, digest(target, SPACE));
    }
}

static void large_counts(void) {
    MPI_Datatype huge, types[1];
    MPI_Count bytes, lens[4], counts[3], elements;
    MPI_Status status = {0};
    int small, combiner;
    MPI_Type_vector_c(3, 1L << 31, 1L << 32, MPI_SHORT, &huge);
    MPI_Type_size_c(huge, &bytes), MPI_Type_size(huge, &small);
    MPI_Type_get_envelope_c(huge, &lens[0], &lens[1], &lens[2], &lens[3], &combiner);
    MPI_Type_get_contents_c(huge, 0, 0, 3, 1, NULL, NULL, counts, types);
    say("huge %ld %d: %ld %ld, stride %ld", bytes, small, lens[0], lens[2], counts[2]);
    MPI_Status_set_elements_x(&status, MPI_INT, 5L << 31);
    MPI_Get_count_c(&status, MPI_INT, &elements), MPI_Get_count(&status, MPI_INT, &small);
    say("status %ld %d: %x %x", elements, small, status.count_lo, status.count_hi_and_cancelled);
}

static void run(void) {
    MPI_Datatype type, named[] = {MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_SHORT_INT, MPI_2INT,
                                  MPI_LONG_DOUBLE_INT, MPI_C_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_BOOL, MPI_WCHAR, MPI_AINT};
    for (int i = 0; i < SPACE; i++) source[i] = below(251);
    seed = rank;
    for (int i = 0; i < 11; i++) {
        char name[MPI_MAX_OBJECT_NAME];
        MPI_Type_get_name(named[i], name, &(int){0});
        show(name, named[i]);
    }
    MPI_Type_contiguous(0, MPI_INT, &type), show("empty", type);
    MPI_Type_dup(MPI_INT, &type), show("duplicate", type);
    for (int i = 0; i < 90; i++) {
        show("random", type = random_type(1 + i % 3));
        MPI_Type_free(&type);
    }
    for (int i = 0; i < 90; i++) show("marked", marked_type(1 + i % 3));
    arrays(), messages(), large_counts();
}
