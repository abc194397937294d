/* Info objects, attributes, names, error handlers and the classes of errors. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static void infos(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int found, count, len = 3;
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "red"), MPI_Info_set(info, "shape", "round"), MPI_Info_set(info, "colour", "green");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "colour");
    MPI_Info_get(info, "colour", 20, text, &found), MPI_Info_get_nkeys(copy, &count);
    say("found %d, keys %d, again %d", found, count, class_of(MPI_Info_delete(info, "colour")));
    MPI_Info_get_nthkey(copy, 1, text), say("second key %s", text);
    MPI_Info_get(copy, "colour", 20, text, &found), say("%d %s", found, text);
    MPI_Info_get_string(copy, "colour", &len, text, &found), say("%d %s", len, text);
    MPI_Info_get_valuelen(copy, "shape", &len, &found), say("length %d", len);
    MPI_Info_free(&info), MPI_Info_free(&copy);
    CHECK(info == MPI_INFO_NULL);
}

static int copy_plus_one(int object, int key, void *state, void *value, void *copy, int *is_copied) {
    *(long *)copy = (long)value + 1, *is_copied = 1;
    return MPI_SUCCESS;
}

static int on_delete(int object, int key, void *value, void *state) {
    int finalized;
    MPI_Finalized(&finalized);
    say("deleted %s %ld, finalized %d", (char *)state, (long)value, finalized);
    return MPI_SUCCESS;
}

static void attributes(void) {
    int key, same, found, *bound;
    long value;
    MPI_Datatype type, copy;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found);
    CHECK(found && *bound >= 32767);
    MPI_Type_create_keyval(copy_plus_one, on_delete, &key, "from a type");
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &same, NULL);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_set_attr(type, key, (void *)10), MPI_Type_set_attr(type, key, (void *)20);
    MPI_Type_set_attr(type, same, (void *)5);
    MPI_Type_dup(type, &copy);
    MPI_Type_get_attr(copy, same, &value, &found), say("%d %ld", found, value);
    MPI_Type_delete_attr(type, key);
    MPI_Type_get_attr(type, key, &value, &found), say("%d", found);
    say("a key of another kind: %d", class_of(MPI_Comm_set_attr(WORLD, key, NULL)));
    MPI_Type_free_keyval(&key);
    MPI_Type_free(&copy), MPI_Type_free(&type);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, "at the end");
    MPI_Comm_set_attr(MPI_COMM_SELF, key, (void *)1);
    MPI_Comm_free_keyval(&key);
}

static int refuse_copy(int object, int key, void *state, void *value, void *copy, int *is_copied) { return MPI_ERR_OTHER; }

static void a_failed_copy_leaves_no_duplicate(void) {
    int key;
    MPI_Datatype type, copy = MPI_INT;
    MPI_Type_create_keyval(refuse_copy, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_set_attr(type, key, NULL);
    CHECK(MPI_Type_dup(type, &copy) != MPI_SUCCESS && copy == MPI_DATATYPE_NULL);
}

static void on_error(MPI_Comm *comm, int *code, ...) { say("handler: %x, class %d", *comm, class_of(*code)); }

static void errors(void) {
    MPI_Errhandler handler, set;
    MPI_Datatype uncommitted, named = MPI_INT;
    char text[MPI_MAX_ERROR_STRING];
    int value, class, code, len;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_get_errhandler(WORLD, &set);
    CHECK(set == handler);
    MPI_Errhandler_free(&handler);
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    MPI_Send(&value, 1, MPI_INT, size, 0, WORLD);
    MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD);
    MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD);
    MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD);
    MPI_Send(&value, 1, uncommitted, 0, 0, WORLD);
    MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD);
    MPI_Bsend(&value, 1, MPI_INT, 0, 0, WORLD);
    MPI_Comm_rank(WORLD, NULL);
    MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    say("no elements: %d", MPI_Send(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 0, WORLD));
    say("no communicator: %d", class_of(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL)));
    say("freeing a named type: %d", class_of(MPI_Type_free(&named)));
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    MPI_Error_string(code, text, &len);
    say("%d %s %d", class_of(code) == class, text, len);
}

static void run(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int len, *memory;
    double began = MPI_Wtime();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_get_name(WORLD, name, &len), say("%s %d", name, len);
    MPI_Comm_set_name(WORLD, "all"), MPI_Comm_get_name(WORLD, name, &len), say("%s %d", name, len);
    MPI_Get_processor_name(name, &len), say("%s %d", name, len);
    CHECK(MPI_Alloc_mem(400, MPI_INFO_NULL, &memory) == MPI_SUCCESS);
    memory[99] = 1;
    MPI_Free_mem(memory);
    infos(), attributes(), a_failed_copy_leaves_no_duplicate(), errors();
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
    say("the null file is %d", MPI_File_c2f(MPI_FILE_NULL));
    usleep(2000);
    CHECK(MPI_Wtime() - began >= 0.002 && MPI_Wtick() > 0);
}
