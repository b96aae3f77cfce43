import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/**
 * Stands in for `mapred streaming`, with the options that the recipe uses and the rules that it depends on: a command
 * is split at spaces and quotes with no shell, sees the job's settings as variables, and counts on standard error.
 */
public class Streaming extends Configured implements Tool {
    public static class Piped extends MapReduceBase implements Mapper<Object, Text, Text, Text>,
            Reducer<Text, Text, Text, Text> {
        static final Pattern WORD = Pattern.compile("'([^']*)'|\"([^\"]*)\"|([^ '\"]+)");
        final List<String> input = new ArrayList<>();
        JobConf job;
        OutputCollector<Text, Text> output = (key, value) -> {};
        Reporter reporter = Reporter.NULL;

        @Override
        public void configure(JobConf job) {
            this.job = job;
        }

        public void map(Object key, Text value, OutputCollector<Text, Text> output, Reporter reporter) {
            this.output = output;
            this.reporter = reporter;
            input.add(key + "\t" + value);
        }

        public void reduce(Text key, Iterator<Text> values, OutputCollector<Text, Text> output, Reporter reporter) {
            values.forEachRemaining(value -> map(key, value, output, reporter));
        }

        @Override
        public void close() throws IOException {
            String command = job.getRaw(job.getBoolean("mapreduce.task.ismap", false) ? "-mapper" : "-reducer");
            ProcessBuilder child = new ProcessBuilder(
                    WORD.matcher(command).results().map(word -> word.group().replaceAll("^['\"]|['\"]$", "")).toList());
            job.forEach(setting -> child.environment().put(setting.getKey().replaceAll("\\W", "_"), setting.getValue()));
            String[] variable = job.getRaw("-cmdenv").split("=", 2);
            child.environment().put(variable[0], variable[1]);
            File in = scratch(), out = scratch(), err = scratch();
            Files.write(in.toPath(), input);
            if (child.redirectInput(in).redirectOutput(out).redirectError(err).start().onExit().join().exitValue() != 0) {
                throw new IOException(command + " failed: " + Files.readString(err.toPath()));
            }
            for (String line : Files.readAllLines(out.toPath())) {
                String[] pair = line.split("\t", 2);
                output.collect(new Text(pair[0]), new Text(pair.length > 1 ? pair[1] : ""));
            }
            for (String line : Files.readAllLines(err.toPath())) {
                if (line.startsWith("reporter:counter:")) {
                    String[] fields = line.split(":", 3)[2].split(",");
                    reporter.incrCounter(fields[0], fields[1], Long.parseLong(fields[2]));
                }
            }
        }

        static File scratch() throws IOException {
            return File.createTempFile("task", ".txt", new File("."));
        }
    }

    public int run(String[] arguments) throws Exception {
        JobConf job = new JobConf(getConf());
        job.setClassLoader(Streaming.class.getClassLoader());
        for (int at = 0; at < arguments.length; at += 2) {
            String value = arguments[at + 1];
            switch (arguments[at]) {
                case "-input" -> FileInputFormat.setInputPaths(job, value);
                case "-output" -> FileOutputFormat.setOutputPath(job, new Path(value));
                case "-inputformat" -> job.setInputFormat(Class.forName(value).asSubclass(InputFormat.class));
                case "-mapper", "-reducer", "-cmdenv" -> job.set(arguments[at], value);
                default -> throw new IllegalArgumentException(arguments[at]);
            }
        }
        job.setMapperClass(Piped.class);
        job.setReducerClass(Piped.class);
        job.setOutputKeyClass(Text.class);
        job.setOutputValueClass(Text.class);
        for (Counters.Counter counter : JobClient.runJob(job).getCounters().getGroup("tabletdb")) {
            System.out.println(counter.getName() + "=" + counter.getValue());
        }
        return 0;
    }

    public static void main(String[] arguments) throws Exception {
        // The tasks load these classes through the thread's loader, which does not see a source file's classes.
        Thread.currentThread().setContextClassLoader(Streaming.class.getClassLoader());
        System.exit(ToolRunner.run(new Streaming(), arguments));
    }
}
