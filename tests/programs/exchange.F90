! The ring of exchange.c, through mpif.h, the module mpi or the module mpi_f08.
program exchange
#if defined(F08)
  use mpi_f08
  type(MPI_Request) :: requests(2)
#elif defined(MODULE)
  use mpi
  integer :: requests(2)
#else
  include 'mpif.h'
  integer :: requests(2)
#endif
  integer :: rank, ranks, next, previous, round, error, total(1), sent(100), received(100)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  next = mod(rank + 1, ranks)
  previous = mod(rank + ranks - 1, ranks)
  do round = 1, 10
    sent = rank
    call MPI_Irecv(received, 100, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(sent, 25, MPI_INTEGER, next, 7, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
    call MPI_Sendrecv(received, 2, MPI_INTEGER, previous, 8, sent, 2, MPI_INTEGER, next, 8, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call MPI_Allreduce(sent, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  if (rank == 0) print '(i0)', total
  call MPI_Finalize(error)
end program
