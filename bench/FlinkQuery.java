import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/**
 * Runs one streaming query on a local Flink and prints its rows as CSV.
 *
 * <p>Arguments: the DDL of a catalog or of the table {@code file}, the query, and perhaps a delay in milliseconds.
 * With a delay there is also {@code events}: the same rows with their column {@code millis} as
 * {@code rowtime}, and a watermark after each one. A semicolon at the end of a line parts several DDL statements.
 *
 * <p>System properties are Flink's settings. With {@code output=changes} each row starts with its weight, which is
 * 1, or -1 if it is taken back. With {@code output=seconds} the rows are dropped and the job's own time is printed.
 */
public class FlinkQuery {
    static class AfterEachEvent implements WatermarkGenerator<Row> {
        private final long delay;
        private long highest = Long.MIN_VALUE;

        AfterEachEvent(long delay) {
            this.delay = delay;
        }

        @Override
        public void onEvent(Row event, long time, WatermarkOutput output) {
            if (time > highest) {
                highest = time;
                // Flink closes a window when the watermark reaches its last millisecond.
                output.emitWatermark(new Watermark(highest - delay - 1));
            }
        }

        @Override
        public void onPeriodicEmit(WatermarkOutput output) {}
    }

    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        System.getProperties().forEach((key, value) -> settings.setString((String) key, (String) value));
        for (String key : "rest.bind-address jobmanager.bind-host taskmanager.bind-host".split(" ")) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("pipeline.object-reuse", "true");
        int parallelism = Integer.getInteger("parallelism.default", 1);
        var streams = StreamExecutionEnvironment.createLocalEnvironment(parallelism, settings);
        var tables = StreamTableEnvironment.create(streams);
        for (String statement : arguments[0].split(";\n")) {
            tables.executeSql(statement);
        }
        if (arguments.length > 2) {
            long delay = Long.parseLong(arguments[2]);
            var watermarks =
                    WatermarkStrategy.<Row>forGenerator(context -> new AfterEachEvent(delay))
                            .withTimestampAssigner((row, earlier) -> row.<Long>getFieldAs("millis"));
            var events =
                    tables.toDataStream(tables.from("file")).assignTimestampsAndWatermarks(watermarks);
            var schema =
                    Schema.newBuilder()
                            .columnByMetadata("rowtime", "TIMESTAMP_LTZ(3)")
                            .watermark("rowtime", "SOURCE_WATERMARK()");
            tables.createTemporaryView("events", events, schema.build());
        }
        var query = tables.sqlQuery(arguments[1]);
        switch (System.getProperty("output", "rows")) {
            case "seconds" -> time(query);
            case "changes" -> print(query, true);
            default -> print(query, false);
        }
    }

    private static void time(Table query) throws Exception {
        var job = query.executeInsert(TableDescriptor.forConnector("blackhole").build()).getJobClient();
        long millis = job.orElseThrow().getJobExecutionResult().get().getNetRuntime();
        System.out.println("seconds\n" + millis / 1000.0);
    }

    private static void print(Table query, boolean weighted) throws Exception {
        var out = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
        out.println((weighted ? "weight," : "") + String.join(",", query.getResolvedSchema().getColumnNames()));
        try (CloseableIterator<Row> rows = query.execute().collect()) {
            rows.forEachRemaining(row -> out.println((weighted ? weight(row) + "," : "") + line(row)));
        }
        out.flush();
    }

    private static int weight(Row row) {
        return row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER ? 1 : -1;
    }

    private static String line(Row row) {
        String[] cells = new String[row.getArity()];
        for (int index = 0; index < cells.length; index++) {
            cells[index] = row.getField(index) == null ? "" : row.getField(index).toString();
        }
        return String.join(",", cells);
    }
}
