import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.connect.data.Struct;

/**
 * Counts the changes of Debezium's embedded engine until one order is paid. It neither serialises nor
 * stores them. It prints the count, the seconds since the first one, and the time of the last.
 */
public class DebeziumCount {
    static long changes, firstMillis, lastMillis;

    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(arguments[0]));
        int last = Integer.parseInt(arguments[1]);
        var done = new CountDownLatch(1);
        var engine = DebeziumEngine.create(Connect.class).using(settings).notifying((messages, committer) -> {
            for (var message : messages) {
                if (changes++ == 0) firstMillis = System.currentTimeMillis();
                var row = ((Struct) message.value().value()).getStruct("after");
                if (row.getInt32("id") == last && row.getString("status").equals("PAID")) {
                    lastMillis = System.currentTimeMillis();
                }
            }
            if (!messages.isEmpty()) committer.markProcessed(messages.get(messages.size() - 1));
            committer.markBatchFinished();
            if (lastMillis > 0) done.countDown();
        }).using((success, message, error) -> {
            if (!success) Runtime.getRuntime().halt(1);
        }).build();
        new Thread(engine).start();
        done.await();
        // The engine stores its offsets only once it has begun to stream.
        Thread.sleep(3000);
        engine.close();
        System.out.println(changes + " " + (lastMillis - firstMillis) / 1000.0 + " " + lastMillis / 1000.0);
        System.exit(0);
    }
}
