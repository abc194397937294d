! Checks one of Fortran's bindings on 3 ranks: mpif.h, or the module that MODULE names.
#ifdef TYPED
#define HANDLE(kind) type(kind)
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, count) type(MPI_Status) :: name(count)
#define FIELD(status, name) status%name
#define NTH(statuses, at, name) statuses(at)%name
#else
#define HANDLE(kind) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, count) integer :: name(MPI_STATUS_SIZE, count)
#define FIELD(status, name) status(name)
#define NTH(statuses, at, name) statuses(name, at)
#endif
#define CHECK(condition) if (.not. (condition)) error stop __LINE__

module checks
  use iso_c_binding
#ifdef MODULE
  use MODULE
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer, parameter :: aint = MPI_ADDRESS_KIND
  integer :: rank, ranks, e, handled = 0
  integer(aint) :: deleted = 0

contains

  subroutine messages()
    HANDLE(MPI_Request) :: requests(2)
    STATUS(status)
    STATUSES(statuses, 2)
    integer, asynchronous :: got
    integer :: last, which, count
    logical :: flag
    last = modulo(rank - 1, ranks)
    call MPI_Isend(rank, 1, MPI_INTEGER, modulo(rank + 1, ranks), 5, MPI_COMM_WORLD, requests(1), e)
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitall(2, requests, statuses, e)
    CHECK(got == last .and. NTH(statuses, 2, MPI_SOURCE) == last .and. NTH(statuses, 2, MPI_TAG) == 5)
    CHECK(requests(2) == MPI_REQUEST_NULL)
    call MPI_Irecv(got, 1, MPI_INTEGER, 0, 6, MPI_COMM_SELF, requests(2), e)
    call MPI_Send(ranks, 1, MPI_INTEGER, 0, 6, MPI_COMM_SELF, e)
    call MPI_Waitany(2, requests, which, status, e)
    call MPI_Get_count(status, MPI_INTEGER, count, e)
    CHECK(got == 3 .and. count == 1 .and. FIELD(status, MPI_TAG) == 6)
! MPICH 4.0.2's mpi_f08 counts from zero, on MPICH too.
#ifndef INDICES_FROM_ZERO
    CHECK(which == 2)
#endif
    call MPI_Iprobe(0, 7, MPI_COMM_SELF, flag, MPI_STATUS_IGNORE, e)
    CHECK(.not. flag)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
  end subroutine

  subroutine larger(left, right, count, datatype)
    integer :: count
    HANDLE(MPI_Datatype) :: datatype
#ifdef TYPED
    type(c_ptr), value :: left, right
    double precision, pointer :: a(:), b(:)
    call c_f_pointer(left, a, [count])
    call c_f_pointer(right, b, [count])
    b = max(a, b)
#else
    double precision :: left(count), right(count)
    right = max(left, right)
#endif
    CHECK(datatype == MPI_DOUBLE_PRECISION)
  end subroutine

  subroutine collectives()
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Comm) :: ring
    HANDLE(MPI_Datatype) :: absolute
    double precision :: values(2)
    complex(8) :: z
    logical :: every, periodic(1)
    integer :: dims(1), coordinates(1)
    integer, volatile :: far
    integer(aint) :: address(1)
    values = [rank, -rank]
    call MPI_Op_create(larger, .true., op, e)
    call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_DOUBLE_PRECISION, op, MPI_COMM_WORLD, e)
    call MPI_Op_free(op, e)
    CHECK(all(values == [2, 0]))
    z = cmplx(rank, 1, 8)
    call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD, e)
    every = rank /= 1
    call MPI_Allreduce(MPI_IN_PLACE, every, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, e)
    CHECK(z == (3, 3) .and. .not. every)
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [3], [.true.], .false., ring, e)
    call MPI_Cart_get(ring, 1, dims, periodic, coordinates, e)
    CHECK(periodic(1) .and. coordinates(1) == rank)
    far = rank + 40
    call MPI_Get_address(far, address(1), e)
    call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 2, ring, e)
    CHECK(far == 42)
  end subroutine

  subroutine strings()
    HANDLE(MPI_Info) :: info
    character(MPI_MAX_OBJECT_NAME) :: name
    character(12) :: text
    integer :: length
    logical :: flag
    call MPI_Comm_set_name(MPI_COMM_WORLD, 'the world   ', e)
    name = repeat('?', len(name))
    call MPI_Comm_get_name(MPI_COMM_WORLD, name, length, e)
    CHECK(name == 'the world' .and. length == 9)
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, 'colour ', 'dark red ', e)
    call MPI_Info_get(info, 'colour', len(text), text, flag, e)
    CHECK(flag .and. text == 'dark red')
    call MPI_Info_free(info, e)
  end subroutine

  subroutine twice(comm, key, state, value, copy, flag, error)
    HANDLE(MPI_Comm) :: comm
    integer :: key, error
    integer(aint) :: state, value, copy
    logical :: flag
    CHECK(comm == MPI_COMM_WORLD .and. state == 77)
    copy = 2 * value
    flag = .true.
    error = MPI_SUCCESS
  end subroutine

  subroutine forget(comm, key, value, state, error)
    HANDLE(MPI_Comm) :: comm
    integer :: key, error
    integer(aint) :: state, value
    deleted = deleted + value
    error = MPI_SUCCESS
  end subroutine

  subroutine attributes()
    HANDLE(MPI_Comm) :: copy
    integer :: doubled, kept
    integer(aint) :: value
    logical :: flag
    call MPI_Comm_create_keyval(twice, forget, doubled, 77_aint, e)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, kept, 0_aint, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, doubled, 5000000000_aint, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, kept, -4_aint, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
    call MPI_Comm_get_attr(copy, kept, value, flag, e)
    CHECK(flag .and. value == -4)
    call MPI_Comm_free(copy, e)
    CHECK(deleted == 10000000000_aint)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_IO, value, flag, e)
    CHECK(flag .and. value == MPI_ANY_SOURCE)
  end subroutine

  subroutine note(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code, error
    CHECK(comm == MPI_COMM_WORLD)
    call MPI_Error_class(code, handled, error)
  end subroutine

  subroutine errors()
    HANDLE(MPI_Errhandler) :: handler
    call MPI_Comm_create_errhandler(note, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, e)
    call MPI_Send(rank, 1, MPI_INTEGER, 99, 0, MPI_COMM_WORLD, e)
    CHECK(e /= MPI_SUCCESS .and. handled == MPI_ERR_RANK)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL, e)
  end subroutine

  subroutine files()
    HANDLE(MPI_File) :: file
    integer :: found(3)
    call MPI_File_open(MPI_COMM_WORLD, 'ranks  ', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file, e)
    CHECK(e == MPI_SUCCESS)
    call MPI_File_write_at_all(file, 4_MPI_OFFSET_KIND * rank, rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_sync(file, e)
    call MPI_Barrier(MPI_COMM_WORLD, e)
    call MPI_File_sync(file, e)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, found, 3, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_close(file, e)
    CHECK(all(found == [0, 1, 2]))
  end subroutine
end module

program bindings
  use checks
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: length
  double precision :: start
  call MPI_Init(e)
  start = MPI_Wtime()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call MPI_Get_library_version(version, length, e)
  call messages()
  call collectives()
  call strings()
  call attributes()
  call errors()
  call files()
  CHECK(MPI_Wtime() > start)
  call MPI_Finalize(e)
  print '(a)', version(1:8)
end program
