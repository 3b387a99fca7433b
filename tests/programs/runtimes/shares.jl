# `heavy` takes three times as long as `light`.
@noinline heavy(n) = foldl((x, i) -> (x * 31 + i) % 1000003, 1:n; init = 1)
@noinline light(n) = foldl((x, i) -> (x * 31 + i) % 1000003, 1:n; init = 2)
@noinline driver(n) = heavy(3n) + light(n)
println(fetch(@async sum(round -> driver(2_500_000 + round), 1:20)))
