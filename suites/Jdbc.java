import java.math.BigDecimal;
import java.sql.*;
import java.time.OffsetDateTime;

/** Prints what PostgreSQL's JDBC driver reads from the URL given, for test_jdbc.py. */
public class Jdbc {
    static void print(String label, ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            StringBuilder line = new StringBuilder(label);
            for (String column : columns) {
                Object value = rows.getObject(column);
                line.append('|').append(value instanceof Timestamp time ? time.toInstant() : value);
            }
            System.out.println(line);
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "any", "")) {
            DatabaseMetaData catalog = connection.getMetaData();
            print("schema", catalog.getSchemas(), "TABLE_SCHEM");
            print("table", catalog.getTables(null, "public", "%", null), "TABLE_NAME", "TABLE_TYPE");
            print("column", catalog.getColumns(null, "history", "orders", "%"), "COLUMN_NAME", "TYPE_NAME");
            PreparedStatement past = connection.prepareStatement(
                "SELECT position, business_time, amount, gift FROM history.orders FOR BUSINESS_TIME AS OF ?"
                    + " WHERE entity_id = ? AND amount > ? AND position < ?");
            // From the fifth time on, it is prepared on the server and read as binary.
            for (int round = 0; round < 8; round++) {
                if (round % 2 == 0) {
                    past.setObject(1, OffsetDateTime.parse("2024-03-15T18:30:00+08:00"));
                } else {
                    past.setTimestamp(1, Timestamp.from(OffsetDateTime.parse("2024-03-15T10:30:00Z").toInstant()));
                }
                past.setString(2, "O1");
                past.setBigDecimal(3, new BigDecimal("0.5"));
                past.setLong(4, 9);
                print("past", past.executeQuery(), "position", "business_time", "amount", "gift");
            }
            connection.createStatement().executeUpdate("CREATE TAG jdbc");
            connection.setAutoCommit(false);
            Statement paged = connection.createStatement();
            paged.setFetchSize(2);
            print("paged", paged.executeQuery("SELECT event_id FROM events VERSION AS OF 'jdbc' ORDER BY 1"), "event_id");
            connection.commit();
            System.out.println("valid|" + connection.isValid(5) + "|" + connection.getTransactionIsolation());
        }
    }
}
