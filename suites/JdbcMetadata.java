import java.sql.*;

/** Prints what JDBC's metadata calls tell about the database at the URL given, for test_jdbc.py. */
public class JdbcMetadata {
    static void print(String label, ResultSet rows) throws SQLException {
        int columns = rows.getMetaData().getColumnCount();
        System.out.println(label + " has " + columns + " columns");
        while (rows.next()) {
            StringBuilder line = new StringBuilder(label);
            for (int column = 1; column <= columns; column++) {
                line.append('|').append(rows.getString(column));
            }
            System.out.println(line);
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "ada", "")) {
            DatabaseMetaData catalog = connection.getMetaData();
            String[] kinds = {"TABLE", "VIEW", "MATERIALIZED VIEW"};
            print("schema", catalog.getSchemas());
            print("table", catalog.getTables("reprise", "public", "%", kinds));
            print("column", catalog.getColumns("reprise", "public", "orders", "%"));
            print("column", catalog.getColumns("reprise", "public", "counts", "%"));
            print("primary key", catalog.getPrimaryKeys(null, "public", "orders"));
            print("imported key", catalog.getImportedKeys(null, "public", "orders"));
            print("exported key", catalog.getExportedKeys(null, "public", "orders"));
            print("index", catalog.getIndexInfo(null, "public", "orders", false, true));
            print("identifier", catalog.getBestRowIdentifier(null, "public", "orders", 0, true));
            print("procedure", catalog.getProcedures(null, "public", "%"));
            print("procedure column", catalog.getProcedureColumns(null, "public", "%", "%"));
            print("function", catalog.getFunctions(null, "public", "%"));
            print("function column", catalog.getFunctionColumns(null, "public", "%", "%"));
            // PostgreSQL also has a type for the rows of each table.
            print("own type", catalog.getUDTs(null, "public", "%", new int[] {Types.DISTINCT}));
            ResultSet types = catalog.getTypeInfo();
            while (types.next()) {
                if (types.getString("TYPE_NAME").matches("_?(int|time|text|numeric|bool)[248a-z]*")) {
                    System.out.println("type|" + types.getString("TYPE_NAME") + "|" + types.getInt("DATA_TYPE"));
                }
            }
            System.out.println("keywords|" + catalog.getSQLKeywords());
            System.out.println("limits|" + catalog.getMaxColumnNameLength() + "|" + catalog.getMaxColumnsInIndex());
            System.out.println("isolation|" + catalog.getDefaultTransactionIsolation());
            System.out.println("place|" + connection.getCatalog() + "|" + connection.getSchema());
            ParameterMetaData parameters = connection
                .prepareStatement("SELECT 1 FROM orders WHERE amount > ? AND business_time < ? LIMIT ?")
                .getParameterMetaData();
            for (int number = 1; number <= parameters.getParameterCount(); number++) {
                System.out.println("parameter|" + number + "|" + parameters.getParameterTypeName(number));
            }
        }
    }
}
