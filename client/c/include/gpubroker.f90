! gpubroker.h for Fortran. Compile this file with your program, and link with -lgpubroker.
module gpubroker
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_null_char
  implicit none
  private
  public :: gpubroker_seat, gpubroker_init

  integer, parameter, public :: gpubroker_timed_out = 124, gpubroker_failed = 125

  type :: gpubroker_seat
    integer :: device = -1
    integer :: gpus = 0
    character(len=:), allocatable :: nic, message
  end type

  type, bind(c) :: c_seat
    integer(c_int) :: device, gpus
    character(kind=c_char) :: nic(64), message(2048)
  end type

  interface
    integer(c_int) function c_init(options, seat) bind(c, name="gpubroker_init")
      import :: c_char, c_int, c_seat
      character(kind=c_char), intent(in) :: options(*)
      type(c_seat), intent(out) :: seat
    end function
  end interface

contains

  subroutine gpubroker_init(seat, status, options)
    type(gpubroker_seat), intent(out) :: seat
    integer, intent(out) :: status
    character(len=*), intent(in), optional :: options
    type(c_seat) :: answer

    if (present(options)) then
      status = c_init(trim(options)//c_null_char, answer)
    else
      status = c_init(c_null_char, answer)
    end if
    seat%device = answer%device
    seat%gpus = answer%gpus
    seat%nic = text(answer%nic)
    seat%message = text(answer%message)
  end subroutine

  function text(characters)
    character(kind=c_char), intent(in) :: characters(:)
    character(len=:), allocatable :: text
    integer :: i

    text = repeat(" ", count(characters /= c_null_char))
    do i = 1, len(text)
      text(i:i) = characters(i)
    end do
  end function
end module
