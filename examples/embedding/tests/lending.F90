! Lends arrays, and prints only what is not as it should be. With -DLENT=..., it also tries to lend that.
program lending
  use, intrinsic :: iso_c_binding
  use charmeuse
  implicit none

  type particle
    real(c_double) :: x, y
  end type
  real(c_double), target :: grid(4, 5)
  real(c_double), allocatable, target :: values(:)
#ifdef LENT
  type(particle), target :: particles(10)
  real(c_double) :: untargeted(3)
#endif

  allocate (values(10))
  call expect("a grid", charmeuse_inout(grid), c_loc(grid), 20)
  call expect("some columns", charmeuse_inout(grid(:, 2:3)), c_loc(grid(1, 2)), 8)
  call expect("an allocatable", charmeuse_in(values), c_loc(values), 10)
#ifdef LENT
  call expect("that", charmeuse_in(LENT), c_null_ptr, 0)
#endif

contains

  subroutine expect(what, array, address, length)
    character(*), intent(in) :: what
    type(charmeuse_array), intent(in) :: array
    type(c_ptr), intent(in) :: address
    integer, intent(in) :: length
    if (transfer(array%data, 0_c_intptr_t) /= transfer(address, 0_c_intptr_t) .or. array%length /= length) print *, what
  end subroutine
end program
