// Kokkos with known labels.
#include <Kokkos_Core.hpp>
#include <cstdio>

int main(int count, char **arguments) {
    Kokkos::ScopeGuard guard(count, arguments);
    Kokkos::View<double *> values("values", 1000), copy("copy", 1000);
    double sum = 0;
    Kokkos::Profiling::pushRegion("solve");
    for (int round = 0; round < 3; round++) Kokkos::parallel_for("fill", 1000, KOKKOS_LAMBDA(int i) { values(i) += i; });
    Kokkos::deep_copy(copy, values);
    Kokkos::parallel_reduce("add", 1000, KOKKOS_LAMBDA(int i, double &part) { part += copy(i); }, sum);
    Kokkos::Profiling::popRegion();
    std::printf("%.0f\n", sum);
}
