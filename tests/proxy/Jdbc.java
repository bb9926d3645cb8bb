import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;

/** Two connections take turns with statements that the driver prepares on the server. Prints the sum of the answers. */
public class Jdbc {
    public static void main(String[] args) throws Exception {
        try (Connection first = DriverManager.getConnection(args[0]);
                Connection second = DriverManager.getConnection(args[0])) {
            second.setAutoCommit(false);
            PreparedStatement twice = first.prepareStatement("SELECT 2 * ?");
            PreparedStatement series = second.prepareStatement("SELECT generate_series(1, ?)");
            series.setFetchSize(3);
            long sum = 0;
            for (int n = 1; n <= 20; n++) {
                sum += total(twice, n) + total(series, n);
                second.commit();
            }
            System.out.println(sum);
        }
    }

    static long total(PreparedStatement statement, int n) throws Exception {
        statement.setInt(1, n);
        long sum = 0;
        try (ResultSet rows = statement.executeQuery()) {
            while (rows.next()) sum += rows.getLong(1);
        }
        return sum;
    }
}
