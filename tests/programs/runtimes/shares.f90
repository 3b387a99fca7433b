! `heavy` takes three times as long as `light`.
module solver
contains
  function heavy(n) result(x)
    integer(8) :: n, x, i
    x = 1
    do i = 1, n
      x = mod(x * 31 + i, 1000003_8) ! HOT
    end do
  end function

  function light(n) result(x)
    integer(8) :: n, x, i
    x = 2
    do i = 1, n
      x = mod(x * 31 + i, 1000003_8)
    end do
  end function
end module

program driver
  use solver
  integer :: round
  do round = 1, 20
    print *, heavy(6000000_8) + light(2000000_8)
  end do
end program
