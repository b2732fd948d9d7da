// One-minute bars in Kafka Streams, exactly once. Arguments: broker, application id, ticks topic, state directory.
//
// This is the cheapest form of the job: the Processor API over one cached record a series, with no windowed store,
// no lateness and no checks.

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

public class KafkaStreamsBars {
    public record Tick(String time, double value) {}

    record Bar(long minute, long count, double sum, double open, double high, double low, double close) {
        static Bar from(byte[] saved) {
            ByteBuffer in = ByteBuffer.wrap(saved);
            return new Bar(in.getLong(), in.getLong(), in.getDouble(), in.getDouble(), in.getDouble(), in.getDouble(),
                in.getDouble());
        }

        byte[] saved() {
            return ByteBuffer.allocate(56).putLong(minute).putLong(count).putDouble(sum).putDouble(open)
                .putDouble(high).putDouble(low).putDouble(close).array();
        }

        Bar plus(double value) {
            return new Bar(minute, count + 1, sum + value, open, Math.max(high, value), Math.min(low, value), value);
        }
    }

    static class Folder implements Processor<Bytes, byte[], Bytes, byte[]> {
        private final ObjectReader reader = new ObjectMapper().readerFor(Tick.class);
        private ProcessorContext<Bytes, byte[]> context;
        private KeyValueStore<Bytes, byte[]> openBars;

        @Override
        public void init(ProcessorContext<Bytes, byte[]> context) {
            this.context = context;
            openBars = context.getStateStore("open");
        }

        @Override
        public void process(Record<Bytes, byte[]> message) {
            Tick tick = read(message.value());
            long minute = Instant.parse(tick.time()).getEpochSecond() / 60;
            byte[] saved = openBars.get(message.key());
            Bar bar = saved == null ? null : Bar.from(saved);
            if (bar != null && bar.minute() != minute) {
                context.forward(message.withValue(bar.toString().getBytes()));
                bar = null;
            }
            double value = tick.value();
            bar = bar == null ? new Bar(minute, 1, value, value, value, value, value) : bar.plus(value);
            openBars.put(message.key(), bar.saved());
        }

        private Tick read(byte[] json) {
            try {
                return reader.readValue(json);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }

    public static void main(String[] arguments) {
        Properties config = new Properties();
        config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
        config.put(StreamsConfig.APPLICATION_ID_CONFIG, arguments[1]);
        config.put(StreamsConfig.STATE_DIR_CONFIG, arguments[3]);
        config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        config.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 1000);
        config.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.BytesSerde.class);
        config.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);

        Topology topology = new Topology();
        topology.addSource("ticks", arguments[2]);
        topology.addProcessor("fold", Folder::new, "ticks");
        topology.addStateStore(
            Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("open"), Serdes.Bytes(), Serdes.ByteArray())
                .withCachingEnabled(),
            "fold");
        topology.addSink("bars", arguments[1] + ".bars", "fold");
        new KafkaStreams(topology, config).start();
    }
}
