// `heavy` takes three times as long as `light`.
using System.Runtime.CompilerServices;

static class Shares {
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long heavy(int n) { long x = 1; for (int i = 0; i < n; i++) x = (x * 31 + i) % 1000003; return x; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long light(int n) { long x = 2; for (int i = 0; i < n; i++) x = (x * 31 + i) % 1000003; return x; }

    static void Main() {
        long sum = 0;
        for (int round = 0; round < 50; round++) sum += heavy(3000000) + light(1000000);
        System.Console.WriteLine(sum);
    }
}
