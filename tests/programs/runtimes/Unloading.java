import java.net.URL;
import java.net.URLClassLoader;

/** Runs two classes in turn, each for 400 ms. The second takes the place of the first, which is unloaded. */
public class Unloading {
    public static class First implements Runnable {
        public void run() { spin(); }
    }

    public static class Second implements Runnable {
        public void run() { spin(); }
    }

    static volatile long sink;

    static void spin() {
        var threads = java.lang.management.ManagementFactory.getThreadMXBean();
        for (long end = threads.getCurrentThreadCpuTime() + 400_000_000; threads.getCurrentThreadCpuTime() < end;)
            for (int round = 0; round < 100_000; round++) sink++;
    }

    static void runAlone(String name) throws Exception {
        try (var loader = new URLClassLoader(new URL[] {new java.io.File(".").toURI().toURL()}, null)) {
            ((Runnable) loader.loadClass("Unloading$" + name).getConstructor().newInstance()).run();
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (String name : new String[] {"First", "Second"}) {
            runAlone(name);
            Thread.sleep(100);
            System.gc();
            System.gc();
            Thread.sleep(100);
        }
    }
}
