import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;

/** Thrift cannot make a namespace, split points or MIN_VERSIONS. */
public class CreateHBaseTable {
  public static void main(String[] arguments) throws Exception {
    try (Connection connection = ConnectionFactory.createConnection(); Admin admin = connection.getAdmin()) {
      admin.createNamespace(NamespaceDescriptor.create("shop").build());
      TableDescriptor table = TableDescriptorBuilder.newBuilder(TableName.valueOf("shop:orders"))
          .setColumnFamily(family("one", 1).build())
          .setColumnFamily(family("all", Integer.MAX_VALUE).build())
          .setColumnFamily(family("aging", 3).setTimeToLive(86400).build())
          .setColumnFamily(family("spared", 5).setTimeToLive(86400).setMinVersions(2).build())
          .build();
      admin.createTable(table, new byte[][] {{'b'}, {(byte) 0x80, 0}});
    }
  }

  static ColumnFamilyDescriptorBuilder family(String name, int versions) {
    return ColumnFamilyDescriptorBuilder.newBuilder(name.getBytes()).setMaxVersions(versions);
  }
}
