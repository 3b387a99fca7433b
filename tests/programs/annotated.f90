program annotated
  use taut
  integer :: step
  do step = 1, 3
    call taut_begin('step   ')
    call taut_progress('steps')
    call taut_end()
  end do
  call taut_pause()
  call taut_begin('hidden')
  call taut_end()
  call taut_resume()
end program
