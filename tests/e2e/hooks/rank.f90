! As rank.c.
program main
  use, intrinsic :: iso_fortran_env, only: error_unit
  use gpubroker
  use mpi
  implicit none
  type(gpubroker_seat) :: seat
  character(len=80) :: options, visible
  integer :: status, rank

  if (command_argument_count() > 0) then
    call get_command_argument(1, options)
    call gpubroker_init(seat, status, options)
  else
    call gpubroker_init(seat, status)
  end if
  if (status /= 0) then
    write (error_unit, "(a)") seat%message
    call exit(status)
  end if
  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Barrier(MPI_COMM_WORLD, status)
  call get_environment_variable("CUDA_VISIBLE_DEVICES", visible)
  print "(3(i0, 1x), a, 1x, a)", rank, seat%device, seat%gpus, seat%nic, trim(visible)
  call MPI_Finalize(status)
end program
