import com.google.api.gax.grpc.InstantiatingGrpcChannelProvider;
import com.google.cloud.bigtable.admin.v2.BigtableTableAdminClient;
import com.google.cloud.bigtable.admin.v2.BigtableTableAdminSettings;
import com.google.cloud.bigtable.admin.v2.models.CreateTableRequest;
import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.*;
import com.google.cloud.bigtable.data.v2.stub.metrics.NoopMetricsProvider;
import com.google.protobuf.ByteString;
import io.grpc.*;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.security.MessageDigest;
import java.util.*;

/** Google's Java client on a tour of the API; test_official_clients.py holds what it must print. */
public class Tour {
  static final TableId TABLE = TableId.of("tour");
  static final String CA = System.getenv("TOUR_CA");

  public static void main(String[] args) throws Exception {
    var adminSettings = BigtableTableAdminSettings.newBuilder().setProjectId("tour").setInstanceId(args[0]);
    if (CA != null) adminSettings.stubSettings().setTransportChannelProvider(secured());
    try (var admin = BigtableTableAdminClient.create(adminSettings.build())) {
      var request = CreateTableRequest.of("tour").addFamily("f");
      for (var key : List.of("g", "n", "t")) request.addSplit(ByteString.copyFromUtf8(key));
      admin.createTable(request);
    }
    var settings = BigtableDataSettings.newBuilder().setProjectId("tour").setInstanceId(args[0]);
    settings.setMetricsProvider(NoopMetricsProvider.INSTANCE).disableInternalMetrics();
    if (CA != null) settings.stubSettings().setTransportChannelProvider(secured());
    try (var client = BigtableDataClient.create(settings.build())) {
      write(client);
      read(client);
    }
  }

  static InstantiatingGrpcChannelProvider secured() throws Exception {
    var tls = TlsChannelCredentials.newBuilder().trustManager(new File(CA)).build();
    var headers = new Metadata();
    headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + System.getenv("TOUR_TOKEN"));
    var gzip = new ClientInterceptor() {
      public <Q, A> ClientCall<Q, A> interceptCall(MethodDescriptor<Q, A> method, CallOptions options, Channel next) {
        return next.newCall(method, options.withCompression("gzip"));
      }
    };
    var address = System.getenv("BIGTABLE_EMULATOR_HOST");
    return InstantiatingGrpcChannelProvider.newBuilder()
        .setEndpoint(address)
        .setAttemptDirectPath(false)
        .setChannelConfigurator(plain ->
            Grpc.newChannelBuilder(address, tls).intercept(gzip, MetadataUtils.newAttachHeadersInterceptor(headers)))
        .build();
  }

  static void write(BigtableDataClient client) throws Exception {
    var large = new byte[10 << 20];
    for (int i = 0; i < large.length; i++) large[i] = (byte) (i % 251);
    var qualifier = ByteString.copyFromUtf8("q");
    client.mutateRow(RowMutation.create(TABLE, "m-large").setCell("f", qualifier, ByteString.copyFrom(large)));

    try (var batcher = client.newBulkMutationBatcher(TABLE)) {
      for (int i = 0; i < 1000; i++) {
        batcher.add(RowMutationEntry.create("%c%04d".formatted('a' + i % 26, i)).setCell("f", "q", "v" + i));
      }
    }

    client.readModifyWriteRow(ReadModifyWriteRow.create(TABLE, "z-counter").increment("f", "q", 5));
    var row = client.readModifyWriteRow(ReadModifyWriteRow.create(TABLE, "z-counter").increment("f", "q", 7));
    System.out.println("counter " + row.getCells().get(0).getValue().asReadOnlyByteBuffer().getLong());
  }

  static void read(BigtableDataClient client) throws Exception {
    var filtered = new ArrayDeque<String>();
    var query = Query.create(TABLE).filter(Filters.FILTERS.value().regex("v99[0-2]")).reversed(true);
    for (var row : client.readRows(query)) filtered.addFirst(row.getKey().toStringUtf8());
    System.out.println("filtered " + String.join(",", filtered));

    var stream = client.readRows(Query.create(TABLE));
    System.out.println("cancelled after " + stream.iterator().next().getKey().toStringUtf8());
    stream.cancel();

    int count = 0;
    var digest = MessageDigest.getInstance("SHA-256");
    for (var row : client.readRows(Query.create(TABLE))) {
      count++;
      digest.update(row.getKey().toByteArray());
      digest.update(row.getCells().get(0).getValue().toByteArray());
    }
    System.out.println("scanned " + count + " " + HexFormat.of().formatHex(digest.digest()));

    var samples = client.sampleRowKeys(TABLE).stream().map(sample -> sample.getKey().toStringUtf8());
    System.out.println("samples " + String.join(",", samples.filter(key -> !key.isEmpty()).toList()));
  }
}
