! Regions, progress points and pauses for programs profiled with Taut. Fortran 2003 or later, on Linux.
!
! Compile this file with your program, and `use taut`. With glibc before 2.34, link with -ldl.
! Without Taut the calls do nothing. Blanks at the end of a name are left out.
!
! SPDX-License-Identifier: MIT OR Apache-2.0
module taut
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: taut_begin, taut_end, taut_progress, taut_pause, taut_resume, taut_latency_begin, taut_latency_end

  interface
    type(c_funptr) function dlsym(library, symbol) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char), intent(in) :: symbol(*)
    end function

    type(c_ptr) function dlerror() bind(c)
      import
    end function
  end interface

  abstract interface
    subroutine named(name) bind(c)
      import
      character(kind=c_char), intent(in) :: name(*)
    end subroutine
  end interface

  character(*), parameter :: symbols(7) = [character(18) :: 'taut_begin', 'taut_end', 'taut_progress', &
    'taut_pause', 'taut_resume', 'taut_latency_begin', 'taut_latency_end']

  ! Threads that look a call up at once store the same address.
  type(c_funptr), volatile, save :: calls(7) = c_null_funptr
  logical, volatile, save :: is_looked_up(7) = .false.

contains

  recursive subroutine send(which, name)
    integer, intent(in) :: which
    character(*), intent(in) :: name
    procedure(named), pointer :: agent
    type(c_funptr) :: address
    type(c_ptr) :: forgotten
    if (.not. is_looked_up(which)) then
      address = dlsym(c_null_ptr, trim(symbols(which))//c_null_char)
      ! The program's next dlerror() must not see a failure.
      if (.not. c_associated(address)) forgotten = dlerror()
      calls(which) = address
      is_looked_up(which) = .true.
    end if
    address = calls(which)
    if (.not. c_associated(address)) return
    call c_f_procpointer(address, agent)
    call agent(trim(name)//c_null_char)
  end subroutine

  ! Opens a region on this thread. Regions nest.
  recursive subroutine taut_begin(name)
    character(*), intent(in) :: name
    call send(1, name)
  end subroutine

  ! Closes this thread's innermost region.
  recursive subroutine taut_end()
    call send(2, '')
  end subroutine

  ! Says that one unit of useful work, such as a step, is done.
  recursive subroutine taut_progress(name)
    character(*), intent(in) :: name
    call send(3, name)
  end subroutine

  ! Leaves all threads of this process out of the recording.
  recursive subroutine taut_pause()
    call send(4, '')
  end subroutine

  recursive subroutine taut_resume()
    call send(5, '')
  end subroutine

  ! For `taut causal`: a request of this kind has arrived, or is done.
  recursive subroutine taut_latency_begin(name)
    character(*), intent(in) :: name
    call send(6, name)
  end subroutine

  recursive subroutine taut_latency_end(name)
    character(*), intent(in) :: name
    call send(7, name)
  end subroutine
end module
