# make OUT=folder folder/sockets folder/datagrams; make OUT=folder MPICC=mpicc folder/mpi
CFLAGS = -O2 -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror
CASES = main.c measure.c messages.c loaded.c collectives.c remote.c

$(OUT)/mpi: $(CASES) threads.c gaps.c files.c mpi.c twin.h
	mkdir -p "$(OUT)"
	OMPI_CC="$(CC)" MPICH_CC="$(CC)" "$(MPICC)" $(CFLAGS) -pthread -DTWIN_MPI $(filter %.c,$^) $(LDFLAGS) -o "$@"

$(OUT)/sockets: $(CASES) sockets.c sockets_collectives.c twin.h
	mkdir -p "$(OUT)"
	$(CC) $(CFLAGS) -pthread $(filter %.c,$^) -o "$@"

$(OUT)/datagrams: datagrams.c
	mkdir -p "$(OUT)"
	$(CC) $(CFLAGS) $^ -o "$@"

$(OUT)/yielding.so: yielding.c
	mkdir -p "$(OUT)"
	$(CC) $(CFLAGS) -shared -fPIC $^ -o "$@"
