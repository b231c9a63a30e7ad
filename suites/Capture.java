import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/** Runs Debezium's embedded engine with the settings in one file, and writes its messages to another. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(arguments[0]));
        try (var output = new PrintWriter(arguments[1], StandardCharsets.UTF_8)) {
            DebeziumEngine.create(Json.class)
                .using(settings)
                .notifying(message -> {
                    output.println(message.value());
                    output.flush();
                })
                .build()
                .run();
        }
    }
}
