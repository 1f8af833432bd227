! One program for mpif.h, `use mpi` and `use mpi_f08`, which shares a window with bindings.c.
#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#define VALUE_OF(handle) handle%MPI_VAL
#else
#define HANDLE(kind) integer
#define VALUE_OF(handle) handle
#endif
! Intel's mpi_f08 departs from the standard in this.
#if defined(USE_MPI_F08) && defined(__INTEL_COMPILER)
#define DELETER_BINDING bind(c)
#else
#define DELETER_BINDING
#endif
#define CHECK(holds) call check(holds, __LINE__)

module callbacks
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif
  integer, parameter :: aint = MPI_ADDRESS_KIND
  integer :: seen_window = -1, seen_code = -1
  integer(aint) :: deleted = 0

contains
  subroutine check(holds, line)
    logical, intent(in) :: holds
    integer, intent(in) :: line
    if (holds) return
    write (0, *) 'bindings.F90: the check fails on line', line
    error stop 3
  end subroutine

  subroutine on_error(win, code)
    HANDLE(MPI_Win) :: win
    integer :: code
    seen_window = VALUE_OF(win)
    seen_code = code
  end subroutine

  subroutine on_delete(win, key, value, state, error) DELETER_BINDING
    HANDLE(MPI_Win) :: win
    integer :: key, error
    integer(aint) :: value, state
    seen_window = VALUE_OF(win)
    deleted = value + state
    error = MPI_SUCCESS
  end subroutine
end module

program bindings
  use callbacks
  use iso_c_binding
  implicit none
  interface
    subroutine use_from_c(win, key, c_key) bind(c)
      import c_int
      integer(c_int) :: win, key, c_key
    end subroutine
  end interface
  HANDLE(MPI_Win) :: win
  HANDLE(MPI_Info) :: info
  HANDLE(MPI_Datatype) :: pair
  HANDLE(MPI_Group) :: everyone, partner
  HANDLE(MPI_Errhandler) :: handler
  HANDLE(MPI_Request) :: requests(2)
  integer :: rank, size, left, right, key, c_key, code, class, length, step, other, e
  integer(aint) :: value, address, state = 1000
  double precision, volatile :: words(2), mine(2), got(2)
  character(MPI_MAX_OBJECT_NAME) :: text
  logical :: found

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, size, e)
  left = modulo(rank - 1, size)
  right = modulo(rank + 1, size)
  words = 0.5d0
  mine = rank
  call MPI_Win_create(words, 16_aint, 8, MPI_INFO_NULL, MPI_COMM_WORLD, win, e)
  call MPI_Win_get_info(win, info, e)
  call MPI_Info_get(info, 'farside_version', len(text), text, found, e)
  call get_environment_variable('FARSIDE_WINDOWS', text)
  CHECK(found .neqv. text == 'host')
  call MPI_Info_free(info, e)

  call MPI_Win_fence(0, win, e)
  call MPI_Put(mine, 1, MPI_DOUBLE_PRECISION, right, 0_aint, 1, MPI_DOUBLE_PRECISION, win, e)
  call MPI_Accumulate(mine, 1, MPI_REAL8, right, 1_aint, 1, MPI_REAL8, MPI_SUM, win, e)
  call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, e)
  CHECK(words(1) == left .and. words(2) == left + 0.5d0)
  call MPI_Win_lock_all(0, win, e)
  call MPI_Rget(got, 2, MPI_REAL8, right, 0_aint, 2, MPI_REAL8, win, requests(1), e)
  call MPI_Rget(mine, 2, MPI_REAL8, rank, 0_aint, 2, MPI_REAL8, win, requests(2), e)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
  CHECK(got(1) == rank .and. got(2) == rank + 0.5d0 .and. mine(1) == left)
  CHECK(requests(1) == MPI_REQUEST_NULL .and. requests(2) == MPI_REQUEST_NULL)
  ! Forwards and then backwards, by datatypes that may have the same handle.
  do step = 0, 1
    call MPI_Type_vector(2, 1, 1 - 2 * step, MPI_REAL8, pair, e)
    call MPI_Type_commit(pair, e)
    call MPI_Get(got, 2, MPI_REAL8, right, int(step, aint), 1, pair, win, e)
    call MPI_Type_free(pair, e)
    call MPI_Win_flush(right, win, e)
    CHECK(got(1 + step) == rank .and. got(2 - step) == rank + 0.5d0)
  end do
  call MPI_Win_unlock_all(win, e)

  ! With itself and then with the other of two ranks, by groups that may have the same handle.
  call MPI_Barrier(MPI_COMM_WORLD, e)
  call MPI_Win_get_group(win, everyone, e)
  do step = 0, 1
    other = modulo(rank + step, 2)
    call MPI_Group_incl(everyone, 1, [other], partner, e)
    call MPI_Win_post(partner, 0, win, e)
    call MPI_Win_start(partner, 0, win, e)
    call MPI_Get(got, 1, MPI_REAL8, other, 0_aint, 1, MPI_REAL8, win, e)
    call MPI_Win_complete(win, e)
    call MPI_Win_wait(win, e)
    CHECK(got(1) == 1 - other)
    call MPI_Group_free(partner, e)
  end do
  call MPI_Group_free(everyone, e)

  call MPI_Get_address(words, address, e)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
  CHECK(found .and. value == address)
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
  CHECK(found .and. value == 16)
  call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
  CHECK(found .and. value == 8)
  call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, value, found, e)
  CHECK(found .and. value == MPI_WIN_FLAVOR_CREATE)
  call MPI_Win_get_attr(win, MPI_WIN_MODEL, value, found, e)
  CHECK(found .and. value == MPI_WIN_UNIFIED)

  call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, key, state, e)
  call MPI_Win_get_attr(win, key, value, found, e)
  CHECK(.not. found)
  call MPI_Win_set_attr(win, key, 1_aint, e)
  call MPI_Win_set_attr(win, key, 2_aint**40, e)
  CHECK(deleted == 1001 .and. seen_window == VALUE_OF(win))
  call MPI_Win_get_attr(win, key, value, found, e)
  CHECK(found .and. value == 2_aint**40)

  call MPI_Win_create_errhandler(on_error, handler, e)
  call MPI_Win_set_errhandler(win, handler, e)
  call MPI_Errhandler_free(handler, e)
  seen_window = -1
  call MPI_Win_unlock(right, win, code)
  call MPI_Error_class(code, class, e)
  CHECK(class == MPI_ERR_RMA_SYNC .and. seen_code == code .and. seen_window == VALUE_OF(win))

  call MPI_Win_set_name(win, 'from Fortran', e)
  call use_from_c(VALUE_OF(win), key, c_key)
  CHECK(seen_code == MPI_ERR_OTHER)
  call MPI_Win_get_attr(win, c_key, value, found, e)
  CHECK(found .and. value == address)
  call MPI_Win_get_name(win, text, length, e)
  ! Open MPI 4.1's mpi_f08 passes on only the first letter of any name.
  CHECK(text(1:1) == 'f' .and. length == 6)

  call MPI_Win_free_keyval(key, e)
  call MPI_Win_free(win, e)
  CHECK(win == MPI_WIN_NULL .and. deleted == 2_aint**40 + 1000)
  call MPI_Finalize(e)
  if (rank == 0) print '(a)', 'passed'
end program
