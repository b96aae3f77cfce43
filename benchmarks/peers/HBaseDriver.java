import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.CompactionState;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;

/** Makes the requests that piped.py sends through HBase's Java client. Its arguments are a table and a family. */
public class HBaseDriver {
  private static final int GET = 0, PUT = 1, SCAN = 2, BATCH = 3, COMPACT = 4;

  private record Entry(long number, List<byte[][]> rows) {}

  // Daemons, so that a failure on the main thread ends the process.
  private final ExecutorService threads = Executors.newCachedThreadPool(work -> {
    var thread = new Thread(work);
    thread.setDaemon(true);
    return thread;
  });
  private final Connection connection;
  private final TableName name;
  private final BufferedMutator mutator;
  private final byte[] family;

  private HBaseDriver(Connection connection, TableName name, byte[] family) throws IOException {
    this.connection = connection;
    this.name = name;
    this.mutator = connection.getBufferedMutator(name);
    this.family = family;
  }

  public static void main(String[] arguments) throws Exception {
    var in = new DataInputStream(new BufferedInputStream(System.in, 1 << 16));
    var out = new DataOutputStream(new BufferedOutputStream(System.out, 1 << 16));
    System.setOut(System.err);
    try (var connection = ConnectionFactory.createConnection(HBaseConfiguration.create())) {
      var driver = new HBaseDriver(connection, TableName.valueOf(arguments[0]), Bytes.toBytes(arguments[1]));
      while (true) {
        long callers = in.readLong();
        List<Entry> requests = read(in);
        long started = System.nanoTime();
        List<Entry> answers = driver.share(requests, callers);
        out.writeLong(System.nanoTime() - started);
        write(answers, out);
      }
    }
  }

  private List<Entry> share(List<Entry> requests, long callers) throws Exception {
    var answers = new Entry[requests.size()];
    var taken = new AtomicInteger();
    Callable<Void> caller = () -> {
      // Threads may share a Connection, but not a Table.
      try (Table table = connection.getTable(name)) {
        for (int i = taken.getAndIncrement(); i < answers.length; i = taken.getAndIncrement()) {
          long started = System.nanoTime();
          List<byte[][]> rows = perform(table, requests.get(i));
          answers[i] = new Entry(System.nanoTime() - started, rows);
        }
      }
      return null;
    };
    var others = new ArrayList<Future<Void>>();
    while (others.size() < callers - 1) others.add(threads.submit(caller));
    caller.call();
    for (Future<Void> other : others) other.get();
    return List.of(answers);
  }

  private List<byte[][]> perform(Table table, Entry request) throws IOException, InterruptedException {
    var found = new ArrayList<byte[][]>();
    byte[][] first = request.rows().get(0);
    switch ((int) request.number()) {
      case GET -> {
        Result result = table.get(new Get(first[0]));
        if (!result.isEmpty()) found.add(plain(result));
      }
      case PUT -> table.put(put(first));
      case SCAN -> {
        var scan = new Scan().withStartRow(first[0]).withStopRow(request.rows().get(1)[0]);
        try (ResultScanner scanner = table.getScanner(scan)) {
          for (Result result : scanner) found.add(plain(result));
        }
      }
      case BATCH -> {
        for (byte[][] row : request.rows()) mutator.mutate(put(row));
        mutator.flush();
      }
      case COMPACT -> {
        try (Admin admin = connection.getAdmin()) {
          admin.flush(name);
          // A region that is splitting ignores the request.
          for (int tries = 0; !isCompact(admin); tries++) {
            if (tries == 60) throw new IOException("a region still has several files");
            admin.majorCompact(name);
            awaitCompactions(admin);
          }
        }
      }
      default -> throw new IOException("unknown request " + request.number());
    }
    return found;
  }

  private boolean isCompact(Admin admin) throws IOException {
    var regions = admin.getRegionMetrics(admin.getRegionServers().iterator().next(), name);
    return !regions.isEmpty() && regions.stream().allMatch(region -> region.getStoreFileCount() == 1);
  }

  private void awaitCompactions(Admin admin) throws IOException, InterruptedException {
    do {
      Thread.sleep(500);
    } while (admin.getCompactionState(name) != CompactionState.NONE);
  }

  private Put put(byte[][] row) {
    var put = new Put(row[0]);
    for (int i = 1; i < row.length; i += 2) put.addColumn(family, row[i], row[i + 1]);
    return put;
  }

  private static byte[][] plain(Result result) {
    var row = new byte[1 + 2 * result.size()][];
    int i = 0;
    row[i++] = result.getRow();
    for (Cell cell : result.rawCells()) {
      row[i++] = CellUtil.cloneQualifier(cell);
      row[i++] = CellUtil.cloneValue(cell);
    }
    return row;
  }

  private static List<Entry> read(DataInputStream in) throws IOException {
    var entries = new ArrayList<Entry>();
    for (int entriesLeft = in.readInt(); entriesLeft > 0; entriesLeft--) {
      var entry = new Entry(in.readLong(), new ArrayList<>());
      for (int rowsLeft = in.readInt(); rowsLeft > 0; rowsLeft--) {
        var row = new byte[in.readInt()][];
        for (int i = 0; i < row.length; i++) row[i] = in.readNBytes(in.readInt());
        entry.rows().add(row);
      }
      entries.add(entry);
    }
    return entries;
  }

  private static void write(List<Entry> entries, DataOutputStream out) throws IOException {
    out.writeInt(entries.size());
    for (Entry entry : entries) {
      out.writeLong(entry.number());
      out.writeInt(entry.rows().size());
      for (byte[][] row : entry.rows()) {
        out.writeInt(row.length);
        for (byte[] part : row) {
          out.writeInt(part.length);
          out.write(part);
        }
      }
    }
    out.flush();
  }
}
