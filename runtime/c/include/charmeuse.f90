! Calling a Charmeuse library from Fortran, beside MPI. Compile this file with the program.
! charmeuse.h says what each call does and returns.
module charmeuse
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  private
  public :: charmeuse_start, charmeuse_call, charmeuse_stop, charmeuse_error, charmeuse_in, charmeuse_inout

  integer, parameter, public :: charmeuse_runtime = c_int64_t
  integer, parameter, public :: CHARMEUSE_OK = 0, CHARMEUSE_FAILED = 1, CHARMEUSE_NO_RUNTIME = 2, &
                                CHARMEUSE_MISUSE = 3, CHARMEUSE_ARRAYS_IN_USE = 4

  type, bind(c), public :: charmeuse_array
    type(c_ptr) :: data
    integer(c_size_t) :: length
    integer(c_int) :: type, is_writable
  end type

  type, bind(c) :: bootstrap
    integer(c_int) :: rank, size
    type(c_funptr) :: all_gather
    type(c_ptr) :: context
  end type

  interface
    integer(c_int) function start_in_c(library, group, flags, runtime) bind(c, name="charmeuse_start")
      import
      type(c_ptr), value :: library
      type(bootstrap), intent(in) :: group
      character(kind=c_char), intent(in) :: flags(*)
      integer(c_int64_t), intent(out) :: runtime
    end function

    integer(c_int) function call_in_c(runtime, name, arrays, count) bind(c, name="charmeuse_call")
      import
      integer(c_int64_t), value :: runtime
      character(kind=c_char), intent(in) :: name(*)
      type(charmeuse_array) :: arrays(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function charmeuse_stop(runtime) bind(c)
      import
      integer(c_int64_t), value :: runtime
    end function

    type(c_ptr) function error_in_c() bind(c, name="charmeuse_error")
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

  ! An argument is a simply contiguous array of any rank, with the attribute `target`; a number goes in an array of one.
  ! Anything else does not compile, since the library would get a temporary copy of it.
  interface charmeuse_in
    module procedure in_int32, in_int64, in_float, in_double
  end interface

  interface charmeuse_inout
    module procedure inout_int32, inout_int64, inout_float, inout_double
  end interface

contains

  integer function charmeuse_start(library, communicator, flags, runtime)
    type(c_ptr), intent(in) :: library
    integer, intent(in) :: communicator
    character(*), intent(in) :: flags
    integer(charmeuse_runtime), intent(out) :: runtime
    integer, target :: context
    type(bootstrap) :: group
    logical :: is_intercommunicator
    integer :: error

    context = communicator
    group = bootstrap(0, 0, c_funloc(all_gather), c_loc(context))
    is_intercommunicator = .true.
    if (communicator /= MPI_COMM_NULL) call MPI_Comm_test_inter(communicator, is_intercommunicator, error)
    if (.not. is_intercommunicator) then
      call MPI_Comm_rank(communicator, group%rank, error)
      call MPI_Comm_size(communicator, group%size, error)
    end if
    charmeuse_start = start_in_c(library, group, trim(flags) // c_null_char, runtime)
  end function

  integer(c_int) function all_gather(communicator, mine, all, bytes) bind(c, name="")
    integer(c_int), intent(in) :: communicator
    integer(c_int8_t), intent(in) :: mine(*)
    integer(c_int8_t), intent(out) :: all(*)
    integer(c_int), value :: bytes
    integer :: error

    call MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, communicator, error)
    all_gather = error
  end function

  integer function charmeuse_call(runtime, name, arrays)
    integer(charmeuse_runtime), intent(in) :: runtime
    character(*), intent(in) :: name
    type(charmeuse_array) :: arrays(:)

    charmeuse_call = call_in_c(runtime, trim(name) // c_null_char, arrays, size(arrays, kind=c_size_t))
  end function

  function charmeuse_error() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(error_in_c(), letters, [strlen(error_in_c())])
    allocate (character(size(letters)) :: text)
    text = transfer(letters, text)
  end function

  type(charmeuse_array) function described(values, type, is_writable)
    type(*), target :: values(..)
    integer(c_int), intent(in) :: type, is_writable

    described = charmeuse_array(c_null_ptr, size(values, kind=c_size_t), type, is_writable)
    if (size(values) > 0) described%data = c_loc(values)
  end function

  type(charmeuse_array) function in_int32(values)
    integer(c_int32_t), intent(in), pointer, contiguous :: values(..)
    in_int32 = described(values, 2, 0)
  end function

  type(charmeuse_array) function in_int64(values)
    integer(c_int64_t), intent(in), pointer, contiguous :: values(..)
    in_int64 = described(values, 3, 0)
  end function

  type(charmeuse_array) function in_float(values)
    real(c_float), intent(in), pointer, contiguous :: values(..)
    in_float = described(values, 6, 0)
  end function

  type(charmeuse_array) function in_double(values)
    real(c_double), intent(in), pointer, contiguous :: values(..)
    in_double = described(values, 7, 0)
  end function

  type(charmeuse_array) function inout_int32(values)
    integer(c_int32_t), intent(in), pointer, contiguous :: values(..)
    inout_int32 = described(values, 2, 1)
  end function

  type(charmeuse_array) function inout_int64(values)
    integer(c_int64_t), intent(in), pointer, contiguous :: values(..)
    inout_int64 = described(values, 3, 1)
  end function

  type(charmeuse_array) function inout_float(values)
    real(c_float), intent(in), pointer, contiguous :: values(..)
    inout_float = described(values, 6, 1)
  end function

  type(charmeuse_array) function inout_double(values)
    real(c_double), intent(in), pointer, contiguous :: values(..)
    inout_double = described(values, 7, 1)
  end function
end module
