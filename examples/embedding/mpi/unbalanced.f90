! One step of unbalanced.c, in Fortran.
!
!   mpif90 runtime/c/include/charmeuse.f90 examples/embedding/mpi/unbalanced.f90 -L target/release -ldivisors
program unbalanced
  use, intrinsic :: iso_c_binding
  use mpi
  use charmeuse
  implicit none

  interface
    type(c_ptr) function divisors_library() bind(c)
      import
    end function
  end interface

  integer, parameter :: count_of_numbers = 200
  integer(c_int64_t), target :: numbers(count_of_numbers)
  integer(charmeuse_runtime) :: runtime
  integer :: threes(count_of_numbers), rank, ranks, twos, wrong, all_wrong, error, i

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call check(charmeuse_start(divisors_library(), MPI_COMM_WORLD, "", runtime))

  twos = merge(24, 2, rank == 0)
  threes = [(mod(i, 5), i=1, count_of_numbers)]
  numbers = 2_c_int64_t**twos * 3_c_int64_t**threes
  call check(charmeuse_call(runtime, "count", [charmeuse_inout(numbers)]))
  wrong = count(numbers /= (twos + 1) * (threes + 1))
  call MPI_Allreduce(wrong, all_wrong, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)

  call check(charmeuse_stop(runtime))
  if (rank == 0) print '(i0, " of ", i0, " counts are wrong")', all_wrong, count_of_numbers * ranks
  call MPI_Finalize(error)
  if (all_wrong /= 0) stop 1

contains

  subroutine check(status)
    integer, intent(in) :: status
    if (status == CHARMEUSE_OK) return
    print '(2a)', "unbalanced: ", charmeuse_error()
    call MPI_Abort(MPI_COMM_WORLD, 1, error)
  end subroutine
end program
