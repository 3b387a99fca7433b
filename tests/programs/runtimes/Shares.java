/** `heavy` takes three times as long as `light`. */
public class Shares {
    static long heavy(int n) {
        long x = 1;
        for (int i = 0; i < n; i++) x = (x * 31 + i) % 1000003; // HOT
        return x;
    }

    static long light(int n) {
        long x = 2;
        for (int i = 0; i < n; i++) x = (x * 31 + i) % 1000003;
        return x;
    }

    static long driver(int n) {
        return heavy(3 * n) + light(n);
    }

    public static void main(String[] arguments) throws InterruptedException {
        long sum = 0;
        for (int round = 0; round < 50; round++) sum += driver(1000000);
        Thread.sleep(300);
        System.out.println(sum);
    }
}
