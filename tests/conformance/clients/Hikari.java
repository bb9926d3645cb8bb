import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;

/**
 * A HikariCP pool, driven over standard input: see remote.py. Arguments: host, port, database, user, and then any of
 * max_size=N, min_size=N and acquire_timeout=MILLISECONDS.
 */
public class Hikari {
    static final Map<String, Connection> held = new ConcurrentHashMap<>();
    static HikariDataSource pool;

    public static void main(String[] args) throws Exception {
        var config = new HikariConfig();
        config.setJdbcUrl("jdbc:postgresql://%s:%s/%s?sslmode=disable".formatted(args[0], args[1], args[2]));
        config.setUsername(args[3]);
        for (int i = 4; i < args.length; i++) {
            String[] setting = args[i].split("=");
            int value = Integer.parseInt(setting[1]);
            switch (setting[0]) {
                case "max_size" -> config.setMaximumPoolSize(value);
                case "min_size" -> config.setMinimumIdle(value);
                case "acquire_timeout" -> config.setConnectionTimeout(value);
                default -> throw new IllegalArgumentException(args[i]);
            }
        }
        var threads = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            threads.execute(() -> {
                try {
                    System.out.println(words[0] + "\tok\t" + obey(words, config));
                } catch (Exception error) {
                    String text = error.getClass().getSimpleName() + ": " + error.getMessage();
                    System.out.println(words[0] + "\terror\t" + text.lines().findFirst().orElseThrow());
                }
            });
        }
        System.exit(0);
    }

    static String obey(String[] words, HikariConfig config) throws SQLException {
        switch (words[1]) {
            case "open" -> pool = new HikariDataSource(config);
            case "acquire" -> held.put(words[0], pool.getConnection());
            case "release" -> held.remove(words[0]).close();
            case "query" -> {
                try (var statement = held.get(words[0]).prepareStatement(words[2].replace("$1", "?"))) {
                    statement.setDouble(1, Double.parseDouble(words[3]));
                    var row = statement.executeQuery();
                    row.next();
                    return row.getInt(1) + "\t" + row.getDouble(3);
                }
            }
            default -> throw new IllegalArgumentException(words[1]);
        }
        return "";
    }
}
