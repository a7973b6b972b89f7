import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;
import org.slf4j.LoggerFactory;

/** Runs one of Kafka's tools as its script would, but in this JVM: a new one takes seconds. */
class Tool {
    private final List<Runnable> shutdownHooks = new ArrayList<>();
    private Integer status;

    /** Unwinds a tool that asks to exit. */
    private static class Exited extends Error {}

    /** Returns what the tool printed on either stream, and then a line with its exit status. */
    String run(String name, List<String> arguments, String input) throws ReflectiveOperationException {
        var main = Class.forName("org.apache.kafka.tools." + name).getMethod("main", String[].class);
        // The log keeps the stream that it first sees, and is no part of a tool's output.
        LoggerFactory.getLogger(Tool.class);
        var log = System.err;
        var output = new ByteArrayOutputStream();
        var captured = new PrintStream(output, true, UTF_8);
        printTo(captured);
        System.setIn(new ByteArrayInputStream(input.getBytes(UTF_8)));
        Exit.setShutdownHookAdder((hookName, hook) -> shutdownHooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            // Some tools catch even an Error, and then ask again.
            status = status == null ? code : status;
            // Nothing that they print from here on would have come out of a real process.
            printTo(new PrintStream(OutputStream.nullOutputStream()));
            throw new Exited();
        });
        try {
            main.invoke(null, (Object) arguments.toArray(String[]::new));
        } catch (InvocationTargetException error) {
            if (status == null) {
                System.err.println(error.getCause());
                status = 1;
            }
        }
        printTo(captured);
        shutdownHooks.forEach(Runnable::run);
        printTo(log);
        return output.toString(UTF_8) + "\nexit=" + (status == null ? 0 : status);
    }

    private static void printTo(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }
}
