import static org.apache.tinkerpop.gremlin.process.traversal.dsl.graph.__.in;

import java.nio.file.*;
import java.util.*;
import org.apache.tinkerpop.gremlin.process.traversal.P;
import org.apache.tinkerpop.shaded.jackson.databind.ObjectMapper;
import org.janusgraph.core.*;
import org.janusgraph.example.GraphOfTheGodsFactory;

/** JanusGraph loads its sample graph, changes it and traverses it. It takes an instance's name. */
public class Gods {
  public static void main(String[] args) throws Exception {
    var report = new HashMap<String, Object>();
    try (var graph = open(args[0])) {
      GraphOfTheGodsFactory.loadWithoutMixedIndex(graph, true);
    }
    // Opened again, so that no answer comes from JanusGraph's caches.
    try (var graph = open(args[0])) {
      var g = graph.traversal();
      report.put("vertices", g.V().count().next());
      report.put("edges", g.E().count().next());
      report.put("grandchild", g.V().has("name", "saturn").repeat(in("father")).times(2).values("name").toList());
      report.put("brothers", g.V().has("name", "pluto").out("brother").values("name").order().toList());
      var battles = g.V().has("name", "hercules").outE("battled");
      report.put("later battles", battles.has("time", P.gt(1)).inV().values("name").order().toList());
      try {
        g.addV("god").property("name", "jupiter").iterate();
      } catch (SchemaViolationException expected) {
        report.put("second jupiter", "refused");
      }
      g.tx().rollback();
      g.V().has("name", "hydra").drop().iterate();
      g.V().has("name", "hercules").property("age", 31).iterate();
      g.tx().commit();
      report.put("battles left", g.V().has("name", "hercules").out("battled").values("name").order().toList());
      report.put("age", g.V().has("name", "hercules").values("age").toList());
      report.put("vertices left", g.V().count().next());
      g.tx().rollback();
    }
    new ObjectMapper().writeValue(Path.of("report.json").toFile(), report);
  }

  static JanusGraph open(String instance) {
    return JanusGraphFactory.build()
        .set("storage.backend", "hbase")
        .set("storage.hbase.ext.hbase.client.connection.impl", "com.google.cloud.bigtable.hbase2_x.BigtableConnection")
        .set("storage.hbase.ext.google.bigtable.project.id", "local")
        .set("storage.hbase.ext.google.bigtable.instance.id", instance)
        .set("storage.hbase.ext.google.bigtable.enable.client.side.metrics", false)
        // Otherwise it looks up the machine's name.
        .set("graph.unique-instance-id", "gods")
        .open();
  }
}
