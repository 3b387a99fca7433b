# `heavy` takes three times as long as `light`.
cdef long heavy(long n):
    cdef long i, x = 1
    for i in range(n):
        x = (x * 31 + i) % 1000003  # HOT
    return x


cdef long light(long n):
    cdef long i, x = 2
    for i in range(n):
        x = (x * 31 + i) % 1000003
    return x


def driver(long n):
    return heavy(3 * n) + light(n)


for _ in range(20):
    driver(2_500_000)
