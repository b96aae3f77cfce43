import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.*;
import com.google.cloud.bigtable.data.v2.models.Range.ByteStringRange;
import com.google.cloud.bigtable.data.v2.stub.metrics.NoopMetricsProvider;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;

/** Google's Java client follows a table from a time in microseconds; test_changes.py holds what it must print. */
public class Follow {
  static final Map<ByteStringRange, List<ChangeStreamContinuationToken>> handedOver = new HashMap<>();
  static final AtomicBoolean hasHeardHeartbeat = new AtomicBoolean();
  static BigtableDataClient client;
  static String table;

  public static void main(String[] args) throws Exception {
    var settings = BigtableDataSettings.newBuilder().setProjectId("local").setInstanceId("local");
    settings.setMetricsProvider(NoopMetricsProvider.INSTANCE).disableInternalMetrics();
    client = BigtableDataClient.create(settings.build());
    table = args[0];
    var start = Instant.EPOCH.plus(Long.parseLong(args[1]), ChronoUnit.MICROS);
    for (var partition : client.generateInitialChangeStreamPartitions(table)) read(query(partition).startTime(start));
    Thread.sleep(Long.MAX_VALUE);
  }

  static ReadChangeStreamQuery query(ByteStringRange partition) {
    return ReadChangeStreamQuery.create(table).streamPartition(partition).heartbeatDuration(Duration.ofMillis(200));
  }

  static void read(ReadChangeStreamQuery query) {
    var thread = new Thread(() -> client.readChangeStream(query).forEach(Follow::handle));
    thread.setUncaughtExceptionHandler((failed, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    thread.start();
  }

  static void handle(ChangeStreamRecord record) {
    if (record instanceof ChangeStreamMutation change) {
      var line = new StringBuilder(change.getRowKey().toStringUtf8() + " " + change.getType());
      for (var entry : change.getEntries()) {
        line.append(" ").append(entry instanceof SetCell cell ? cell.getValue().size() : kind(entry));
      }
      System.out.println(line);
    } else if (record instanceof CloseStream close) {
      for (int i = 0; i < close.getNewPartitions().size(); i++) {
        handOver(close.getNewPartitions().get(i), close.getChangeStreamContinuationTokens().get(i));
      }
    } else if (!hasHeardHeartbeat.getAndSet(true)) {
      System.out.println("heartbeat");
    }
  }

  static String kind(Entry entry) {
    return entry.getClass().getSimpleName().replace("AutoValue_", "");
  }

  /** A merged partition is read once both of its halves have given their tokens. */
  static synchronized void handOver(ByteStringRange partition, ChangeStreamContinuationToken token) {
    var tokens = handedOver.computeIfAbsent(partition, absent -> new ArrayList<>());
    tokens.add(token);
    if (name(token.getPartition()).equals(name(partition)) || tokens.size() == 2) {
      System.out.println("reading " + name(partition));
      read(query(partition).continuationTokens(handedOver.remove(partition)));
    }
  }

  static String name(ByteStringRange range) {
    var start = range.getStartBound() == Range.BoundType.UNBOUNDED ? "" : range.getStart().toStringUtf8();
    return start + "-" + (range.getEndBound() == Range.BoundType.UNBOUNDED ? "" : range.getEnd().toStringUtf8());
  }
}
